"""Probing the node's network from this computer."""

import socket
from ipaddress import IPv4Address, ip_address
from typing import Literal
from urllib.parse import urlsplit

_PROBE_TIMEOUT = 1.0  # In seconds. A host on the same network answers in far less.


def is_tunnel(endpoint: str) -> bool:
    """Return whether the endpoint is a forwarded loopback port. The node's network is then not this computer's."""
    host = urlsplit(endpoint).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def own_address(toward: IPv4Address) -> IPv4Address | None:
    """Return this computer's source address for a destination. Connecting a UDP socket sends no packet."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        try:
            udp.connect((str(toward), 22))
        except OSError:
            return None
        return IPv4Address(udp.getsockname()[0])


def probe_port(address: IPv4Address, port: int = 22) -> Literal["accepts", "refuses"] | None:
    """Return how the address responds to a TCP connection, or None if it does not."""
    try:
        socket.create_connection((str(address), port), _PROBE_TIMEOUT).close()
    except ConnectionRefusedError:
        return "refuses"
    except OSError:
        return None
    return "accepts"
