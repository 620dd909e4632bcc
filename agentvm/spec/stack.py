"""The keys of a stack file, with their types, their defaults and the descriptions that editors show."""

import hashlib
from ipaddress import IPv4Address, IPv4Network, ip_address
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Discriminator, Field, Tag

from agentvm.agents import AGENTS, DEFAULT, needed_providers
from agentvm.agents.providers import PROVIDERS, Provider
from agentvm.spec import checkout_paths, guest_variables, names, paths, registries, work
from agentvm.spec import values as v
from agentvm.spec.agent_keys import AgentName, ApiKeys, OwnModel
from agentvm.spec.mcp import Servers
from agentvm.spec.ports import Ports
from agentvm.spec.secrets import UrlSecretName
from agentvm.spec.section import Section
from agentvm.spec.services import Budget, Service, ServiceName
from agentvm.spec.slots import MAX_SLOTS

MAX_GUESTS = 100
GUEST_NAME = "[a-z]([a-z0-9-]{0,30}[a-z0-9])?"
RESERVED_NAMES = ("builder", "gateway", "template")
PUBLIC_RESOLVERS = (IPv4Address("9.9.9.9"), IPv4Address("1.1.1.1"))

_SlotNumber = Annotated[int, v.integer_between(1, MAX_SLOTS)]
_ProjectFile = Annotated[
    str,
    v.must_match(
        r"[\w.][\w./ +@-]{0,254}",
        "a path in the project",
        "put the text in a file, and give its path from the project's directory, in ASCII, such as cloud-config.yaml",
    ),
]


class LocalHostSpec(Section):
    kind: v.Choice[Literal["local"]] = "local"
    uplink: v.Switch = Field(True, description="Local: `false` seals the stack from this computer's network.")
    acceleration: v.Choice[Literal["auto", "kvm", "emulation"]] = Field(
        "auto", description="Local: `auto` is KVM where it works, else emulation."
    )


class ProxmoxHostSpec(Section):
    kind: v.Choice[Literal["proxmox"]] = "proxmox"
    endpoint: v.Endpoint = Field(description="Proxmox: the web interface. `https://` and `:8006` may be left out.")
    node: v.HostName = Field(description="Proxmox: the node's name.")
    disks: v.HostName = Field("local-lvm", description="Proxmox: the storage for disks.")
    files: v.HostName = Field("local", description="Proxmox: the storage for the image and the seed ISOs.")
    enable_firewall: v.Switch = Field(False, description="Proxmox: consent to turn the datacenter firewall on.")

    @property
    def address(self) -> IPv4Address | None:
        """The hypervisor's IPv4 address, or None if the endpoint is a host name or an IPv6 address."""
        try:
            address = ip_address(urlsplit(self.endpoint).hostname or "")
        except ValueError:
            return None
        return address if isinstance(address, IPv4Address) else None


HostSpec = LocalHostSpec | ProxmoxHostSpec


