"""A script that runs as root of a sealed namespace, and prints what a guest can reach over a real uplink."""

import json
import os
import socket
import sys
from pathlib import Path

import dnslib

from agentvm.hosts.local.netns import Netns
from agentvm.spec import LocalNetwork
from tests.hosts.local.lab import Lab, reaches
from tests.support.standins.internet import LAN_SERVER, WEB, internet_beside

OWN_ADDRESS = "192.0.2.7"


class CurrentNetns(Netns):
    """The namespace that this process is in. It cannot enter its own user namespace again."""

    @property
    def enter(self):
        return [word for word in super().enter if word != "--user"]


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    workstation = CurrentNetns(os.getpid())
    workstation.ip("link set lo up", f"address add {OWN_ADDRESS}/24 dev lo")
    with (
        socket.create_server(("", 443)),
        internet_beside(workstation, OWN_ADDRESS) as internet,
        Lab(Path(sys.argv[1]), {"agent": {}}, uplink=True) as lab,
    ):
        internet.site("site.example")
        lab.store("agent")
        guest = lab.guest("agent")
        with guest.open_socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
            client.settimeout(10)
            client.sendto(dnslib.DNSRecord.question("site.example").pack(), (str(LocalNetwork.RESOLVER), 53))
            found = {"resolved": str(dnslib.DNSRecord.parse(client.recv(512)).a.rdata)}
        found["public https"] = reaches(guest, WEB, 443)
        found["lan"] = reaches(guest, LAN_SERVER, 443)
        route = lab.router.run("ip", "route", "get", str(LocalNetwork.GATEWAY), check=False)
        found["a route to a machine that is off"] = bool(route)
        found["the workstation's public address"] = reaches(guest, OWN_ADDRESS, 443)
        found["the workstation's loopback"] = reaches(guest, LocalNetwork.UPLINK[2], 443)
        lab.router.run("nft", "flush chain inet agentvm leaving")
        found["the workstation's loopback, with no firewall"] = reaches(guest, LocalNetwork.UPLINK[2], 443)
        found["lan, with no firewall"] = reaches(guest, LAN_SERVER, 443)
    print(json.dumps(found))
