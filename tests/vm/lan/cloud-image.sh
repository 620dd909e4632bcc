#!/bin/bash
# Makes a built base image look like a publisher's: partitioned, booted by firmware and Debian's cloud GRUB, with no
# Claude Code, and with a stand-in for its package server. Like Ubuntu's, it has no dockerd-rootless.sh.
# Writes cloud.qcow2 in the working directory.
#
# Usage: cloud-image.sh BASE_DIRECTORY APT_SOURCE
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
here=$(dirname "$(readlink -f "$0")")

qemu-img convert -O raw "$1/disk.qcow2" root.raw

# GRUB and what it needs beyond the base, as one archive. grub-cloud-amd64 would also bring all of EFI.
mkdir -p apt/lists/partial apt/archives/partial apt/none grub
debugfs root.raw -R 'dump /var/lib/dpkg/status apt/status'
sed 's#^deb #&[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] #' "$here/../../../cloud-init/base/sources.list" >apt/sources.list
apt=(apt-get -qq -o Dir::State="$PWD/apt" -o Dir::State::status="$PWD/apt/status" -o Dir::Cache="$PWD/apt"
    -o Dir::Etc::sourcelist="$PWD/apt/sources.list" -o Dir::Etc::sourceparts="$PWD/apt/none"
    -o Acquire::Languages=none -o Acquire::Retries=3 -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true)
"${apt[@]}" update --error-on=any
"${apt[@]}" install --download-only --no-install-recommends grub-pc-bin grub2-common
(cd apt/archives && "${apt[@]}" download grub-cloud-amd64)
for package in apt/archives/*.deb; do
    dpkg-deb --extract "$package" grub
done
tar --create --file grub.tar --owner 0 --group 0 --directory grub etc usr

echo "$2" >sources.list
echo '/dev/vda1 / ext4 defaults 0 0' >fstab
install -m 0755 "$here/cloud-image-grub.sh" install-grub
debugfs -w root.raw -f - <<COMMANDS
write install-grub install-grub
rm /usr/local/bin/claude
rm /usr/share/docker.io/contrib/dockerd-rootless.sh
cd /etc
rm fstab
write fstab fstab
cd apt
rm sources.list
write sources.list sources.list
COMMANDS
e2fsck -fy root.raw || [[ $? == 1 ]]
resize2fs root.raw 4G

# As on Debian's own: the root is partition 1 and lies last, and GRUB has partition 14.
truncate --size $((4 * 1024 + 5))M cloud.raw
sfdisk --quiet cloud.raw <<PARTITIONS
label: gpt
cloud.raw14: start=1MiB, size=3MiB, type=21686148-6449-6E6F-744E-656564454649
cloud.raw1: start=4MiB, size=4GiB, type=linux
PARTITIONS
dd if=root.raw of=cloud.raw bs=1M seek=4 count=4096 conv=notrunc,sparse status=none

# GRUB installs only onto a real block device, so a kernel runs it, with no systemd and no network.
timeout 900 qemu-system-x86_64 -nodefaults -no-user-config -display none -no-reboot -cpu Nehalem -m 1G \
    -serial file:console.log -drive if=virtio,format=raw,file=cloud.raw -drive if=virtio,format=raw,file=grub.tar \
    -kernel "$1/vmlinuz" -initrd "$1/initrd.img" \
    -append 'root=/dev/vda1 rw console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests init=/install-grub'
cat console.log
grep -q 'GRUB is installed' console.log
qemu-img convert -O qcow2 cloud.raw cloud.qcow2
rm -r ./*.raw apt grub grub.tar
