# What .ci/run and .ci/release share. Each defines `steps` and a function step_NAME for every step.
# shellcheck shell=bash

# need PROGRAM PACKAGE
need() {
    hash "$1" 2> /dev/null || { apt-get update -qq && apt-get install -qq --no-install-recommends "$2"; }
}

# on_release SCRIPT: runs it with the path of a release build.
on_release() {
    cargo build --locked --release
    "$1" target/release/truetally
}

# run_steps [STEP...]: runs those steps, or all of them.
# shellcheck disable=SC2154
run_steps() {
    (($#)) || set -- "${steps[@]}"
    local step started
    for step; do
        [[ " ${steps[*]} " == *" $step "* ]] || { echo "No step $step. There are: ${steps[*]}" >&2; exit 2; }
    done
    for step; do
        echo "== $step"
        started=$SECONDS
        "step_$step"
        echo "== $step passed in $((SECONDS - started)) s"
    done
}
