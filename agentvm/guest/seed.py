"""Builds cloud-init's seed ISO. The guest and anyone with storage access can read it, so it holds no lasting secret."""

import io
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from agentvm import data, templates
from agentvm.guest.ssh.connection import ADMIN
from agentvm.project.keys import KeyPair
from agentvm.spec import Machine


@dataclass(frozen=True)
class SeedImage:
    iso: bytes
    host_key: str  # The public half of a temporary host key, which is trusted only for the first connection.


def make_seed(
    machine: Machine, login_key: str, dns: Sequence[IPv4Address] = (), others: Sequence[str] = ()
) -> SeedImage:
    """Build a machine's cloud-init ISO. `others` are the SSH keys of other computers that must be able to log in."""
    host_key = KeyPair.generate()
    values = {
        "machine": machine,
        "instance": secrets.token_hex(8),
        "admin": ADMIN,
        "logins": list(dict.fromkeys([login_key, *others])),
        "host_key": host_key,
        "dns": [str(address) for address in dns],
    }
    import pycdlib  # Imported here because it loads slowly, and every Pulumi run imports this module.

    image = pycdlib.PyCdlib()
    image.new(interchange_level=3, joliet=3, rock_ridge="1.09", vol_ident="CIDATA")
    for name in ("meta-data", "network-config", "user-data"):
        content = templates.render(data.CLOUD_INIT / "seed" / f"{name}.j2", **values).encode()
        iso_name = f"/{name.replace('-', '_').upper()}.;1"
        image.add_fp(io.BytesIO(content), len(content), iso_name, rr_name=name, joliet_path=f"/{name}")
    iso = io.BytesIO()
    image.write_fp(iso)
    image.close()
    return SeedImage(iso.getvalue(), host_key.public)
