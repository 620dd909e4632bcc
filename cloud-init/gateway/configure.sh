#!/bin/bash
# Brings the gateway to the stack's settings. Runs as root.
# Nothing is installed until all of it has been checked, so a fault leaves the old policy in force.
set -euo pipefail
umask 022
cd "$(dirname "$0")"
trap 'rm -rf "$PWD"' EXIT

live=/etc/agentvm/gateway certificates=/etc/agentvm/certificates

# A restart fails what is under way, so a daemon is left alone if it has the file that it reads.
note_if_stale() { cmp --silent "policy/$2" "$live/$2" || touch "/run/$1.stale"; }

bring_up() {
    if [[ -e /run/$1.stale ]]; then
        systemctl restart "$1.service"
        rm "/run/$1.stale"
    else
        systemctl start "$1.service"
    fi
}

check() {
    touch open.map secrets.map timed-names.map timed-buckets.map
    RUNTIME_DIRECTORY=$PWD CERTIFICATES=$PWD/certificates CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt \
        haproxy -c -C policy -f haproxy.cfg
    dnsmasq --test --conf-file=policy/dnsmasq.conf
    nft --check --file policy/filter.nft
}

# `allow` and `workstation` send the policy alone.
[[ -e certificates ]] || cp --recursive $certificates certificates
check
[[ ! -e machine.sh ]] || bash machine.sh

note_if_stale agentvm-resolver dnsmasq.conf
for module in policy/{inspector,budget,shapes,rules_*}.py; do
    note_if_stale agentvm-inspector "${module#policy/}"
done
note_if_stale agentvm-failover failover.py
cmp --silent {units,/etc/systemd/system}/agentvm-proxy.service || touch /run/agentvm-proxy.stale

mkdir -p $live
# Format version 1 kept the API key on the disk.
[[ ! -e $live/key.map ]] || shred --remove $live/key.map
rsync --recursive --checksum --delete --delay-updates policy/ $live/
rsync --recursive --checksum --delete --perms --chmod D750,F640 --group --chown :haproxy certificates/ $certificates/

# systemd reads a new unit by itself, and reloading it is slow.
if [[ $(rsync --recursive --checksum --itemize-changes units/ /etc/systemd/system/) == *'>fc'* ]]; then
    systemctl daemon-reload
    systemctl restart agentvm-filter.service
fi

systemctl enable --quiet --no-reload agentvm-{filter,resolver,inspector,failover,proxy}.service
systemctl reload-or-restart agentvm-filter.service
bring_up agentvm-resolver
bring_up agentvm-inspector
bring_up agentvm-failover
if [[ ! -e /run/agentvm-proxy.stale ]] && systemctl --quiet is-active agentvm-proxy.service; then
    python3 -I -S $live/gatewayctl.py reload
else
    bring_up agentvm-proxy
fi
sync
