"""`up --all-stacks`, which converges one stack after another."""

from collections.abc import Callable

from agentvm import progress
from agentvm.errors import AgentvmError
from agentvm.hosts.proxmox import collisions, neighbours
from agentvm.operations import all_stacks
from agentvm.operations.all_stacks import Stacks
from agentvm.operations.consent import Consent
from agentvm.project import Project, StackFiles


def up_all(project: Project, consent: Consent, converge: Callable[[StackFiles], None]) -> Stacks:
    """Call `converge` for each stack whose node is up, and return the stacks. One that fails stops no other.

    They take turns, because each may ask a question, and may write the project's pins or the datacenter's options.
    """
    stacks = Stacks.load(all_stacks.with_new_members(project, only_with_machines=True))
    loaded = [(each.files, each.stack) for each in stacks.deployments.values()]
    collisions.require_none(loaded, loaded)
    if new := [name for name, each in stacks.deployments.items() if not all_stacks.has_machines(each.files)]:
        consent.require_new_machines(new)
    stacks.skip_those_down(for_changes=True)
    with neighbours.read_once():
        for name, deployment in stacks.remaining.items():
            progress.say(f"\nStack {name}")
            try:
                converge(deployment.files)
            except (AgentvmError, OSError) as error:
                stacks.skip(name, error)
    return stacks
