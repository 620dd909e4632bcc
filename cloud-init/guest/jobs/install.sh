#!/bin/bash
# The queue of `agentvm run`. A job that is running goes on.
set -euo pipefail

install -D -m 0644 runner.py /usr/local/libexec/agentvm-jobs
# A reload takes seconds on a slow guest.
if [[ -n $(rsync --checksum --itemize-changes agentvm-jobs.{path,service} /etc/systemd/system/) ]] ||
    ! systemctl is-active --quiet agentvm-jobs.path; then
    systemctl enable --quiet --now agentvm-jobs.path
fi
