#!/bin/bash
# Wraps qemu-img. When the guest's disk is recreated or reverted, the stand-in guest's work is deleted too.
# shellcheck source=/dev/null # Each test writes its own settings.
. "$(dirname "$0")/settings"
if [[ $* == @(create|"snapshot -a")*/vms/agent* ]]; then
    rm -rf "${guest:?}"/home/work/* "$guest"/var/lib/agentvm-jobs/*
fi
PATH=${real_path:?} exec qemu-img "$@"
