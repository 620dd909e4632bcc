"""Making a stack's state usable again: after a run that was killed, or a new token or endpoint."""

import json
import os
from collections.abc import Callable
from typing import Any

from agentvm import progress
from agentvm.engine import binding, locks
from agentvm.engine.cli import TOKEN_VARIABLE, Engine
from agentvm.engine.resources import Resource
from agentvm.engine.state import SHARE_STATE
from agentvm.errors import FailedError
from agentvm.project.layout import StackFiles
from agentvm.spec import ProxmoxHostSpec

Entry = dict[str, Any]  # A resource as the state's JSON has it, to be edited in place.

_PROVIDER = "pulumi:providers:proxmoxve"


def recover(engine: Engine) -> list[Resource]:
    """Selects the stack too. Returns the resources that its state takes to exist, for `Installation.clear_leftovers`.

    On a computer that joined the stack, the engine refuses to begin a state of its own.
    """
    binding.require(engine.stack)  # First, so that the locks which are looked at are the right backend's.
    locks.refuse_beside_engine(engine)
    engine.select()
    checkpoint = engine.state()
    deployment = checkpoint.get("deployment") or {}
    # Every step can be repeated, and a refresh finds out how far the others got.
    interrupted = deployment.pop("pending_operations", None)
    resources: list[Entry] = deployment.get("resources") or []
    if was_interrupted := _forget_half_replaced(resources) or interrupted:
        progress.say("the last run was interrupted; what it had begun will be done again")
    if stop_purging(resources) or was_interrupted:
        engine.import_state(checkpoint)
    if _let_go_of_bridges(resources):
        engine.import_state(checkpoint)
    if any(resource["type"] == _PROVIDER for resource in resources):
        _follow_connection(engine)
    return [Resource(entry) for entry in resources]


def require_state(stack: StackFiles, machines_in_use: Callable[[], list[str]]) -> None:
    """Refuse a state that has lost its machines. The host is asked only if the state is empty."""
    if stack.used and not binding.require(stack).location(stack).holds(stack) and (found := machines_in_use()):
        raise emptied(stack, found)


def emptied(stack: StackFiles, machines: list[str]) -> FailedError:
    cause = f"nothing was changed, as another Pulumi state holds {', '.join(machines)}"
    return unknown_machines(stack, cause, "run `agentvm up`, which says how to remove them")


def unknown_machines(stack: StackFiles, cause: str, by_hand: str) -> FailedError:
    """For machines that have run, and that the state lacks. `by_hand` says how to be rid of them with no state."""
    if stack.joined:
        return FailedError(cause, SHARE_STATE)
    return FailedError(
        f"{cause}: the state has gone, was renamed, or is in another backend",
        f"run `{binding.command(stack)}`, which finds it or puts back agentvm's copy; or name its backend in "
        f"PULUMI_BACKEND_URL. If it is lost for good, save the work with `agentvm salvage`, and {by_hand}",
    )


def stop_purging(resources: list[Entry]) -> bool:
    """A purge edits the admin's backup jobs. A VM is deleted as its state says, whatever the program says by then."""
    flags = {"VmLegacy": "purgeOnDestroy", "Incarnation": "purges"}
    changed = False
    for resource in resources:
        if (flag := flags.get(resource["type"].rpartition(":")[2])) and resource.get("outputs", {}).get(flag, True):
            resource.setdefault("outputs", {})[flag], changed = False, True
    return changed


def _forget_half_replaced(resources: list[Entry]) -> bool:
    """They have been deleted already. Resuming a chain of them can corrupt the state; making them anew cannot."""
    return _forget(resources, {resource["urn"] for resource in resources if resource.get("pendingReplacement")})


def _let_go_of_bridges(resources: list[Entry]) -> bool:
    """An earlier release's state would have `down` delete the bridge, and `rebuild` stop at the steps around it."""
    held = [each for each in resources if "agentvm:index:VlanBridge$" in each["urn"] and not each.get("external")]
    return _forget(resources, {each["urn"] for each in held if each["type"].endswith((":Bridge", ":BridgeGuard"))})


def _forget(resources: list[Entry], gone: set[str]) -> bool:
    resources[:] = [resource for resource in resources if resource["urn"] not in gone]
    for resource in resources:
        for urns in (resource.get("dependencies"), *resource.get("propertyDependencies", {}).values()):
            if urns:
                urns[:] = [urn for urn in urns if urn not in gone]
        if resource.get("deletedWith") in gone:
            del resource["deletedWith"]
    return bool(gone)


def _follow_connection(engine: Engine) -> None:
    """A refresh comes before the program, and so would call the old endpoint with the old token for ever."""
    host = engine.stack.load().host
    if not isinstance(host, ProxmoxHostSpec):
        return
    checkpoint = engine.state(show_secrets=True)
    before = json.dumps(checkpoint)
    token = engine.stored_token()
    for resource in checkpoint["deployment"]["resources"]:
        for values in (resource.get("inputs", {}), resource.get("outputs", {})):
            if resource["type"] == _PROVIDER:
                values["endpoint"] = host.endpoint
                _renew(values, "apiToken", None if os.environ.get(TOKEN_VARIABLE) else token)
            elif "endpoint" in values.get("on", {}):
                values["on"]["endpoint"] = host.endpoint
                _renew(values, "token", token)
    if json.dumps(checkpoint) != before:
        engine.import_state(checkpoint)


def _renew(values: dict[str, Any], key: str, secret: str | None) -> None:
    """Pulumi encrypts `plaintext` again as it imports."""
    if not isinstance(values.get(key), dict):
        return
    if secret is None:
        del values[key]
    else:
        values[key]["plaintext"] = json.dumps(secret)