class Network(Section):
    topology: v.Choice[Literal["isolated", "lan", "vlan"]] = Field(
        "isolated", description="A link of its own to the gateway, your ordinary bridge, or (Proxmox) a tag on it."
    )
    bridge: v.BridgeName = Field("vmbr0", description="Proxmox: the bridge to your network.")
    vlan: v.VlanId | None = Field(None, description="Proxmox: the tag on that bridge.")
    subnet: v.Subnet = Field(description="Proxmox: that network, such as 192.168.1.0/24.")
    router: v.Address = Field(description="Proxmox: its router.")
    workstations: v.Words[v.Range] = Field(description="The addresses or ranges that may use SSH and Mosh.")
    jump: v.JumpHost | None = Field(None, description="Proxmox: an SSH host to go through, as [user@]host[:port].")
    dns: v.Words[v.Address] = Field(
        PUBLIC_RESOLVERS,
        description="The resolvers. Default: public ones on Proxmox, and this computer's own on the local host.",
    )
    local: v.Words[v.Range] = Field(
        (), description="Public addresses that are yours, such as your WAN address. Guests cannot reach them."
    )
    gateway_id: v.VmId | None = Field(None, description="Proxmox: the gateway's VM id.")
    gateway_address: v.Address | None = Field(None, description="Proxmox: the gateway's address in the subnet.")
    gateway_bridge: v.BridgeName | None = Field(
        None, description="Proxmox: the bridge that agentvm makes for the guests. Default: vmbr<gateway_id>."
    )
    slots: _SlotNumber = Field(8, description="How many guests the gateway has links for. A change restarts it.")
    forges: v.Words[names.DnsName] = Field(
        ("github.com", "gitlab.com"), description="The names that the gateway relays SSH to."
    )

    @property
    def isolated(self) -> bool:
        return self.topology == "isolated"

    @property
    def inner_bridge(self) -> str:
        """The bridge between gateway and guests. The default name includes the gateway's VMID, so it is unique."""
        return self.gateway_bridge or f"vmbr{self.gateway_id or ''}"


class Download(Section):
    """A file to download, pinned by its checksum."""

    url: v.Url = Field(description="Where the image is.")
    checksum: v.Checksum = Field(description="sha256: or sha512:, then the publisher's digest.")


Image = Annotated[
    Annotated[v.Choice[Literal["debian-13", "ubuntu-24.04"]], Tag("<name>")] | Annotated[Download, Tag("<download>")],
    Discriminator(lambda value: "<download>" if isinstance(value, dict | Download) else "<name>"),
]


def _version_of(agent: str) -> Any:
    return Field(AGENTS[agent].package.version, description=f"{AGENTS[agent].title}'s version.")


class Template(Section):
    id: v.TemplateId = Field(
        9000, description="Proxmox: the template's VM id. The builder, and then the baked image, take the next."
    )
    address: v.Address = Field(description="Proxmox: the address of the builder, and between bakes of the witness.")
    image: Image = Field("debian-13", description="A distribution, or a cloud image of one by its url and checksum.")
    disk: v.Disk = Field("8GiB", description="The template's disk, in whole GiB.")  # type: ignore[assignment]
    packages: v.Words[v.Package] = Field((), description="More apt packages.")
    cloud_config: _ProjectFile | None = Field(
        None, description="The path of a cloud-config in the project. cloud-init runs it in the bake, before `setup`."
    )
    setup: v.Script = Field(
        "", description="A script that root runs at the end of the bake, or the path of a .sh file in the project."
    )
    agents: v.Words[AgentName] = Field((DEFAULT.name,), description="The coding agents to install.")
    claude: v.AgentVersion = _version_of("claude")
    codex: v.AgentVersion = _version_of("codex")
    opencode: v.AgentVersion = _version_of("opencode")
    node: v.NodeVersion | None = Field(
        None, description="Node's version, such as 22 or 22.11.0. Default: the distribution's."
    )
    toolchains: v.Words[v.Choice[Literal["go", "rust", "java"]]] = Field(
        (), description="Languages to add: go, rust, and java with Maven. Their versions are in pins.json."
    )

    @property
    def setup_file(self) -> str | None:
        """The path of the setup script in the project, or None if `setup` is the script itself."""
        return paths.script_file(self.setup)

    @property
    def agent_versions(self) -> dict[str, str]:
        """The version of each agent that the template has."""
        return {name: getattr(self, name) for name in self.agents}

    @property
    def builder_id(self) -> int:
        return self.id + 1


