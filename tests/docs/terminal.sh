#!/bin/bash
# This prelude runs before each example. Its `agentvm` sends the directory, arguments and variables to the test, which
# runs the command in its own process. That avoids starting Python for each line, and lets the test fake the guests.
set -eo pipefail

agentvm() {
    local status
    printf '%s\0' "$PWD" "$@" >"${TERMINAL:?}/call"
    env -0 >"$TERMINAL/variables"
    echo >&"${TERMINAL_SOCKET:?}"
    read -r status <&"$TERMINAL_SOCKET"
    cat "$TERMINAL/output"
    return "$status"
}

# An example must never run the `claude` that is installed on this computer.
claude() { [[ $* == setup-token ]] && echo made-up-token; }
