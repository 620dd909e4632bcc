#!/bin/bash
# Installs the authorized keys and this machine's host key. Runs as root.
set -euo pipefail
cd "$(dirname "$0")"

# Each file is replaced atomically: with half of one, nobody could log in to repair it.
put() {
    local source=$1 target=$2
    shift 2
    install "$@" "$source" "$target.new"
    sync "$target.new"
    mv -fT "$target.new" "$target"
}

if [[ -e host_key ]]; then
    put host_key.pub /etc/ssh/ssh_host_ed25519_key.pub -m 0644
    put host_key /etc/ssh/ssh_host_ed25519_key -m 0600
fi
put admin_keys ~agentvm/.ssh/authorized_keys -m 0600 -o agentvm
if [[ -e authorized_keys ]]; then
    put authorized_keys /etc/ssh/authorized_keys.dev -m 0644
fi
# Only ever added to, so a computer with an older checkout cannot bring a removed one back.
if [[ -s revoked_keys ]]; then
    [[ ! -e /etc/ssh/revoked_keys ]] || cat /etc/ssh/revoked_keys >>revoked_keys
    sort -u -o revoked_keys revoked_keys
    put revoked_keys /etc/ssh/revoked_keys -m 0644
    put revoked.conf /etc/ssh/sshd_config.d/05-agentvm-revoked.conf -m 0644
fi
systemctl try-reload-or-restart ssh.service
