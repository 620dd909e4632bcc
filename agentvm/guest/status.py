"""A guest as it is now."""

from ipaddress import IPv4Address
from typing import Literal

from pydantic import BaseModel

from agentvm import policy
from agentvm.guest import boot
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.spec import Machine


class GuestStatus(BaseModel):
    name: str
    id: int | None
    state: Power
    address: IPv4Address
    cores: int
    memory: str
    disk: str
    egress: str
    firewall: Literal["ok", "differs"] | None
    drift: list[str]
    exceptions: list[str]


def status_of(deployment: Deployment, machine: Machine) -> GuestStatus:
    state = deployment.host.power(machine)
    exists = state is not Power.ABSENT
    drift = boot.firewall_faults(deployment.host, machine, deployment.firewall(machine)) if exists else []
    return GuestStatus(
        **machine.model_dump(include={"name", "id", "address", "cores", "memory", "disk"}),
        state=state,
        egress=deployment.stack.guests[machine.name].egress,
        firewall=("differs" if drift else "ok") if exists else None,
        drift=drift,
        exceptions=policy.exceptions(deployment.stack, machine.name),
    )
