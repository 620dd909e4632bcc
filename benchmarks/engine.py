"""The benchmarks that time Pulumi as it runs agentvm's program.

A no-op `up` runs the program and the refresh twice. Each time, Pulumi starts our steps' provider twice as a new Python,
which an empty program does not need.
"""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from agentvm import files, process
from agentvm.engine.binary import find_pulumi
from agentvm.guest.deployment import Deployment
from agentvm.project import edit, scaffold
from agentvm.spec.slots import MAX_SLOTS
from benchmarks.measuring import Row, Trial, seconds

CHECKOUT = Path(__file__).parent.parent


def rows(wanted: list[str]) -> Iterator[Row]:
    """Yield the benchmark that compares `pulumi preview` on new local stacks of 30 guests and of 3."""
    with tempfile.TemporaryDirectory(prefix="agentvm-bench-") as scratch:
        many, few = (_pulumi_command(new_stack(Path(scratch, f"guests{n}"), n), "preview") for n in (30, 3))
        yield Row("scale_30_vs_3", _after_warm_up(many), _after_warm_up(few), runs=5)


@contextmanager
def noop_row(deployment: Deployment) -> Iterator[Row]:
    """Yield the benchmark that compares a `pulumi up` that changes nothing with the same for an empty program."""
    with tempfile.TemporaryDirectory(prefix="agentvm-bench-") as scratch:
        empty = new_stack(Path(scratch, "empty"), 0)
        root = empty.files.project.root
        files.write(root / "__main__.py", "import pulumi\n")
        _pulumi_command(empty, "up", "--yes")()
        ours, theirs = (_pulumi_command(each, "up", "--yes", "--expect-no-changes") for each in (deployment, empty))
        yield Row("noop_vs_empty", _after_warm_up(ours), _after_warm_up(theirs), runs=5)


def new_stack(root: Path, guests: int) -> Deployment:
    stack = scaffold.new_stack(root, "local")
    scaffold.create(stack, scaffold.LOCAL_STACK)
    files.write(root / "pins.json", (CHECKOUT / "pins.json").read_bytes())
    edit.set_key(stack, ("host", "uplink"), False)
    edit.set_key(stack, ("network", "slots"), min(max(guests, 8), MAX_SLOTS))
    edit.set_key(stack, ("guests",), {f"guest{n}": {"cores": 1} for n in range(guests)})
    os.environ.pop("PULUMI_BACKEND_URL", None)
    deployment = Deployment(stack, stack.load())
    deployment.engine().select()
    return deployment


def _pulumi_command(deployment: Deployment, *arguments: str) -> Callable[[], object]:
    """Return a function that runs plain `pulumi`, with the environment that `agentvm env` gives."""
    command = [str(find_pulumi()), "--non-interactive", *arguments, "--stack", deployment.files.name]
    env, root = deployment.engine().environment(), deployment.files.project.root
    return lambda: process.run(command, env=env, cwd=root, log=deployment.files.new_log("bench"))


def _after_warm_up(action: Callable[[], object]) -> Trial:
    """Run the action once, which makes keys and fills caches, and return a trial that times it."""
    action()
    return lambda: seconds(action)
