"""Does for the queued runs all that only the workstation can do."""

from agentvm.guest.deployment import Deployment
from agentvm.work.runs import follow
from agentvm.work.runs.follow import CollectionResult


def tend(deployment: Deployment) -> CollectionResult:
    """Make one round of the guests that have runs, and notify. A guest that does not answer blocks no other."""
    return follow.collect(deployment)
