import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network
from typing import Any

from agentvm import files
from agentvm.errors import FailedError, InputError
from agentvm.hosts.ground import Ground
from agentvm.hosts.protocol import Finding, Obstacle, Power, Readback
from agentvm.hosts.proxmox import (
    deletions,
    destinations,
    doctor,
    drift,
    firewall,
    keychain,
    leaving,
    leftovers,
    link,
    removal,
    snapshots,
    tags,
    tls,
)
from agentvm.hosts.proxmox.agent import Agent
from agentvm.hosts.proxmox.api import TOKEN_FIX, Api
from agentvm.hosts.proxmox.bridges import Bridges
from agentvm.hosts.proxmox.datacenter import Datacenter
from agentvm.hosts.proxmox.ground import DeclaredGround
from agentvm.hosts.proxmox.images import ProxmoxImages
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.pool import usable as usable_pool
from agentvm.hosts.proxmox.vm import Vm
from agentvm.hosts.proxmox.way_in import WayIn
from agentvm.hosts.proxmox.witness import ProxmoxWitness
from agentvm.hosts.remainder import Remainder
from agentvm.policy import Ranges, Ruleset
from agentvm.policy.ranges import ALWAYS_LOCAL, without
from agentvm.project import StackFiles, computers
from agentvm.project.engine import PARALLEL_VARIABLE, TOKEN_VARIABLE, Engine
from agentvm.project.keys import Identity
from agentvm.project.layout import load_stack
from agentvm.spec import Machine, ProxmoxHostSpec, Stack

_NFTABLES = "the node uses the nftables back end, which the proof does not model"


