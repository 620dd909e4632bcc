#!/bin/bash
# Writes a built base image to the working directory, without agentvm's tuning: with every unit unmasked,
# all of cloud-init's modules, and Debian's own initramfs. Runs as root of a user namespace.
#
# Usage: untune.sh BASE_DIRECTORY MASKED_UNITS
set -euo pipefail

cp "$1/vmlinuz" .
qemu-img convert -O raw "$1/disk.qcow2" root.raw
echo 'datasource_list: [NoCloud]' >datasource # Otherwise cloud-init would look for a metadata service.
{
    sed '/^#/d; s|^|rm /etc/systemd/system/|' "$2"
    printf '%s\n' 'cd /etc/cloud/cloud.cfg.d' 'rm 99-agentvm.cfg' 'write datasource 99-agentvm.cfg'
} | debugfs -w root.raw -f -
qemu-img convert -O qcow2 root.raw disk.qcow2

mkdir root
debugfs -R 'rdump / root' root.raw 2>/dev/null # debugfs warns that it cannot set the files' owners.
rm root/etc/initramfs-tools/conf.d/agentvm
chroot root mkinitramfs -o /stock.img "$(ls root/usr/lib/modules)"
mv root/stock.img initrd.img
rm -rf root root.raw datasource
