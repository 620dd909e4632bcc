"""From what the user asked for to orders that lack nothing. All bad input is found here, before a guest is touched."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agentvm.errors import InputError
from agentvm.guest.deployment import Deployment
from agentvm.spec.jobs import JobRequest
from agentvm.work.runs import assign, sources
from agentvm.work.runs.record import Limits, Outcome, Record, Records
from agentvm.work.runs.sources import Source


@dataclass(frozen=True)
class PlannedJob:
    guest: str
    prompt: str
    source: Source
    limits: Limits
    model: str | None = None
    branch: str | None = None
    resumes: Record | None = None


def one(deployment: Deployment, wish: JobRequest) -> PlannedJob:
    """It goes to no guest by chance."""
    source = _source(deployment, wish, Path())
    if not (wish.guest or (source.declared and source.declared.guest)):
        wish = wish.model_copy(update={"guest": deployment.machine(None).name})
    return _dealt(deployment, [wish], [source])[0]


def many(
    deployment: Deployment, wishes: Sequence[JobRequest], shared: JobRequest, relative_to: Path
) -> list[PlannedJob]:
    """`shared` has the command line's options, for the jobs that leave them out."""
    whole = [shared.model_copy(update={key: value for key, value in wish if value is not None}) for wish in wishes]
    found = []
    for number, (wish, own) in enumerate(zip(whole, wishes, strict=True), 1):
        try:
            found.append(_source(deployment, wish, relative_to if own.repo else Path()))
        except InputError as error:
            raise InputError(f"job {number}: {error.cause}", error.fix) from None
    return _dealt(deployment, whole, found)


def resuming(deployment: Deployment, earlier: Record, wish: JobRequest) -> PlannedJob:
    """With the earlier run's limits and model, unless others are given."""
    if wish.repo or wish.branch or wish.guest not in (None, earlier.guest):
        raise InputError(
            "--resume: goes on in the run's own guest and checkout", "leave out GUEST, --repo and --branch"
        )
    same = [record for record in Records(deployment.files).all() if record.session == earlier.session]
    if going := [record.id for record in same if not record.outcome]:
        raise InputError(f"run {going[0]} has not ended", f"see `agentvm runs attach {going[0]}`")
    if earlier.outcome is Outcome.LOST:
        raise InputError(f"run {earlier.id} was lost, and its checkout with it", "start a new run")
    deployment.machine(earlier.guest)
    limits = Limits(
        seconds=wish.timeout or earlier.limits.seconds,
        turns=wish.max_turns or earlier.limits.turns,
        cost_usd=wish.max_cost or earlier.limits.cost_usd,
    )
    source = sources.resolve(deployment.files.project, deployment.stack, earlier.checkout.source, Path())
    return PlannedJob(earlier.guest, wish.prompt, source, limits, wish.model or earlier.model, resumes=same[-1])


def _source(deployment: Deployment, wish: JobRequest, relative_to: Path) -> Source:
    if not wish.repo:
        raise InputError("there is no repository", "give --repo a path, a URL, or a name under `agentvm:repos`")
    source = sources.resolve(deployment.files.project, deployment.stack, wish.repo, relative_to)
    if wish.branch and not source.url:
        raise InputError("a branch is for a URL: a path sends its HEAD", "check the branch out there")
    return source


def _dealt(deployment: Deployment, wishes: Sequence[JobRequest], found: Sequence[Source]) -> list[PlannedJob]:
    pairs, usual = list(zip(wishes, found, strict=True)), deployment.stack.runs
    wanted = [(wish.guest, source.declared.guest if source.declared else None) for wish, source in pairs]
    busy = Counter(record.guest for record in Records(deployment.files).open())
    orders = []
    for guest, (wish, source) in zip(assign.deal(deployment.stack, wanted, busy), pairs, strict=True):
        limits = Limits(
            seconds=wish.timeout or usual.timeout,
            turns=wish.max_turns or usual.max_turns,
            cost_usd=wish.max_cost or usual.max_cost,
        )
        orders.append(PlannedJob(guest, wish.prompt, source, limits, wish.model, wish.branch))
    return orders
