#!/bin/bash
# `agentvm exec --rescue`. The guest agent feeds this to root's bash, with a call of one function after it.
# Data crosses as base64 both ways, because Proxmox's API carries only text.
set -uo pipefail
umask 022

# In memory, so that a full disk is no obstacle.
spool=/run/agentvm-rescue

# keep JOB FILE BASE64: adds a piece to the job's `command` or `input`.
keep() {
    install --directory --mode 0700 "$spool/$1" &&
        printf %s "$3" | base64 --decode >>"$spool/$1/$2"
}

# run JOB SECONDS BYTES: gives the command's status, and the first BYTES of each of its outputs.
run() {
    local job=$spool/$1 seconds=$2 bytes=$3 status
    # Bash's message about a killed command must not end up in the base64.
    exec 4>&2 2>/dev/null
    { start "$job" "$seconds" 2>&1 >&3 3>&- 4>&- | encode "$bytes" >&4 3>&-; } 3>&1 | encode "$bytes"
    status=$?
    rm -rf "$job"
    return "$status"
}

# cancel JOB
cancel() {
    [[ ! -f $spool/$1/pid ]] || kill "$(<"$spool/$1/pid")"
    rm -rf "${spool:?}/$1"
}

start() {
    echo "$BASHPID" >"$1/pid"
    chmod a+w /dev/stdout /dev/stderr # The pipes are root's, and a command may open them by these names.
    exec timeout --kill-after 5 "$2" setpriv --reuid dev --regid dev --init-groups --reset-env \
        bash -c "$(declare -f settle_in); settle_in; $(<"$1/command")" <"$1/input"
}

# Sets up the environment as an SSH login would for `dev`, whose home may be gone.
settle_in() {
    set -a
    # shellcheck source=/dev/null
    [[ ! -r /etc/environment ]] || . /etc/environment
    set +a
    export XDG_RUNTIME_DIR=/run/user/$UID
    cd 2>/dev/null || cd / || exit
}

# The rest is read and dropped, so that a wordy command still runs to its end.
encode() {
    head --bytes "$1" | base64 --wrap 0
    cat >/dev/null
}
