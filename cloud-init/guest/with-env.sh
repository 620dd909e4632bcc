#!/bin/bash
# Runs a command with the variables of `agentvm exec --env`, which SSH delivers under a prefix.
scripts=${0%/usr/local/libexec/*}/etc/agentvm/with-env.d
given=' '
for carried in "${!AGENTVM_ENV_@}"; do
    given+="${carried#AGENTVM_ENV_} "
    export "${carried#AGENTVM_ENV_}=${!carried}"
    unset "$carried"
done
# Each agent decides what a credential of the user's own means for its other variables.
for script in "$scripts"/*.sh; do
    # shellcheck source=/dev/null
    [[ ! -e $script ]] || . "$script"
done
exec -- "$@"
