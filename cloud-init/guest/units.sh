#!/bin/bash
# Installs units, and starts the first, now and at every boot. It spares systemd a reload, which is slow, if it can.
set -euo pipefail
place=/etc/systemd/system reload=''

for unit; do
    [[ ! -e $place/$unit || $(<"$unit") == "$(<"$place/$unit")" ]] || reload=yes
done
mkdir -p $place/multi-user.target.wants
install -m 0644 -t $place "$@"
ln -sf "../$1" $place/multi-user.target.wants/
[[ -z $reload ]] || systemctl daemon-reload
systemctl start "$1"
