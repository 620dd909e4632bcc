#!/bin/bash
# Mounts the shared folders, now and at every boot. What may be written is decided outside the guest.
set -euo pipefail

mapfile -t present </etc/fstab
[[ -s fstab || ${present[*]} == *x-agentvm* ]] || exit 0
sed -i '/x-agentvm/d' /etc/fstab
cat fstab >>/etc/fstab
while read -r _ place _; do
    mkdir -p "$place"
    mountpoint -q "$place" || mount "$place"
done <fstab
