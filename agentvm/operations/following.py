"""Following the runs of several stacks at once."""

import queue
import threading
from collections.abc import Iterator, Mapping, Sequence

from agentvm.errors import AgentvmError
from agentvm.operations import tend
from agentvm.operations.all_stacks import Stacks
from agentvm.work.runs import follow
from agentvm.work.runs.record import Record

_Update = tuple[Record, str | None]


def follow_all(stacks: Stacks, runs: Mapping[str, Sequence[Record]]) -> Iterator[tuple[str, Record, str | None]]:
    """Yield what `follow.follow` does, after each run's stack. A stack that fails is skipped; its runs stay open."""
    updates: queue.Queue[tuple[str, _Update | BaseException | None]] = queue.Queue(100)

    def follow_stack(name: str) -> None:
        try:
            with tend.meanwhile(deployment := stacks.deployments[name]):
                for update in follow.follow(deployment, runs[name]):
                    updates.put((name, update))
        except BaseException as error:
            updates.put((name, error))
        else:
            updates.put((name, None))

    for name in runs:
        threading.Thread(target=follow_stack, args=[name], daemon=True).start()
    going = set(runs)
    while going:
        name, item = updates.get()
        if isinstance(item, tuple):
            yield name, *item
            continue
        going.remove(name)
        if isinstance(item, AgentvmError | OSError):
            stacks.skip(name, item)
        elif item:
            raise item
