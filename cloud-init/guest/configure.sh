#!/bin/bash
# Brings a guest to the stack's settings. Runs as root, at the first boot and at every change.
set -euo pipefail
umask 022
cd "$(dirname "$0")"
trap 'rm -rf "$PWD"' EXIT

# Succeeds if the file had to be written.
changed() {
    ! cmp --silent "$2" "$3" && install -D -m "$1" "$2" "$3"
}

grow_disk() {
    local device partition
    device=$(findmnt --noheadings --output SOURCE /)
    partition=/sys/class/block/${device##*/}/partition
    if [[ -f $partition ]]; then
        # Status 1 means that there is nothing to grow.
        growpart "/dev/$(lsblk --noheadings --nodeps --output PKNAME "$device")" "$(<"$partition")" || [[ $? == 1 ]]
    fi
    resize2fs "$device"
}

# The seed has done its work. Left on, cloud-init would slow every boot.
touch /etc/cloud/cloud-init.disabled

install -m 0644 authorized_keys /etc/ssh/authorized_keys.dev
install -m 0644 resolv.conf /etc/resolv.conf
install -m 0440 sudoers /etc/sudoers.d/dev
install -m 0644 host_key.pub /etc/ssh/ssh_host_ed25519_key.pub
install -m 0600 host_key /etc/ssh/ssh_host_ed25519_key
systemctl try-restart ssh.service

if changed 0644 link.network /etc/systemd/network/05-agentvm.network; then
    networkctl reload
fi

grow_disk

# Starts Docker now, and at every boot.
loginctl enable-linger dev
sync
