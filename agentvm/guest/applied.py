"""What the last `up` gave each machine, by Pulumi's state, and so which edits of the stack file still wait."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from agentvm import progress
from agentvm.engine import binding
from agentvm.engine.resources import steps_of_kind
from agentvm.errors import AgentvmError
from agentvm.guest.configure import Settings
from agentvm.project import StackFiles
from agentvm.spec import Machine


class Applied(BaseModel):
    machine: Machine
    settings: Settings | None = None  # The gateway has none.


def by_machine(stack: StackFiles) -> dict[str, Applied]:
    """Empty on a computer that lacks the state."""
    try:
        state = (bound := stack.used and binding.existing(stack)) and bound.location(stack).read()
        steps = steps_of_kind(state.resources if state else (), "Configure", "ConfigureGateway")
        return {each.machine.name: each for each in (Applied.model_validate(step.inputs) for step in steps)}
    except (AgentvmError, ValidationError) as error:
        cause = error.cause if isinstance(error, AgentvmError) else "Pulumi's state is from a newer agentvm"
        progress.say(f"warning: edits that wait for `up` may not be shown: {cause}")
        return {}


def waiting(applied: Applied, machine: Machine, settings: Settings | None) -> list[str]:
    """All but a change of size, which the host knows better."""
    keys = {"id", "address", "slots", "mounts", "warm"}
    found = differences(*(each.model_dump(mode="json", include=keys) for each in (applied.machine, machine)))
    if applied.settings and settings:
        found += differences(applied.settings.model_dump(mode="json"), settings.model_dump(mode="json"))
    return found + ["`up` replaces it, and its disk is lost"] * (applied.machine.identity != machine.identity)


def differences(actual: Mapping[str, Any], declared: Mapping[str, Any]) -> list[str]:
    return [_difference(key, value, declared[key]) for key, value in actual.items() if value != declared[key]]


def _difference(key: str, actual: object, declared: object) -> str:
    if isinstance(actual, list) or isinstance(declared, list):
        return f"`{key}` has changed in the stack"
    return f"{key} is {_shown(actual)}, and {_shown(declared)} in the stack"


def _shown(value: object) -> str:
    return "not set" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
