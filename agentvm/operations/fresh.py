"""`run --fresh`: back to `base`, with the guest's own sign-in and deploy keys."""

from collections.abc import Sequence

from agentvm.guest.deployment import Deployment
from agentvm.hosts import BASE_SNAPSHOT
from agentvm.operations import discard
from agentvm.operations import snapshots as undo
from agentvm.spec import Machine
from agentvm.work.deploy_keys import carry_over
from agentvm.work.runs import follow


def refresh(
    deployment: Deployment,
    machines: Sequence[Machine],
    confirm_deletion: undo.ConfirmDeletion,
    *,
    force: bool,
) -> None:
    """Every question comes before the first rollback."""
    guests = [machine.name for machine in machines]
    newer = [undo.review(deployment, machine, BASE_SNAPSHOT) for machine in machines]
    follow.collect(deployment, guests, notify=False)
    if not force:
        discard.review_rollback(deployment, BASE_SNAPSHOT, dict(zip(machines, newer, strict=True)))
    for snapshots in filter(None, newer):
        confirm_deletion(snapshots)
    for machine in machines:
        with carry_over.kept(deployment, machine):
            undo.roll_back(deployment, machine, BASE_SNAPSHOT, confirm_deletion=lambda _: None)