class Guest(Section):
    id: v.VmId | None = Field(None, description="Proxmox: the VM id. A change replaces the guest.")
    id_offset: Annotated[int, v.integer_between(1, 49)] | None = Field(
        None, description="Proxmox: without `id`, how far above `network.gateway_id` its id is. For shared settings."
    )
    address: v.Address = Field(
        description="Proxmox, under `lan` and `vlan`: a free address of the subnet. A change replaces the guest."
    )
    cores: v.Cores = Field(2, description="How many processors it has. A change restarts it.")
    memory: v.Memory = Field("4GiB", description="Such as 8GiB or 8G. A change restarts it.")  # type: ignore[assignment]
    disk: v.Disk = Field("32GiB", description="In whole GiB. It can grow, and cannot shrink.")  # type: ignore[assignment]
    slot: _SlotNumber | None = Field(
        None, description="Its link to the gateway. Default: the first free. A change replaces the guest."
    )
    egress: v.Choice[Literal["allowlist", "internet", "none"]] = Field(
        "internet", description="What it may reach. Default: `allowlist` under `isolated`, else `internet`."
    )
    allow: names.AllowEntries = Field(
        (),
        description="Presets, names, and wildcards such as .example.org (that name and all below it). "
        "Default: `default`, which is the common package registries and, without `api_key`, the agents' providers.",
    )
    upload: registries.Uploads = Field(
        (), description="The presets of the registries that it may upload and log in to. The others are read-only."
    )
    services: v.Words[ServiceName] = Field((), description="The names of the services that it may use.")
    holes: v.Words[names.Hole] = Field(
        (), description="TCP services on your network that it may reach, as address:port."
    )
    api_key: ApiKeys = Field(
        False,
        description="Whether the gateway adds your API keys to its requests: those that the template's agents need, "
        "or those of a list of providers.",
    )
    budget: Budget | None = Field(None, description="The most requests with the API keys in any 24 hours.")
    model: OwnModel | None = Field(None, description="A model on your own network, for the agents that can use one.")
    sudo: v.Switch = Field(False, description="Whether `dev` has sudo.")
    extensions: v.Switch = Field(
        False, description="Whether agents run the hooks, plugins and MCP servers of a repository, and of `dev`."
    )
    mcp: Servers = Field(default_factory=dict, description="MCP servers by name. They run even without `extensions`.")
    keys: v.Many[v.PublicKey] = Field((), description="More SSH public keys for `dev`.")
    home: v.Many[paths.Copy] = Field((), description="Your own CLAUDE.md, skills and dotfiles, to copy in.")
    packages: v.Words[v.Package] = Field((), description="More apt packages, for this guest alone.")
    setup: v.Script = Field(
        "",
        description="A script that `dev` runs once, and again if it changes, or the path of a .sh file in the project.",
    )
    env: guest_variables.Env = Field(
        default_factory=dict, description="Variables for all that `dev` runs. They are in plain text, so no secrets."
    )
    secrets: guest_variables.SecretVariables = Field(
        default_factory=dict,
        description="Variables that hold secrets, as VARIABLE: the secret's name. The agent can read them.",
    )
    mounts: paths.Mounts = Field((), description="Local: directories of this computer's to share with it.")
    ports: Ports = Field(
        (),
        description="TCP ports to forward to this computer's loopback: 3000, or 8080:3000 for another port here.",
    )
    warm: v.Switch = Field(
        False, description="Local: whether the `base` snapshot keeps the memory too, so that a rollback needs no boot."
    )
    clean: v.Switch = Field(False, description="Whether it is rolled back to `base` before every job.")
    reserved: v.Switch = Field(False, description="Whether it gets only the jobs that name it.")
    default: v.Switch = Field(
        False, description="Whether `run`, `ssh`, `exec`, `cp`, `push` and `pull` use this guest when you name none."
    )


