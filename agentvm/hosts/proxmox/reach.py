"""The node's network, as the workstation sees it."""

import socket
from ipaddress import IPv4Address, ip_address
from typing import Literal
from urllib.parse import urlsplit

PATIENCE = 1.0  # Seconds. A neighbour answers in far less.


def is_tunnel(endpoint: str) -> bool:
    """An endpoint on loopback is a forwarded port, so the node's addresses may be strangers' from here."""
    host = urlsplit(endpoint).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def own_address(toward: IPv4Address) -> IPv4Address | None:
    """Connecting a datagram socket consults the routing table, and sends nothing."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
        try:
            route.connect((str(toward), 22))
        except OSError:
            return None
        return IPv4Address(route.getsockname()[0])


def knock(address: IPv4Address, port: int = 22) -> Literal["accepts", "refuses"] | None:
    try:
        socket.create_connection((str(address), port), PATIENCE).close()
    except ConnectionRefusedError:
        return "refuses"
    except OSError:
        return None
    return "accepts"
