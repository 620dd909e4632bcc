"""The gateway's own step."""

from pydantic import Field

from agentvm.errors import UnreachableError
from agentvm.guest import boot, gateway_sync
from agentvm.guest.configure import gateway_payload
from agentvm.guest.gateway import Gateway
from agentvm.guest.payload import Payload
from agentvm.guest.ssh.connection import ADMIN, Ssh
from agentvm.policy.relays import Relays
from agentvm.steps.common import Delivery
from agentvm.steps.step import Drift, Outputs


class ConfigureGateway(Delivery):
    """A change takes effect at once, restarts nothing, and ends the connections that it no longer allows."""

    kind = "ConfigureGateway"

    relays: Relays
    api_key: str | None = Field(None, repr=False)

    def content(self) -> Payload:
        return gateway_payload(self.files, self.machine, self.relays, self.api_key)

    def apply(self, before: Outputs | None) -> Outputs:
        outputs = super().apply(before)
        gateway_sync.settle(self.files)
        return outputs

    def inspect(self, outputs: Outputs) -> Drift | None:
        try:
            faults = Gateway(Ssh(self.files, self.host, self.machine, ADMIN)).report().faults(self.relays)
        except UnreachableError as error:
            faults = [error.cause]
        return Drift(boot.summary(faults)) if faults else None
