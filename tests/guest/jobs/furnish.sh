#!/bin/bash
# Makes the throw-away root pass for a guest, with a neighbour at 192.0.2.2.
set -euo pipefail

printf '%s\n' root:x:0:0::/root:/bin/bash nobody:x:65534:65534::/:/bin/false dev:x:1000:1000::/home/dev:/bin/bash >/etc/passwd
printf '%s\n' root:x:0: nogroup:x:65534: dev:x:1000: >/etc/group
mkdir -p /etc/ssh/sshd_config.d /var/log/agentvm /run/agentvm-variables /run/agentvm-jobs
for file in environment fstab gitconfig bash.bashrc ssh/sshd_config.d/10-agentvm.conf; do
    rm -f "/etc/$file"
    touch "/etc/$file"
done
rm -f /etc/profile
echo '. /etc/profile.d/variables.sh' >/etc/profile
install -d -o dev -g dev -m 0700 /home/dev
echo 'a command of an agent' >/var/log/agentvm/tools.jsonl

ip link set lo up
ip netns add neighbour
ip link add eth0 type veth peer name eth0 netns neighbour
ip address add 192.0.2.1/24 dev eth0
ip link set eth0 up
ip -netns neighbour address add 192.0.2.2/24 dev eth0
ip -netns neighbour link set eth0 up
