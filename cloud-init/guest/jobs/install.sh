#!/bin/bash
# The queue of `agentvm run`. A job that is running goes on.
set -euo pipefail

install -D -m 0644 -t /usr/local/libexec agentvm_*
install -m 0644 runner.py /usr/local/libexec/agentvm-jobs
bash ../units.sh agentvm-jobs.{path,service}
