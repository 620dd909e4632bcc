#!/bin/bash
# Brings a guest to the stack's settings. Runs as root.
set -euo pipefail
shopt -s nullglob
umask 022
cd "$(dirname "$0")"
trap 'rm -rf "$PWD"' EXIT

rm -f /etc/agentvm/configured
install -m 0644 environment.conf /etc/ssh/sshd_config.d/10-agentvm.conf
install -m 0440 sudoers /etc/sudoers.d/dev
install -D -m 0755 with-env.sh /usr/local/libexec/agentvm-with-env
# The secret that seals a sign-in across `run --fresh`. Made only in a new guest, since `base` has to hold it too.
if [[ ! -e /var/lib/systemd/linger/dev ]]; then
    head -c 32 /dev/urandom | install -D -m 0640 -g dev /dev/stdin /etc/agentvm/seal
fi
# What the template put in dev's home does not count as work, so it is listed before dev can first log in.
if [[ ! -e /var/lib/systemd/linger/dev && ! -e /etc/agentvm/template-home ]]; then
    find /home/dev ! -type d -printf '%s %C@ %P\0' | install -m 0644 /dev/stdin /etc/agentvm/template-home
fi

# The parts are installed in parallel: they share no file, and on a slow guest they mostly wait for programs to start.
bash machine.sh &
parts=($!)
for part in */install.sh; do
    (cd "${part%/*}" && exec bash install.sh) &
    parts+=($!)
done
status=0
for part in "${parts[@]}"; do
    wait "$part" || status=$?
done
((status == 0)) || exit "$status"

# For Docker, whose containers outlast a login.
loginctl enable-linger dev
install -m 0644 stamp /etc/agentvm/configured
sync
