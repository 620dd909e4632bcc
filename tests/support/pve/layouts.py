"""Networks as real nodes have them, to put in `pve.hosts[node].interfaces`.

Each was also written to /etc/network/interfaces and read through pve-manager 9.2.11, which lists it as the fake does.
"""

LAN = {"cidr": "192.168.1.10/24", "gateway": "192.168.1.1"}
PUBLIC = {"cidr": "203.0.113.10/26", "gateway": "203.0.113.1"}
NICS = {"eno1": {"type": "eth"}, "eno2": {"type": "eth"}}


def bridge(ports="", **options):
    return {"type": "bridge", "autostart": 1, "bridge_ports": ports} | options


def trunk(ports, **options):
    return bridge(ports, bridge_vlan_aware=1, **options)


def masquerade(source):
    return [f"post-up iptables -t nat -A POSTROUTING -s '{source}' -o vmbr0 -j MASQUERADE"]


def ovs(port, **options):
    """Return an OVS bridge on eno1, with the node's internal port on it."""
    return {
        "eno1": {"type": "OVSPort", "ovs_type": "OVSPort", "ovs_bridge": "vmbr0"},
        "vmbr0": {"type": "OVSBridge", "ovs_type": "OVSBridge", "ovs_ports": f"eno1 {port}"},
        port: {"type": "OVSIntPort", "ovs_type": "OVSIntPort", "ovs_bridge": "vmbr0"} | options,
    }


_PRIVATE = {"vmbr1": bridge(cidr="10.10.10.1/24")}
_NAT = {"vmbr1": bridge(cidr="10.10.10.254/24", options=masquerade("10.10.10.0/24"))}
_BOND = {"bond0": {"type": "bond", "slaves": "eno1 eno2", "bond_mode": "802.3ad"}}
_VLAN = {"type": "vlan"}

_LAYOUTS = {
    "rented /32": {"vmbr0": bridge("eno1", cidr="203.0.113.10/32", gateway="203.0.113.1")} | _PRIVATE,
    "rented /31": {"vmbr0": bridge("eno1", cidr="203.0.113.11/31", gateway="203.0.113.10")} | _PRIVATE,
    "rented /26": {"vmbr0": bridge("eno1", **PUBLIC)} | _PRIVATE,
    "rented /26 alone": {"vmbr0": bridge("eno1", **PUBLIC)},
    "rented /32 alone": {"vmbr0": bridge("eno1", cidr="203.0.113.10/32", gateway="203.0.113.1")},
    "rented, routed": {"eno1": {"type": "eth"} | PUBLIC, "vmbr0": bridge(cidr="198.51.100.1/28")},
    "rented, with a private switch": {"vmbr0": bridge("eno1", **PUBLIC), "vmbr1": bridge("eno2", cidr="10.0.1.2/24")},
    "private /30": {"vmbr0": bridge("eno1", cidr="10.0.0.2/30", gateway="10.0.0.1")} | _PRIVATE,
    "carrier-grade NAT": {"vmbr0": bridge("eno1", cidr="100.64.3.10/22", gateway="100.64.0.1")},
    "NAT": {"eno1": {"type": "eth"} | LAN} | _NAT,
    "NAT and host-only": {"vmbr0": bridge("eno1", **PUBLIC), "vmbr2": bridge(cidr="10.20.0.1/24")} | _NAT,
    "NAT and LAN": {"vmbr0": bridge("eno1", **LAN)} | _NAT,
    "NAT for another network": {
        "eno1": {"type": "eth"} | PUBLIC,
        "vmbr1": bridge("eno2", cidr="10.9.9.2/24", options=masquerade("10.8.0.0/24")),
    },
    "two host-only": {"vmbr0": bridge("eno1", **PUBLIC), "vmbr2": bridge(cidr="10.20.0.1/24")} | _PRIVATE,
    "router in a VM": {"vmbr0": bridge("eno1"), "vmbr1": bridge(**LAN)},
    "own NIC": {"eno1": {"type": "eth"} | LAN, "vmbr0": bridge("eno2")},
    "own NIC and a trunk": {"eno1": {"type": "eth"} | LAN, "vmbr0": trunk("eno2")},
    "own NIC and NAT": {"eno1": {"type": "eth"} | LAN, "vmbr0": bridge("eno2")} | _NAT,
    "no bridge": {"eno1": {"type": "eth"} | LAN},
    "bond": _BOND | {"vmbr0": bridge("bond0", **LAN)},
    "bridge on a bond's VLAN": _BOND | {"bond0.10": _VLAN, "vmbr0": bridge("bond0.10", **LAN)},
    "bond's VLAN and storage": _BOND
    | {"bond0.10": _VLAN | LAN, "bond0.50": _VLAN, "vmbr1": bridge("bond0.50", cidr="10.50.0.10/24")},
    "LAN and storage": {"vmbr0": bridge("eno1", cidr="10.50.0.10/24"), "vmbr1": bridge("eno2", **LAN)},
    "two routers": {"vmbr0": bridge("eno1", **LAN), "vmbr1": bridge("eno2", cidr="10.0.1.2/24", gateway="10.0.1.1")},
    "no router": {"vmbr0": bridge("eno1", cidr="192.168.1.10/24")},
    "down": {"vmbr0": bridge("eno1", active=0, **LAN)},
    "alias": {"vmbr0": bridge("eno1", cidr="203.0.113.10/32"), "vmbr0:1": {"type": "alias"} | LAN},
    "DHCP": {"vmbr0": bridge("eno1", method="dhcp")},
    "IPv6 only": {"vmbr0": bridge("eno1", cidr6="2001:db8::10/64", gateway6="2001:db8::1")},
    "vmbr0.10": {"vmbr0": trunk("eno1"), "vmbr0.10": _VLAN | LAN, "vmbr0.50": _VLAN | {"cidr": "10.50.0.10/24"}},
    "vlan10": {"vmbr0": trunk("eno1"), "vlan10": _VLAN | LAN | {"vlan-raw-device": "vmbr0"}},
    "named VLAN": {"vmbr0": trunk("eno1"), "mgmt": _VLAN | LAN | {"vlan-raw-device": "vmbr0", "vlan-id": "10"}},
    "vmbr0.10, not VLAN-aware": {"vmbr0": bridge("eno1"), "vmbr0.10": _VLAN | LAN},
    "only a storage VLAN": {
        "eno1": {"type": "eth"} | LAN,
        "vmbr0": trunk("eno2"),
        "vmbr0.50": _VLAN | {"cidr": "10.50.0.10/24"},
    },
    "OVS, untagged vlan1": ovs("vlan1", **LAN),
    "OVS, tagged": ovs("vlan1", ovs_tag="10", **LAN),
    "full /29": {"vmbr0": bridge("eno1", cidr="192.168.1.2/29", gateway="192.168.1.1")},
}
LAYOUTS = {name: NICS | interfaces for name, interfaces in _LAYOUTS.items()}
