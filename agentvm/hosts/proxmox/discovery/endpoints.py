"""Finding each node's own endpoint, so that its stack needs no other node to be up."""

from contextlib import suppress
from urllib.parse import urlsplit

from cryptography.x509 import Certificate

from agentvm.errors import AgentvmError
from agentvm.hosts.proxmox.api import Api, Entry
from agentvm.hosts.proxmox.trust import ca

_USUAL_PORT, _PROXY_PORT = 8006, 443


def of_node(api: Api, member: Entry, pin: Certificate | None) -> str | None:
    """Return a trusted endpoint at which this node itself answers, or None. No token is sent to find out.

    `member` is the node's entry in the cluster's status. `pin` is None if the system's roots are trusted.
    """
    if member.get("local"):
        return api.endpoint
    given = urlsplit(api.endpoint)
    port, domain = given.port or _PROXY_PORT, str(given.hostname).partition(".")[2]
    address = str(member.get("ip", ""))
    candidates = [f"https://{member['name']}.{domain}:{port}"] if domain[-1:].isalpha() else []
    if address:
        host = f"[{address}]" if ":" in address else address
        candidates.append(f"https://{host}:{_USUAL_PORT if port == _PROXY_PORT else port}")
    # A name is only a guess, and whoever holds it may have a good certificate. So it must be the node's own one.
    known = [str(entry.get("fingerprint")) for entry in api.get(f"/nodes/{member['name']}/certificates/info")]
    for endpoint in candidates:
        with suppress(AgentvmError):
            if ca.fingerprint(ca.server_certificate(endpoint)) not in known:
                continue
            if pin:
                ca.verify(endpoint, pin)
            if pin or ca.system_trusts(endpoint):
                return endpoint
    return None