class Repo(Section):
    source: work.Source = Field(description="Its URL, or its path from the project's directory.")
    guest: v.Choice[str] | None = Field(None, description="The one guest that it may be sent to. Default: any.")
    setup: v.Script = Field("", description="A script that `dev` runs in the checkout, before the agent starts.")
    setup_allow: names.AllowEntries = Field((), description="Presets and names that are open during `setup` alone.")
    test: v.Script = Field("", description="A script that tests a run's commits, in a fresh checkout.")
    files: checkout_paths.Files = Field((), description="Files that git ignores, to copy into the checkout.")
    artifacts: checkout_paths.Patterns = Field(
        (), description="Patterns of files to bring from the checkout into the record."
    )
    env: work.Variables = Field(
        default_factory=dict,
        description="Variables for that script and for the agent. They are in plain text, so no secrets.",
    )


class Runs(Section):
    agent: AgentName | None = Field(
        None, description="The agent for a job that names none. Default: `claude`, or else the template's first."
    )
    author: work.Author | None = Field(
        None, description="Who commits in a guest, as Name <address>. Default: you, from git."
    )
    notify: v.Script = Field("", description="A shell command that this computer runs for each run that it collects.")
    webhook: UrlSecretName | None = Field(
        None, description="The secret that holds a URL, to which each notice is posted."
    )
    timeout: work.Duration = Field("4h", description="The longest that a run may take, such as 30m or 1h30m.")  # type: ignore[assignment]
    max_turns: work.Turns | None = Field(None, description="The most replies from the model in a run.")
    max_cost: work.Dollars | None = Field(
        None, description="The most US dollars for a run, by the agent's own estimate."
    )


class Stack(Section):
    host: HostSpec
    network: Network = Field(description="How guests are connected. The local host needs none of these keys.")
    template: Template = Field(
        description="What guests are cloned from. A change bakes a new one, and reaches a guest when it is rebuilt."
    )
    services: dict[str, Service] = Field(
        default_factory=dict, description="Hosts at which the gateway adds a secret to guests' requests, by name."
    )
    guests: dict[str, Guest] = Field(
        description="The guests, by name: up to 32 lower-case letters, digits and hyphens."
    )
    repos: dict[str, Repo] = Field(
        default_factory=dict, description="What `agentvm run` should know about each repository, by name."
    )
    runs: Runs = Field(default_factory=Runs, description="Defaults for `agentvm run`.")

    @property
    def default_agent(self) -> str:
        """The agent for a job that names none."""
        return self.runs.agent or (DEFAULT.name if DEFAULT.name in self.template.agents else self.template.agents[0])

    def keys_of(self, guest: str) -> list[Provider]:
        """Return the providers whose API key the gateway adds for this guest."""
        if isinstance(wanted := self.guests[guest].api_key, bool):
            return needed_providers(self.template.agents) if wanted else []
        return [PROVIDERS[name] for name in sorted(wanted)]

    def direct_providers(self, guest: str) -> list[Provider]:
        """Return the providers that this guest has to call itself, for the agents that the gateway's keys leave out."""
        keys = set(self.keys_of(guest))
        return needed_providers(name for name in self.template.agents if keys.isdisjoint(AGENTS[name].providers))

    def default_allow(self, guest: str) -> tuple[str, ...]:
        """Return the presets that `default` stands for in this guest."""
        return (*(provider.name for provider in self.direct_providers(guest)), *names.DEFAULT_REGISTRIES)


class LocalNetwork:
    """The addresses inside a local stack's network namespace, which no other network sees."""

    SUBNET = IPv4Network("10.214.0.0/16")
    ROUTER = SUBNET[1]
    WORKSTATION = SUBNET[2]
    BUILDER = SUBNET[3]
    GATEWAY = SUBNET[4]
    UPLINK = IPv4Network("10.213.0.0/24")
    RESOLVER = UPLINK[3]  # slirp4netns forwards DNS from this address to the workstation's resolver.

    @classmethod
    def address_of(cls, guest: str) -> IPv4Address:
        """Derive an address from the guest's name, so that it stays the same when other guests are added."""
        number = int.from_bytes(hashlib.sha256(guest.encode()).digest()[:4])
        return cls.SUBNET[256 + number % (cls.SUBNET.num_addresses - 512)]
