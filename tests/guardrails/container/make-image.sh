#!/bin/bash
# Writes a tar of a small root file system, made from this computer's own programs, for `podman import`.
set -euo pipefail
shopt -s nullglob

names=(sh bash env cat ls ln mv rm cp mkdir rmdir touch chmod dirname basename grep sed head tail tr sleep seq stty id)
names+=(timeout getent curl git python3)
mapfile -t programs < <(PATH=/usr/bin type -P "${names[@]}")

# Prints each path, and each link on the way from it to a file.
with_links() {
    local path
    for path; do
        while path=$(realpath "${path%/*}")/${path##*/} && echo "$path" && [[ -L $path ]]; do
            path=$(cd "${path%/*}" && realpath --no-symlinks "$(readlink "$path")")
        done
    done
}

python=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
mapfile -t libraries < <(ldd "${programs[@]}" "$python"/lib-dynload/_ssl*.so | grep -oP '\s\K/\S+(?= \(0x)' | sort -u)
libraries+=(/usr/lib/*-linux-gnu/lib{pthread.so.0,dl.so.2,rt.so.1}) # Claude Code needs these too.
{
    with_links "${programs[@]}" "${libraries[@]}"
    find /bin /lib /lib64 "$python" -name 'config-*' -prune -o -name test -prune -o -print
} | sort -u | tar --create --owner 0 --group 0 --no-recursion --files-from - 2>/dev/null
