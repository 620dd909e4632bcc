"""One virtual machine, with all that a host must know to make and run it."""

from ipaddress import IPv4Address, IPv4Network

from agentvm.spec import values as v
from agentvm.spec.stack import Section, Stack

BUILDER = "builder"


class Machine(Section):
    name: str
    id: int | None = None
    address: IPv4Address
    subnet: IPv4Network
    router: IPv4Address
    bridge: str
    vlan: int | None = None
    cores: int
    memory: v.Memory
    disk: v.Disk

    @property
    def mac(self) -> str:
        """Locally administered, and as unique on a link as the address that it is made from."""
        return (b"\x02\xa6" + self.address.packed).hex(":").upper()

    @property
    def identity(self) -> str:
        """What cannot change while the VM lives. Stored in state: a new spelling replaces every guest."""
        return f"{self.name} {self.address}" + (f" {self.id}" if self.id else "")


def guest_machine(stack: Stack, name: str) -> Machine:
    own = stack.guests[name].model_dump(include={"id", "address", "cores", "memory", "disk"})
    return _on_network(stack, name=name, **own)


def builder_machine(stack: Stack) -> Machine:
    own = stack.template.model_dump(include={"address", "disk"})
    return _on_network(stack, name=BUILDER, id=stack.template.builder_id, cores=2, memory="2GiB", **own)


def _on_network(stack: Stack, **own: object) -> Machine:
    link = stack.network.model_dump(include={"subnet", "router", "bridge", "vlan"})
    return Machine.model_validate(link | own)
