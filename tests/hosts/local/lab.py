"""The local host, with a network namespace in place of each guest's QEMU."""

import socket
from contextlib import ExitStack

from agentvm import process
from agentvm.guest.deployment import Deployment
from agentvm.hosts.local import integrity, qemu
from agentvm.hosts.probe_targets import gets_answer, socket_type
from agentvm.policy.nftables import tap_name
from agentvm.project import Project, StackFiles
from agentvm.spec import LocalNetwork, parse_stack


class Lab(ExitStack):
    def __init__(self, directory, guests, uplink=False, acceleration="auto", **network):
        super().__init__()
        host = {"uplink": uplink, "acceleration": acceleration}
        settings = {"host": host, "network": {"topology": "lan", **network}, "guests": guests}
        self.deployment = Deployment(StackFiles(Project(directory), "lab"), parse_stack(settings))
        self.host = self.deployment.host
        self.host.open_network()
        self.callback(self.host.close_network)
        self.router = self.host.network.get()

    def store(self, name, ruleset=None):
        machine = self.deployment.machine(name)
        self.host.firewall.store(machine, ruleset or self.deployment.rules(machine))

    def guest(self, name):
        machine = self.deployment.machine(name)
        netns, tap = self.enter_context(self.router.sibling()), tap_name(machine)
        netns.join("eth0", self.router, tap)
        netns.ip(
            f"link set eth0 address {machine.mac}",
            f"address add {machine.address}/32 dev eth0",
            f"route add default via {LocalNetwork.ROUTER} dev eth0 onlink",
        )
        self.router.ip(f"route add {machine.address}/32 dev {tap}")
        return netns


def reaches(netns, address, port, transport="tcp"):
    return gets_answer(netns.open_socket(socket.AF_INET, socket_type(transport)), (str(address), port))


def blank_image(directory):
    """Make an image whose disk has no operating system."""
    directory.mkdir()
    process.run(["qemu-img", "create", "-f", "qcow2", directory / qemu.DISK, "1M"])
    integrity.write(directory)
    return directory
