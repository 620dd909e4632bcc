#!/bin/bash
# The real qemu-img. When the guest's disk is made anew or goes back, what the stand-in guest holds goes too.
# shellcheck source=/dev/null
. "$(dirname "$0")/settings"
if [[ $* == @(create|"snapshot -a")*/vms/agent* ]]; then
    rm -rf "${guest:?}"/home/work/* "$guest"/var/lib/agentvm-jobs/*
fi
PATH=${real_path:?} exec qemu-img "$@"