class ProxmoxHost:
    has_decoys = False
    is_shareable = True

    def __init__(self, stack: StackFiles, spec: ProxmoxHostSpec, token: str | None = None) -> None:
        self._stack = stack
        self._spec = spec
        self._token = token
        self.images = ProxmoxImages(self)
        self.witness = ProxmoxWitness(self)

    @cached_property
    def api(self) -> Api:
        return destinations.client(self._stack, self._spec.endpoint, self.find_token())

    @cached_property
    def node(self) -> Node:
        return Node(self.api, self._spec, Identity(self._stack).owner)

    @property
    def datacenter(self) -> Datacenter:
        return Datacenter(self.api, self._spec)

    @property
    def bridges(self) -> Bridges:
        return Bridges(self.node)

    @cached_property
    def way_in(self) -> WayIn:
        """From the stack file, and not a step's inputs: a refresh has to go today's way."""
        return WayIn(load_stack(self._stack.file).network)

    def pool(self) -> str | None:
        """Return the pool that a new VM must be made in, if there is one."""
        return usable_pool(self.api)

    def find_token(self) -> str:
        if token := os.environ.get(TOKEN_VARIABLE) or self._token or self._stack.kept_token():
            return token
        if self._stack.joined:
            raise InputError("this computer has no API token for Proxmox", "run `agentvm join`")
        if not (token := Engine(self._stack).stored_token()):
            raise InputError("there is no API token for Proxmox", TOKEN_FIX)
        return token

    def try_token(self, token: str) -> None:
        destinations.client(self._stack, self._spec.endpoint, token).get(f"/nodes/{self._spec.node}/status")

    def describe(self) -> str:
        return f"Proxmox node {self._spec.node} at {self._spec.endpoint}"

    def diagnose(self, stack: Stack) -> list[Finding]:
        # Asking for the owner would make the stack's keys, and it would count as in use from then on.
        is_new = not (self._stack.used or self._stack.joined)
        return doctor.diagnose(self.api, stack, tags.NOBODY if is_new else Identity(self._stack).owner)

    def system_packages(self) -> dict[str, str]:
        return {}

    def system_changes(self) -> dict[str, list[str]]:
        return {}

    def engine_variables(self) -> dict[str, str]:
        self._require_destination()
        variables = {}
        # Room for every machine to wait for the same marker. Pulumi's own limit is four a processor.
        if (room := len(load_stack(self._stack.file).guests) + 4) > 4 * (os.cpu_count() or 1):
            variables[PARALLEL_VARIABLE] = os.environ.get(PARALLEL_VARIABLE) or str(room)
        if (ca_file := tls.pinned_ca(self._stack)).exists():
            files.write(bundle := tls.bundle_file(self._stack), tls.bundle(ca_file))
            variables["SSL_CERT_FILE"] = str(bundle)
        return variables

    def prepare_engine(self) -> None:
        self._require_destination()
        keychain.admit(self._spec.endpoint, tls.pinned_ca(self._stack))

    def site_ranges(self) -> Ranges:
        return without(tuple(self.node.networks()), ALWAYS_LOCAL)

    def own_addresses(self) -> Ranges:
        return tuple(map(IPv4Network, self.node.cluster_addresses()))

    def is_online(self) -> bool:
        return True

    def clear_leftovers(self, stack: Stack, state: Sequence[Mapping[str, Any]]) -> list[str]:
        return leftovers.clear(self.node, self._stack, stack, state)

    def machines_in_use(self) -> list[str]:
        return [f"VM {vm.id}" for vm in self.node.own_vms() if leftovers.may_hold_work(vm)]

    def vm(self, machine: Machine) -> Vm:
        assert machine.id, "the spec gives every machine on Proxmox an id"
        return self.node.vm(machine.id)

    def remove_rest(self, stack: Stack) -> list[str]:
        return leaving.remove_rest(self, stack)

    def remainders(self) -> list[Remainder]:
        return leaving.remainders(self, self._stack, self._spec)

    def power(self, machine: Machine) -> Power:
        return vm.power() if (vm := self.node.find(machine.id)) else Power.ABSENT

    def disk_stamp(self, machine: Machine) -> str | None:
        """Whoever starts a VM, in whatever way, leaves a task with its id. Sys.Audit shows everybody's."""
        tasks = self.api.get(f"{self.node.path}/tasks", source="all", vmid=machine.id)
        return " ".join(sorted(task["upid"] for task in tasks)) or None

    def is_known_off(self, machine: Machine) -> bool:
        return False

    def image(self, machine: Machine) -> str | None:
        return tags.recipe_of(vm.tags()) if (vm := self.node.own(machine.id)) else None

    def needs_restart(self, machine: Machine) -> bool:
        vm = self.vm(machine)
        return self.power(machine) is Power.RUNNING and (vm.has_pending_changes() or link.is_cut(vm))

    def read_firewall(self, machine: Machine) -> Readback:
        vm = self.vm(machine)
        faults = self.datacenter.faults()
        settings = drift.of_both(machine, self.node.tag, current := vm.config(current=True), vm.config())
        faults += settings.faults
        if bridge := machine.entrance.inner_bridge:
            faults += [*self.bridges.faults(bridge), *self.bridges.strangers(bridge)]
        if link.is_cut(vm) and vm.power() is Power.RUNNING:
            faults.append("its link is cut")
        return Readback(
            vm.firewall.text(),
            list(dict.fromkeys(faults)),
            outside=[*settings.outside, *vm.ha_faults()],
            sizes=settings.sizes,
            size=drift.size_of(current),
            unmodelled=_NFTABLES if self.datacenter.uses_nftables() else None,
        )

    def set_callers(self, machine: Machine, rules: Ruleset) -> None:
        self._own(machine).firewall.set_callers(rules)

    def why_unfiltered(self, machine: Machine) -> str | None:
        return next(iter(self.datacenter.outages()), None) or link.why_unfiltered(self._own(machine), machine)

    def cut_link(self, machine: Machine) -> bool:
        return link.cut(self._own(machine))

    def flows_outlive(self, old: str | None, new: str) -> bool:
        # Proxmox accepts what is established before it looks at any rule.
        return old is None or firewall.withdraws(old, new)

    def await_unlock(self, machine: Machine) -> None:
        self._own(machine).await_unlock()

    def start(self, machine: Machine) -> None:
        link.reconnect(vm := self._own(machine))
        vm.start()

    def stop(self, machine: Machine, *, graceful: bool) -> None:
        if vm := self.node.find(machine.id):
            vm.stop(graceful=graceful)

    def require_removable(self, machine: Machine) -> None:
        if vm := self.node.find(machine.id):
            removal.require_removable(vm)

    def report_deletions(self) -> None:
        deletions.report(self._stack, self.node)

    def thaw(self, machine: Machine) -> None:
        return  # The node's own task takes a snapshot, and goes on without us.

    def resume(self, machine: Machine) -> bool:
        return False  # The node's storage is its admin's to see to.

    def keep_head_start(self, machine: Machine) -> None:
        return  # The node would resume it unfiltered.

    def had_head_start(self, machine: Machine) -> bool:
        return False

    def drop_head_start(self, machine: Machine) -> None:
        return

    def snapshots(self, machine: Machine) -> list[str]:
        return list(self._own(machine).snapshots())

    def snapshot_times(self, machine: Machine) -> dict[str, datetime]:
        taken = self._own(machine).snapshots()
        return {name: datetime.fromtimestamp(entry.get("snaptime", 0), UTC) for name, entry in taken.items()}

    def snapshot(self, machine: Machine, name: str) -> bool:
        return snapshots.take(self._own(machine), name)

    def keep_warm(self, machine: Machine, stamp: str) -> None:
        raise InputError(f"guests.{machine.name}.warm: the node would resume it unfiltered", "remove it")

    def delete_snapshot(self, machine: Machine, name: str) -> None:
        snapshots.delete(self._own(machine), name)

    def snapshots_in_the_way(self, machine: Machine, name: str) -> list[str]:
        if self._stack.joined and (taken := self.snapshot_times(machine).get(name)):
            computers.require_way_in(self._stack, f"{machine.name}'s snapshot {name}", taken)
        return snapshots.in_the_way(self._own(machine), name)

    def revert(self, machine: Machine, name: str) -> None:
        snapshots.revert(self._own(machine), name)

    def refit(self, machine: Machine) -> None:
        snapshots.refit(self._own(machine), machine, self.node.tag)

    def agent_run(self, machine: Machine, program: str, stdin: str) -> object:
        return Agent(self._own(machine)).run(program, stdin)

    def agent_outcome(self, machine: Machine, pid: int) -> object:
        return Agent(self.vm(machine)).outcome(pid)

    def ssh_proxy(self, machine: Machine) -> list[str] | None:
        return self.way_in.jump.command(machine.address) if self.way_in.jump else None

    def own_source(self, machine: Machine) -> IPv4Address | None:
        return self.way_in.source(machine.entrance.address)

    def is_stranger(self, machine: Machine) -> bool:
        return self.way_in.is_stranger(machine.entrance.address)

    def ssh_obstacle(self, machine: Machine) -> Obstacle | None:
        return self.way_in.obstacle(machine.entrance.address)

    def client_prefix(self) -> list[str]:
        return []

    def console_hint(self, machine: Machine) -> str:
        return f"see the console of VM {machine.id} at {self._spec.endpoint}"

    @contextmanager
    def ground(self, stack: Stack, machine: Machine) -> Iterator[Ground]:
        with ExitStack() as resources:
            yield DeclaredGround(self._spec.endpoint, stack, machine, resources)

    def _require_destination(self) -> None:
        """For the plugin, which takes the token from the environment."""
        token = os.environ.get(TOKEN_VARIABLE) or self._stack.kept_token()
        destinations.require(self._stack, self._spec.endpoint, token)

    def _own(self, machine: Machine) -> Vm:
        if not (vm := self.node.find(machine.id)):
            raise FailedError(f"{machine.name} has not been made", "run `agentvm up`")
        return vm
