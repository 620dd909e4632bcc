#!/bin/bash
# Builds Debian 13 with every package of the template, as `disk`, `vmlinuz` and `initrd.img` in the working
# directory, which holds agents/, tools/ and maybe node.tgz. Runs as root, or as root of a user namespace.
#
# Usage: build.sh SIZE [PACKAGE...]
set -euo pipefail
shopt -s nullglob
umask 022

here=$(dirname "$(readlink -f "$0")")
template=$here/../template
size=$1
shift

mapfile -t packages < <(grep -hv '^#' "$here/packages" "$template"/packages/{common,debian})

# Before the kernel is installed, so that its initramfs is made small, and made once.
mkdir -p early/etc/initramfs-tools/conf.d
printf 'MODULES=list\nBUSYBOX=n\nRESUME=none\n' >early/etc/initramfs-tools/conf.d/agentvm

# The hook's $1 is for mmdebstrap's shell.
# shellcheck disable=SC2016
mmdebstrap --mode=unshare --variant=apt --format=directory \
    --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
    --dpkgopt='force-unsafe-io' \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-exclude=/usr/share/locale/*/LC_MESSAGES/*' \
    --setup-hook='sync-in early /' \
    --customize-hook='echo virtio_blk >>"$1"/etc/initramfs-tools/modules' \
    --customize-hook='echo virtio_pci >>"$1"/etc/initramfs-tools/modules' \
    --customize-hook='chroot "$1" update-initramfs -u' \
    --customize-hook='chroot "$1" systemctl enable systemd-networkd' \
    --include="${packages[*]} $*" \
    trixie root - <"$here/sources.list"

# mmdebstrap copies these from the workstation.
rm -f root/etc/{hostname,resolv.conf}
rm -f root/etc/ssh/ssh_host_* root/etc/dpkg/dpkg.cfg.d/99mmdebstrap
printf '127.0.0.1 localhost\n' >root/etc/hosts
printf '/dev/vda / ext4 defaults,discard 0 0\n' >root/etc/fstab

# The bake does these too. Having them now spares the builder a slow first boot.
cp "$template"/root/etc/cloud/cloud.cfg.d/* root/etc/cloud/cloud.cfg.d/
grep -v '^#' "$template/masked-units" | xargs -I{} ln -sf /dev/null root/etc/systemd/system/{}
if [[ -f node.tgz ]]; then
    tar --extract --file node.tgz --directory root/usr/local --strip-components 1 --no-same-owner --no-same-permissions
fi
# The image's own programs unpack these, since the workstation may lack them.
unpack() {
    local script=$1 archive=$2
    mv "$archive" root/var/tmp/archive
    chroot root /usr/bin/env PATH=/usr/bin bash -s -- "${@:3}" /var/tmp/archive <"$template/$script"
    rm root/var/tmp/archive
}
for archive in tools/*; do
    unpack unpack-tool.sh "$archive" "${archive#tools/}"
done
for archive in agents/*.tgz; do
    unpack unpack-agent.sh "$archive" "$(basename "$archive" .tgz)" "$(<"${archive%.tgz}.program")"
done

cp root/boot/vmlinuz-* vmlinuz
cp root/boot/initrd.img-* initrd.img
mke2fs -q -t ext4 -L root -E root_owner=0:0,lazy_itable_init=0,lazy_journal_init=0 -d root disk "$size"
