"""Remembers that the Pulumi program declares exactly the resources that the state lists, so no preview need find out.

That is known after an `up`, and stays true until the state's list changes, or something that the program reads does.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agentvm import data, files
from agentvm.engine.resources import Resource
from agentvm.guest import bake
from agentvm.guest.deployment import Deployment

_PROGRAM = "__main__.py"


def record(deployment: Deployment, inputs: str, resources: Sequence[Resource]) -> None:
    """Call this after a whole `up` has succeeded, with what `program_inputs` gave before it."""
    with suppress(OSError):  # The `up` has succeeded, and without this record a rebuild is only slower.
        files.write(_file(deployment), _digest(inputs, resources))


def holds(deployment: Deployment, resources: Sequence[Resource]) -> bool:
    own, file = deployment.files.project.root / _PROGRAM, _file(deployment)
    # An edited program may read anything.
    if not (own.is_file() and own.read_bytes() == (data.PROGRAM / _PROGRAM).read_bytes() and file.exists()):
        return False
    return file.read_bytes() == _digest(program_inputs(deployment), resources)


def program_inputs(deployment: Deployment) -> str:
    """Describe all that decides which resources agentvm's own program declares."""
    project, stack = deployment.files.project, deployment.stack
    recipe = bake.pinned_recipe(project, stack.template, deployment.host)
    code = [*Path(data.__file__).parent.rglob("*.py"), *data.PROGRAM.glob("components/**/*.py")]
    installed = max(path.stat().st_mtime_ns for path in code)
    return repr([stack, deployment.forges, recipe and recipe.digest, installed])


def _digest(inputs: str, resources: Sequence[Resource]) -> bytes:
    return hashlib.sha256(repr([inputs, sorted(each.urn for each in resources)]).encode()).hexdigest().encode()


def _file(deployment: Deployment) -> Path:
    return deployment.files.private("settled")
