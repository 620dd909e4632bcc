#!/bin/sh
# Lets one group make user namespaces where AppArmor restricts them, as on Ubuntu 24.04, and nobody else.
#
# Usage, as root: permit-namespaces.sh PROGRAM GROUP
set -eu

cat >/etc/apparmor.d/agentvm-unshare <<PROFILE
abi <abi/4.0>,
include <tunables/global>

profile agentvm-unshare $1 flags=(unconfined) {
  userns,
}
PROFILE
apparmor_parser --replace /etc/apparmor.d/agentvm-unshare
install -D --mode 0750 --group "$2" /usr/bin/unshare "$1"
