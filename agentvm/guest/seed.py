"""The NoCloud seed ISO. It holds identity only, since the guest and any storage auditor can read it."""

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
class Seed:
    iso: bytes
    host_key: str  # The public half of the throwaway key, good for the first connection.


def make_seed(machine: Machine, login_key: str, dns: Sequence[IPv4Address] = (), others: Sequence[str] = ()) -> Seed:
    """`others` are more lines for authorized_keys. A rebuild uses the seed again, and any computer may do that."""
    host_key = KeyPair.generate()
    values = {
        "machine": machine,
        "instance": secrets.token_hex(8),
        "admin": ADMIN,
        "logins": list(dict.fromkeys([login_key, *others])),
        "host_key": host_key,
        "dns": [str(address) for address in dns],
    }
    import pycdlib  # Slow to load, and each run of the Pulumi program comes by here.

    image = pycdlib.PyCdlib()
    image.new(interchange_level=3, joliet=3, rock_ridge="1.09", vol_ident="CIDATA")
    for name in ("meta-data", "network-config", "user-data"):
        content = templates.render(data.CLOUD_INIT / "seed" / f"{name}.j2", **values).encode()
        iso_name = f"/{name.replace('-', '_').upper()}.;1"
        image.add_fp(io.BytesIO(content), len(content), iso_name, rr_name=name, joliet_path=f"/{name}")
    iso = io.BytesIO()
    image.write_fp(iso)
    image.close()
    return Seed(iso.getvalue(), host_key.public)
