#!/bin/bash
# Makes a built base image look like a publisher's: partitioned, booted by firmware, with no Claude Code,
# and with a stand-in for its package server. Writes cloud.qcow2 in the working directory.
#
# Usage: cloud-image.sh BASE_DIRECTORY APT_SOURCE
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

qemu-img convert -O raw "$1/disk.qcow2" root.raw
echo "$2" >sources.list
echo '/dev/vda2 / ext4 defaults 0 0' >fstab
debugfs -w root.raw -f - <<COMMANDS
rm /usr/local/bin/claude
cd /etc
rm fstab
write fstab fstab
cd apt
rm sources.list
write sources.list sources.list
COMMANDS
e2fsck -fy root.raw || [[ $? == 1 ]]
resize2fs root.raw 3G

truncate --size 63M boot.raw
mformat -i boot.raw -H 2048 ::
syslinux --install boot.raw
echo 'DEFAULT vmlinuz initrd=initrd.img root=/dev/vda2 rw console=ttyS0 quiet panic=-1 mitigations=off' >syslinux.cfg
mcopy -i boot.raw "$1/vmlinuz" "$1/initrd.img" syslinux.cfg ::

truncate --size $((3 * 1024 + 64))M cloud.raw
printf '2048,63M,6,*\n,,L\n' | sfdisk --quiet cloud.raw
dd if=/usr/lib/syslinux/mbr/mbr.bin of=cloud.raw conv=notrunc
dd if=boot.raw of=cloud.raw bs=1M seek=1 conv=notrunc,sparse
dd if=root.raw of=cloud.raw bs=1M seek=64 count=3072 conv=notrunc,sparse
qemu-img convert -O qcow2 cloud.raw cloud.qcow2
rm ./*.raw
