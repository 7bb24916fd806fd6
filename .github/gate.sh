#!/usr/bin/env bash
# The step of action.yml. Its inputs come as variables, so that none of them is read as a script.
set -euo pipefail

flags=("--candidate=$GATE_CANDIDATE")
add() { [[ -z $2 ]] || flags+=("$1=$2"); }
add --baseline "${GATE_BASELINE-}"
add --max-increase "${GATE_MAX_INCREASE-}"
add --max-task-increase "${GATE_MAX_TASK_INCREASE-}"
add --max-tokens "${GATE_MAX_TOKENS-}"
add --junit "${GATE_JUNIT-}"
while read -r argument; do
    [[ -z $argument ]] || flags+=("$argument")
done <<< "${GATE_ARGUMENTS-}"

annotations=$(mktemp)
trap 'rm -f "$annotations"' EXIT

# The runner obeys lines such as `::error::`, and a task may have any name.
token=$RANDOM$RANDOM$RANDOM$RANDOM
echo "::stop-commands::$token"
status=0
"$GATE_BINARY" gate "${flags[@]}" --markdown "$GITHUB_STEP_SUMMARY" --annotations "$annotations" 2>&1 || status=$?
echo "::$token::"
cat "$annotations"

outcomes=(passed failed error undecided)
echo "outcome=${outcomes[status]:-error}" >> "$GITHUB_OUTPUT"
exit "$status"
