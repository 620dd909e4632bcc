"""A stack's keys, their types and their defaults."""

import hashlib
from ipaddress import IPv4Address, IPv4Network, ip_address
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag

from agentvm.spec import names, paths, work
from agentvm.spec import values as v
from agentvm.spec.mounts import Mounts
from agentvm.spec.slots import MAX_SLOTS

MAX_GUESTS = 100
GUEST_NAME = "[a-z]([a-z0-9-]{0,30}[a-z0-9])?"
RESERVED_NAMES = ("builder", "gateway", "template")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)


class LocalHostSpec(Section):
    kind: v.Choice[Literal["local"]] = "local"
    uplink: v.Switch = True
    acceleration: v.Choice[Literal["auto", "kvm", "emulation"]] = "auto"


class ProxmoxHostSpec(Section):
    kind: v.Choice[Literal["proxmox"]] = "proxmox"
    endpoint: v.Endpoint
    node: v.HostName
    disks: v.HostName = "local-lvm"
    files: v.HostName = "local"
    enable_firewall: v.Switch = False  # Consent to turn the datacenter firewall on, if it is off.

    @property
    def address(self) -> IPv4Address | None:
        """The hypervisor's address, where the endpoint gives one and not a name."""
        try:
            address = ip_address(urlsplit(self.endpoint).hostname or "")
        except ValueError:
            return None
        return address if isinstance(address, IPv4Address) else None


HostSpec = LocalHostSpec | ProxmoxHostSpec


class Network(Section):
    topology: v.Choice[Literal["isolated", "lan", "vlan"]] = "isolated"
    bridge: v.BridgeName = "vmbr0"
    vlan: v.VlanId | None = None
    subnet: v.Subnet
    router: v.Address
    workstations: v.Words[v.Range]
    jump: v.JumpHost | None = None
    dns: v.Words[v.Address] = (IPv4Address("9.9.9.9"), IPv4Address("1.1.1.1"))
    local: v.Words[v.Range] = ()
    gateway_id: v.VmId | None = None
    gateway_address: v.Address | None = None
    gateway_bridge: v.BridgeName | None = None
    slots: Annotated[int, v.between(1, MAX_SLOTS)] = 8
    forges: v.Words[names.Name] = ("github.com", "gitlab.com")

    @property
    def isolated(self) -> bool:
        return self.topology == "isolated"

    @property
    def inner_bridge(self) -> str:
        """Named after the gateway's id, which is the cluster's only one, so that two stacks do not collide."""
        return self.gateway_bridge or f"vmbr{self.gateway_id or ''}"


class Download(Section):
    """A file that is the same whoever fetches it."""

    url: v.Url
    checksum: v.Checksum


KnownImage = v.Choice[Literal["debian-13", "ubuntu-24.04"]]
Image = Annotated[
    Annotated[KnownImage, Tag("<name>")] | Annotated[Download, Tag("<download>")],
    Discriminator(lambda value: "<download>" if isinstance(value, dict | Download) else "<name>"),
]


class Template(Section):
    id: v.TemplateId = 9000
    address: v.Address
    image: Image = "debian-13"
    disk: v.Disk = Field("8GiB")  # type: ignore[assignment]
    packages: v.Words[v.Package] = ()
    setup: v.Script = ""
    claude: v.Version = "2.1.358"
    node: v.NodeVersion | None = None

    @property
    def builder_id(self) -> int:
        return self.id + 1


class Guest(Section):
    id: v.VmId | None = None
    address: v.Address
    cores: v.Cores = 2
    memory: v.Memory = Field("4GiB")  # type: ignore[assignment]
    disk: v.Disk = Field("32GiB")  # type: ignore[assignment]
    slot: Annotated[int, v.between(1, MAX_SLOTS)] | None = None
    egress: v.Choice[Literal["allowlist", "internet", "none"]] = "internet"
    allow: v.Words[names.Entry] = ()
    holes: v.Words[names.Hole] = ()
    api_key: v.Switch = False
    sudo: v.Switch = False
    keys: v.Many[v.PublicKey] = ()
    home: v.Many[paths.Copy] = ()
    mounts: Mounts = ()
    warm: v.Switch = False


class Repo(Section):
    source: work.Source
    guest: v.Choice[str] | None = None
    setup: v.Script = ""
    env: work.Variables = Field(default_factory=dict)


class Runs(Section):
    author: work.Author | None = None
    notify: v.Script = ""
    timeout: work.Duration = Field("4h")  # type: ignore[assignment]
    max_turns: work.Turns | None = None
    max_cost: work.Dollars | None = None


class Stack(Section):
    host: HostSpec
    network: Network
    template: Template
    guests: dict[str, Guest]
    repos: dict[str, Repo] = Field(default_factory=dict)
    runs: Runs = Runs()


class LocalNetwork:
    """The addresses inside a local stack's namespace. No other network ever sees them."""

    SUBNET = IPv4Network("10.214.0.0/16")
    ROUTER = SUBNET[1]
    WORKSTATION = SUBNET[2]
    BUILDER = SUBNET[3]
    GATEWAY = SUBNET[4]
    UPLINK = IPv4Network("10.213.0.0/24")
    RESOLVER = UPLINK[3]  # Where slirp4netns relays to the workstation's own resolver.

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {"subnet": cls.SUBNET, "router": cls.ROUTER, "workstations": [], "dns": [cls.RESOLVER]}

    @classmethod
    def address_of(cls, guest: str) -> IPv4Address:
        """Follows from the name alone, so a guest keeps its address when others come and go."""
        number = int.from_bytes(hashlib.sha256(guest.encode()).digest()[:4])
        return cls.SUBNET[256 + number % (cls.SUBNET.num_addresses - 512)]
