name: truetally gate
description: Fail when a suite of agent tasks uses more tokens than its baseline or its budget

inputs:
  candidate:
    description: The runs to judge, as a folder of tasks, a Harbor job, a saved baseline, an export, a state or a ledger
    required: true
  baseline:
    description: The runs to compare them with, in any of those forms
  max-increase:
    description: How far the suite may rise over the baseline, such as 10%
  max-task-increase:
    description: How far any one task may rise, beyond what noise explains, or off. The default is max-increase.
  max-tokens:
    description: The most that any attempt at any task may use
  junit:
    description: A file for the report as JUnit XML
  arguments:
    description: More arguments of `truetally gate`, one to a line. No shell reads them.
  binary:
    description: The path of an installed truetally. Without one, it is built from this action's source.

outputs:
  outcome:
    description: passed, failed, undecided or error
    value: ${{ steps.gate.outputs.outcome }}

runs:
  using: composite
  steps:
    - if: inputs.binary == ''
      shell: bash
      run: cargo install --locked --path "$GITHUB_ACTION_PATH" --root "$RUNNER_TEMP/truetally"
    - id: gate
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/.github/gate.sh"
      env:
        GATE_BINARY: ${{ inputs.binary || format('{0}/truetally/bin/truetally', runner.temp) }}
        GATE_CANDIDATE: ${{ inputs.candidate }}
        GATE_BASELINE: ${{ inputs.baseline }}
        GATE_MAX_INCREASE: ${{ inputs.max-increase }}
        GATE_MAX_TASK_INCREASE: ${{ inputs.max-task-increase }}
        GATE_MAX_TOKENS: ${{ inputs.max-tokens }}
        GATE_JUNIT: ${{ inputs.junit }}
        GATE_ARGUMENTS: ${{ inputs.arguments }}
