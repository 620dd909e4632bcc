"""One stack with its host: what the program, the commands and the checks all start from."""

from functools import cached_property

from agentvm import hosts, policy
from agentvm.errors import InputError
from agentvm.guest.ssh import Ssh
from agentvm.policy import fw
from agentvm.project import Project, StackFiles, forges
from agentvm.project.engine import Engine
from agentvm.spec import Machine, Stack, guest_machine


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
        """The guest that is named, or the only one."""
        machines = self.machines(guest)
        if not machines:
            raise InputError("the stack has no guests", "add one under `agentvm:guests`")
        if len(machines) > 1:
            raise InputError("the stack has several guests", f"name one of: {', '.join(self.stack.guests)}")
        return machines[0]

    def machines(self, guest: str | None = None) -> list[Machine]:
        """The guest that is named, or all."""
        if guest and guest not in self.stack.guests:
            raise InputError(f"there is no guest {guest!r}", f"name one of: {', '.join(self.stack.guests)}")
        return [guest_machine(self.stack, name) for name in ([guest] if guest else self.stack.guests)]

    @cached_property
    def situated(self) -> Stack:
        """The stack, with the addresses that the host knows to be the owner's counted as local."""
        network = self.stack.network
        network = network.model_copy(update={"local": (*network.local, *self.host.site_ranges())})
        return self.stack.model_copy(update={"network": network})

    @cached_property
    def forges(self) -> policy.Ranges:
        return forges.load(self.files.project)

    def rules(self, machine: Machine) -> policy.Ruleset:
        return policy.guest_rules(self.situated, machine.name, self.forges)

    def firewall(self, machine: Machine) -> str:
        return fw.render(self.rules(machine))

    def engine(self) -> Engine:
        return Engine(self.files, self.host.engine_variables())

    def ssh(self, machine: Machine, user: str) -> Ssh:
        return Ssh(self.files, self.host, machine, user)
