#!/bin/bash
# Goes ahead of an example. `agentvm` hands its directory, arguments and variables to the test, which runs the command
# in its own process: that saves starting Python for each line, and lets a stand-in take a guest's place.
set -eo pipefail

agentvm() {
    local status
    printf '%s\0' "$PWD" "$@" >"${TERMINAL:?}/call"
    env -0 >"$TERMINAL/variables"
    echo >&"${TERMINAL_LINE:?}"
    read -r status <&"$TERMINAL_LINE"
    cat "$TERMINAL/output"
    return "$status"
}

# Never this computer's own.
claude() { [[ $* == setup-token ]] && echo made-up-token; }
