"""A guess at the packets that a faulty line was about. It only chooses an example, and decides nothing."""

import re
from ipaddress import ip_network

from agentvm.policy.evaluator import Firewall, Line
from agentvm.policy.evaluator.addresses import address_of
from agentvm.policy.evaluator.names import FAMILIES, TCP, UDP, Direction
from agentvm.policy.proof.boxes import PORTS, PacketSet, packets, union
from agentvm.policy.proof.networks import Network, spans_of
from agentvm.policy.proof.spans import Spans

_LONGEST = 2000


def meant_by(line: Line, firewall: Firewall) -> tuple[Direction, PacketSet]:
    words = line.raw[:_LONGEST].partition("#")[0].lower().replace(",", " ").split()
    direction: Direction = "in" if words[:1] in (["in"], ["policy_in:"]) else "out"
    networks = [network for word in words for network in _networks(word, firewall)]
    protocol = UDP if "udp" in words else TCP if "tcp" in words else None
    listed = words[words.index("-dport") + 1 :] if "-dport" in words else []
    ports = [int(port[0]) for word in listed if (port := re.match(r"[0-9]{1,5}(?![0-9.])", word))]
    dport = Spans.only(*ports) & Spans.of([(1, 65535)]) or PORTS
    if dport != PORTS:
        protocol = protocol or TCP

    boxes = []
    for family in FAMILIES:
        far = spans_of(networks, family) if networks else None
        src, dst = (far, None) if direction == "in" else (None, far)
        boxes.append(packets(family, src=src, dst=dst, protocol=protocol, dport=dport))
    return direction, union(boxes)


def _networks(word: str, firewall: Firewall) -> list[Network]:
    name = word.lstrip("+").rpartition("/")[2]
    for config in (firewall.guest, firewall.cluster):
        if name in config.aliases or name in config.ipsets:
            entries = config.ipsets[name].entries[:20] if name in config.ipsets else []
            cidrs = [config.aliases.get(name), *(entry.cidr for entry in entries if not entry.nomatch)]
            texts = [f"{address_of(c.family, c.address)}/{c.prefix}".rstrip("/") for c in cidrs if c]
            return [network for text in texts for network in _literal(text)]
    return _literal(word.lstrip("!").partition("-")[0])


def _literal(text: str) -> list[Network]:
    try:
        return [ip_network(text, strict=False)]
    except ValueError:
        return _literal(text.partition("/")[0]) if "/" in text else []
