"""Gives a new machine the identity in its NoCloud seed: a name, an address, and keys for the first login.

cloud-init does this for the builder, and takes as long as all the rest of a boot. Usage: agentvm-seed.py SEED ROOT
"""

import os
import sys
from pathlib import Path

import yaml

LINK = """\
[Match]
MACAddress={mac_address}

[Network]
Address={address}
Gateway={gateway}
LinkLocalAddressing=no
IPv6AcceptRA=no
LLDP=no
"""


def apply(seed: Path, root: Path) -> None:
    meta, network, user = (
        yaml.safe_load((seed / name).read_bytes()) for name in ("meta-data", "network-config", "user-data")
    )
    name, (link,), (admin,) = meta["local-hostname"], network["config"], user["users"]
    write(root / "etc/hostname", f"{name}\n")
    write(root / "etc/hosts", f"{(root / 'etc/hosts').read_text().rstrip()}\n127.0.1.1 {name}\n")
    write(root / "etc/systemd/network/06-agentvm-seed.network", LINK.format_map(link | link["subnets"][0]))
    write(root / "etc/ssh/ssh_host_ed25519_key", user["ssh_keys"]["ed25519_private"], 0o600)
    write(root / "home" / admin["name"] / ".ssh/authorized_keys", "\n".join([*admin["ssh_authorized_keys"], ""]))
    os.sync()
    write(root / "etc/agentvm/seeded", "")
    # Even when its condition fails, the unit makes a boot wait for the seed's disk, which may have been ejected.
    (root / "etc/systemd/system/sysinit.target.wants/agentvm-seed.service").unlink(missing_ok=True)
    os.sync()


def write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode)
    path.write_text(text)


if __name__ == "__main__":
    apply(*map(Path, sys.argv[1:]))
