"""A stack together with its host. The Pulumi program, the commands and the checks all start from a Deployment."""

from functools import cached_property

from agentvm import hosts, policy
from agentvm.engine.cli import Engine
from agentvm.errors import InputError
from agentvm.guest import boot
from agentvm.guest.gateway import Gateway, GatewayReport
from agentvm.guest.ssh.connection import ADMIN, Ssh
from agentvm.policy import fw, rendering
from agentvm.policy.relays import Relays, plan_relays
from agentvm.project import Project, StackFiles, forges
from agentvm.spec import Machine, Stack, gateway_machine, guest_machine
from agentvm.spec.consistency import refuse_holes


class Deployment:
    def __init__(self, files: StackFiles, stack: Stack, token: str | None = None) -> None:
        self.files = files
        self.stack = stack
        self.host = hosts.connect(files, stack.host, token)

    @classmethod
    def open(cls, stack_name: str | None = None) -> "Deployment":
        files = Project.find().stack(stack_name)
        return cls(files, files.load())

    def machine(self, guest: str | None) -> Machine:
        """Return the named guest, or the stack's only guest if no name is given."""
        machines = self.machines(guest)
        if not machines:
            raise InputError("the stack has no guests", "add one under `agentvm:guests`")
        if len(machines) > 1:
            raise InputError("the stack has several guests", f"name one of: {', '.join(self.stack.guests)}")
        return machines[0]

    def machine_or_default(self, guest: str | None) -> Machine:
        """Return the named guest, or else the default one. Only commands that lose and grant nothing may use this."""
        default = next((name for name, declared in self.stack.guests.items() if declared.default), None)
        if not (guest or default) and len(self.stack.guests) > 1:
            names = ", ".join(self.stack.guests)
            raise InputError("the stack has several guests", f"name one of: {names}; or give one `default: true`")
        return self.machine(guest or default)

    def machines(self, guest: str | None = None) -> list[Machine]:
        """Return a list of the named guest, or of all guests if no name is given."""
        if guest and guest not in self.stack.guests:
            raise InputError(f"there is no guest {guest!r}", f"name one of: {', '.join(self.stack.guests)}")
        return [guest_machine(self.stack, name) for name in ([guest] if guest else self.stack.guests)]

    @cached_property
    def gateway(self) -> Machine | None:
        return gateway_machine(self.stack)

    def require_gateway(self) -> Machine:
        if not self.gateway:
            raise InputError(f"`{self.stack.network.topology}` has no gateway", "write `topology: isolated`")
        return self.gateway

    def gateway_client(self) -> Gateway:
        return Gateway(self.ssh(self.require_gateway(), ADMIN))

    def gateway_report(self) -> GatewayReport | None:
        """Return the gateway's report, or None if no gateway is running."""
        is_running = self.gateway and self.vm(self.gateway).power() is hosts.Power.RUNNING
        return self.gateway_client().report() if is_running else None

    @cached_property
    def relays(self) -> Relays:
        return plan_relays(self.with_host_ranges, self.forges)

    @cached_property
    def with_host_ranges(self) -> Stack:
        """Return the stack with the address ranges of the host's own networks added to `network.local`.

        Raise if a guest's `holes` (the private addresses that it may reach) include the hypervisor's own address.
        """
        for name, guest in self.stack.guests.items():
            refuse_holes(name, guest, self.host.own_addresses() if guest.holes else ())
        network = self.stack.network
        network = network.model_copy(update={"local": (*network.local, *self.host.site_ranges())})
        return self.stack.model_copy(update={"network": network})

    @cached_property
    def forges(self) -> policy.Ranges:
        return forges.load(self.files.project)

    def vm(self, machine: Machine) -> hosts.Vm:
        return self.host.vm(machine)

    def rules(self, machine: Machine) -> policy.Ruleset:
        return rendering.rules_of(self.with_host_ranges, machine.name, self.forges)

    def firewall(self, machine: Machine) -> str:
        """Return the machine's declared firewall as .fw text."""
        return fw.render(self.rules(machine))

    def faults(self, machine: Machine) -> list[str]:
        """List how the firewalls of a machine and of its gateway differ from the declared ones."""
        faults = boot.firewall_faults(self.vm(machine).read_firewall(), self.firewall(machine))
        if machine.gateway and self.vm(machine.gateway).power() is not hosts.Power.ABSENT:
            faults += [f"gateway: {fault}" for fault in self.faults(machine.gateway) if fault not in faults]
        return faults

    def prove(self) -> None:
        """Raise if the stack's firewall or gateway rules would allow traffic that agentvm promises to block."""
        from agentvm.policy import proof

        proof.require_proof(self.with_host_ranges, rendering.render(self.with_host_ranges, self.forges))

    def breaches(self, machine: Machine) -> list[str]:
        """List the forbidden traffic that the host's actual rules for a machine and its gateway would let through."""
        from agentvm.policy import proof

        return [
            str(breach)
            for each in filter(None, [machine, machine.gateway])
            for breach in proof.firewall_breaches(self.with_host_ranges, each, self.vm(each).read_firewall().text)
        ]

    def engine(self) -> Engine:
        return Engine(self.files, self.host.engine_variables())

    def connect(self, machine: Machine, user: str) -> Ssh:
        ssh = self.ssh(machine, user)
        ssh.open()
        return ssh

    def ssh(self, machine: Machine, user: str) -> Ssh:
        return Ssh(self.files, self.host, machine, user)
