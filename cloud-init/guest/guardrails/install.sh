#!/bin/bash
# Installs the guard, its audit log and the agents' managed files. Runs as root.
set -euo pipefail

program=/usr/local/lib/agentvm-guard

install_program() {
    rm -rf "$program".{new,old}
    mkdir -p "$program.new"
    cp --recursive program/. "$program.new"
    unzip -q binding.whl -d "$program.new"
    unzip -q grammar.whl -d "$program.new"
    [[ ! -e $program ]] || mv "$program" "$program.old"
    mv "$program.new" "$program"
    rm -rf "$program.old"
}

start_audit_log() {
    # A new guest has no collector to restart, and is spared the call.
    local restart=''
    [[ ! -e /etc/systemd/system/agentvm-audit.service ]] || restart=yes
    bash ../units.sh agentvm-audit.{socket,service}
    [[ -z $restart ]] || systemctl try-restart agentvm-audit.service
}

# Each file is replaced atomically, since an empty one allows all. Those of an agent that the stack has dropped stay,
# as its program does until the guest is rebuilt.
install_managed_files() {
    local file mode
    shopt -s globstar dotglob nullglob
    for file in root/**; do
        [[ -f $file ]] || continue
        # A hook that calls a missing guard would deny every call.
        [[ -e $program/digest ]] || ! grep --quiet --fixed-strings "$program" "$file" || continue
        [[ $file == root/usr/local/bin/* ]] && mode=0755 || mode=0644
        install -D -m "$mode" "$file" "${file#root}.new"
        mv --no-target-directory "${file#root}.new" "${file#root}"
    done
}

# A file of the owner's in a link's place is not lost.
link_managed_files() {
    local place target is_wanted
    while read -r place target is_wanted; do
        if [[ $is_wanted == yes ]]; then
            mkdir -p "${place%/*}"
            [[ $place -ef $target ]] || ln --symbolic --backup=numbered "$target" "$place"
        elif [[ $place -ef $target ]]; then
            rm "$place"
        fi
    done <links
}

if [[ ! -f binding.whl ]]; then
    echo "no guardrails: no shell parser was sent for $(/usr/bin/python3 --version)" >&2
elif ! cmp --silent digest "$program/digest"; then
    install_program
    start_audit_log
    cp digest "$program/digest"
fi
install_managed_files
link_managed_files
