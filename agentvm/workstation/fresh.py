"""`run --fresh`: back to `base`, with the guest's own sign-in and deploy keys."""

from collections.abc import Sequence

from agentvm.guest import keepsake
from agentvm.guest.deployment import Deployment
from agentvm.hosts import BASE_SNAPSHOT
from agentvm.spec import Machine
from agentvm.workstation import losing, undo, watching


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
    watching.collect(deployment, guests, notify=False)
    if not force:
        losing.review_rollback(deployment, BASE_SNAPSHOT, dict(zip(machines, newer, strict=True)))
    for snapshots in filter(None, newer):
        confirm_deletion(snapshots)
    for machine in machines:
        with keepsake.kept(deployment, machine):
            undo.roll_back(deployment, machine, BASE_SNAPSHOT, confirm_deletion=lambda _: None)
