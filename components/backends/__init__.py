"""Each host's own resources. The components say what is made and in which order; a backend says of what."""

import pulumi

from agentvm.guest.deployment import Deployment
from agentvm.spec import LocalHostSpec

from ..step import Steps
from .protocol import Backend, Template, Vm

__all__ = ["Backend", "Template", "Vm", "choose_backend"]


def choose_backend(deployment: Deployment, step: Steps, token: pulumi.Output[str] | None) -> Backend:
    """Imports only the one that is chosen: the Proxmox SDK is slow to load."""
    if isinstance(deployment.stack.host, LocalHostSpec):
        from .local import LocalBackend

        return LocalBackend(step)
    from .proxmox import ProxmoxBackend

    return ProxmoxBackend(deployment, step, token)
