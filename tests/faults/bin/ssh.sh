#!/bin/bash
# Stands in for ssh. A machine answers while its QEMU runs, and tests/support/runs/guest.py provides its files.
# shellcheck source=/dev/null # Each test writes its own settings.
. "$(dirname "$0")/settings"
: "${guest:?}" "${python:?}" "${tests:?}" "${runner:?}"
[[ " $* " == *" -O "* ]] && exit 255
alias=${*: -2:1} command=${*: -1}

[[ " $* " =~ \ -F\ (.*)/ssh/[^/]*config\  ]] && read -r pid _ 2>/dev/null <"${BASH_REMATCH[1]}/vms/$alias/qemu.pid"
stack=${BASH_REMATCH[1]:-}
# shellcheck source=/dev/null # A second stack has a guest of its own.
[[ ! -e $(dirname "$0")/settings-${stack##*/} ]] || . "$(dirname "$0")/settings-${stack##*/}"
if [[ -e $guest/no-sshd-$alias ]] || ! grep -qas qemu-system "/proc/${pid:-0}/cmdline"; then
    echo "kex_exchange_identification: Connection closed by remote host" >&2
    exit 255
fi

cd "$guest" || exit
case $command in
    *" keep.sh versions") cat "secrets-$alias" 2>/dev/null || true ;;
    *" keep.sh replace "*) cat >/dev/null && eval "set -- ${command##* keep.sh replace }" && echo "$1" >"secrets-$alias" ;;
    "sudo tar "*) cat >"$alias.tar.$$" && mv "$alias.tar.$$" "$alias.tar" ;;
    *"gatewayctl.py report") exec "$python" -I -S "$tests/support/pve/gateway_report.py" ;;
    *"/certificates/ca.crt "*) exec "$python" -I -S "$tests/support/pve/gateway_report.py" authority ;;
    *configure.sh) [[ ! -e broken-$alias ]] ;;
    "sudo python3 -I -S - dev "*) cat >/dev/null && { cat "in-use-$alias" 2>/dev/null || echo '[]'; } ;;
    "date +%s") exec date +%s ;;
    *" uncollected python3 "*) eval "exec $runner report $(find var/lib/agentvm-jobs/* -prune -printf '%f ' 2>/dev/null)" ;;
    "sudo sh -c "*"find /var/lib/agentvm-homes "*) command=${command#sudo } && eval "exec ${command//\/var\/lib/var/lib}" ;;
    *"/agentvm-jobs "*) eval "exec $runner ${command##*/agentvm-jobs }" ;;
    "bash -c "* | "git "* | *" inventory") { cd "home-$alias" 2>/dev/null || cd home; } && exec env -i HOME="$PWD" PATH=/usr/bin:/bin bash -c "$command" ;;
    *) exec cat >/dev/null ;;
esac
