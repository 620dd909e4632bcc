"""Following the runs of several stacks at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from agentvm.errors import AgentvmError
from agentvm.operations import tend
from agentvm.operations.all_stacks import Stacks
from agentvm.work.runs import follow
from agentvm.work.runs.fan_in import fan_in
from agentvm.work.runs.record import Record

_Update = tuple[str, Record, str | None]


def follow_all(stacks: Stacks, runs: Mapping[str, Sequence[Record]]) -> Iterator[_Update]:
    """Yield what `follow.follow` does, after each run's stack. A stack that fails is skipped; its runs stay open."""

    def follow_stack(name: str, report: Callable[[_Update], None]) -> None:
        with tend.meanwhile(deployment := stacks.deployments[name]):
            for record, line in follow.follow(deployment, runs[name]):
                report((name, record, line))

    def skip(name: str, error: BaseException) -> None:
        if not isinstance(error, AgentvmError | OSError):
            raise error
        stacks.skip(name, error)

    return fan_in(runs, follow_stack, skip)
