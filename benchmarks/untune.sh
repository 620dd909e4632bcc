#!/bin/bash
# Writes a built base image to the working directory, with every unit unmasked and all of cloud-init's modules.
# It keeps our small initramfs and kernel arguments, so a publisher's image would be slower still.
#
# Usage: untune.sh BASE_DIRECTORY MASKED_UNITS
set -euo pipefail

cp "$1"/{vmlinuz,initrd.img} .
qemu-img convert -O raw "$1/disk.qcow2" root.raw
echo 'datasource_list: [NoCloud]' >datasource # Or it would go looking for a metadata service.
{
    sed '/^#/d; s|^|rm /etc/systemd/system/|' "$2"
    printf '%s\n' 'cd /etc/cloud/cloud.cfg.d' 'rm 99-agentvm.cfg' 'write datasource 99-agentvm.cfg'
} | debugfs -w root.raw -f -
qemu-img convert -O qcow2 root.raw disk.qcow2
rm root.raw datasource
