"""The rows that time Pulumi's engine on our program."""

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
    """Both stacks are isolated, on the local host, and not made yet: each resource is planned, and none refreshed."""
    with tempfile.TemporaryDirectory(prefix="agentvm-bench-") as scratch:
        many, few = (_pulumi(new_stack(Path(scratch, f"guests{n}"), n), "preview") for n in (30, 3))
        yield Row("scale_30_vs_3", _warmed(many), _warmed(few), runs=5)


@contextmanager
def noop_row(deployment: Deployment) -> Iterator[Row]:
    """For a stack that is up. The empty program has the same Python, packages and kind of backend."""
    with tempfile.TemporaryDirectory(prefix="agentvm-bench-") as scratch:
        empty = new_stack(Path(scratch, "empty"), 0)
        root = empty.files.project.root
        files.write(root / "__main__.py", "import pulumi\n")
        _pulumi(empty, "up", "--yes")()
        ours, theirs = (_pulumi(each, "up", "--yes", "--expect-no-changes") for each in (deployment, empty))
        yield Row("noop_vs_empty", _warmed(ours), _warmed(theirs), runs=5)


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


def _pulumi(deployment: Deployment, *arguments: str) -> Callable[[], object]:
    """Plain `pulumi`, as after `eval "$(agentvm env)"`."""
    command = [str(find_pulumi()), "--non-interactive", *arguments, "--stack", deployment.files.name]
    env, root = deployment.engine().environment(), deployment.files.project.root
    return lambda: process.run(command, env=env, cwd=root, log=deployment.files.new_log("bench"))


def _warmed(action: Callable[[], object]) -> Trial:
    """The first run makes keys, and fills the caches of Python and the kernel."""
    action()
    return lambda: seconds(action)
