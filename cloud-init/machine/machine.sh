#!/bin/bash
# What a guest and the gateway both need. Runs as root, at the first boot and at every change.
set -euo pipefail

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

install -m 0644 resolv.conf /etc/resolv.conf
bash logins.sh

if [[ -n $(rsync --recursive --checksum --itemize-changes links/ /etc/systemd/network/) ]]; then
    networkctl reload
fi

grow_disk
