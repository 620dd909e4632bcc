#!/bin/bash
# Brings a guest to the stack's settings. Runs as root.
set -euo pipefail
shopt -s nullglob
umask 022
cd "$(dirname "$0")"
trap 'rm -rf "$PWD"' EXIT

install -m 0644 authorized_keys /etc/ssh/authorized_keys.dev
install -m 0644 environment.conf /etc/ssh/sshd_config.d/10-agentvm.conf
install -m 0440 sudoers /etc/sudoers.d/dev
install -m 0644 CLAUDE.md /etc/claude-code/CLAUDE.md
install -D -m 0755 with-env.sh /usr/local/libexec/agentvm-with-env
bash machine.sh
for part in */install.sh; do
    (cd "${part%/*}" && bash install.sh)
done

# Starts Docker now, and at every boot.
loginctl enable-linger dev
sync
