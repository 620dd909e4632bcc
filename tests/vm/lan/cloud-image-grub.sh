#!/bin/bash
# Runs as the first process of the stand-in cloud image, once. It does what grub-cloud-amd64 does for a BIOS.
set -euo pipefail
export PATH=/usr/sbin:/usr/bin

tar --extract --file /dev/vdb --directory / --keep-directory-symlink
# Only for speed. The terminals stay as the package has them.
mkdir -p /etc/default/grub.d
cat >/etc/default/grub.d/speed.cfg <<SETTINGS
GRUB_TIMEOUT=0
GRUB_CMDLINE_LINUX_DEFAULT="quiet panic=-1 mitigations=off cryptomgr.notests"
SETTINGS
grub-install --target=i386-pc /dev/vda
update-grub
rm /install-grub
sync
echo 'GRUB is installed'
# The first process may not end, so the kernel is told to unmount and restart, which ends QEMU.
echo u >/proc/sysrq-trigger
sync
echo b >/proc/sysrq-trigger
