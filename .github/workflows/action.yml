# Uses the gate's action as another repository would.
name: action

on:
  pull_request:
    paths: [action.yml, .github/**]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95.0
      - run: mkdir runs && cp -r corpus/codex/0.177.3/resume runs
      - id: gate
        uses: ./
        continue-on-error: true
        with:
          candidate: runs
          max-tokens: 1000
      - run: test "$OUTCOME" = failed
        env:
          OUTCOME: ${{ steps.gate.outputs.outcome }}
