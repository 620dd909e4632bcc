"""Turns the user's job requests into complete plans. All bad input is rejected here, before a guest is touched."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from agentvm.agents import AGENTS
from agentvm.agents.agent import Task
from agentvm.errors import InputError
from agentvm.guest.configure import guest_view
from agentvm.guest.deployment import Deployment
from agentvm.spec import Guest, Stack
from agentvm.spec.consistency import require_installed
from agentvm.spec.jobs import JobRequest
from agentvm.work.runs import extra_files, sources
from agentvm.work.runs.record import Limits, Record, Records
from agentvm.work.runs.sources import Source


@dataclass(frozen=True)
class PlannedJob:
    guest: str
    prompt: str
    source: Source
    limits: Limits
    agent: str
    passed: list[str]  # The names of the variables of --env that it gets.
    model: str | None = None
    branch: str | None = None
    resumes: Record | None = None
    start: str | None = None  # For a resumed run, the user's own commit to go on from, as they named it.
    comparison: str | None = None  # The job's number in its command, if several agents are given it.
    run: str | None = None  # Its run's id, if that had to be written down beforehand.


def plan_one(deployment: Deployment, job: JobRequest, passed: Collection[str]) -> list[PlannedJob]:
    """Plan a job for each of its agents. If neither it nor its repository names a guest, it goes to the default one."""
    source = resolve_source(deployment, job, Path())
    if not (job.guest or (source.declared and source.declared.guest)):
        job = job.model_copy(update={"guest": deployment.machine_or_default(None).name})
        # A guest that the stack gives to a repository may hold its deploy key, so it gets no other one unasked.
        if len(deployment.stack.guests) > 1 and any(
            repo.guest == job.guest for repo in deployment.stack.repos.values()
        ):
            raise InputError(f"the stack gives the default guest, {job.guest}, to another repository", "name a guest")
        if deployment.stack.guests[str(job.guest)].reserved:
            raise InputError(f"{job.guest} is reserved for the jobs that name it", "name a guest")
    return plan_jobs(deployment, [job], [source], passed)


def plan_many(
    deployment: Deployment, jobs: Sequence[JobRequest], defaults: JobRequest, relative_to: Path, passed: Collection[str]
) -> list[PlannedJob]:
    """Plan a list of jobs and spread them over the guests. `defaults` holds the options from the command line."""
    merged = [with_defaults(job, defaults) for job in jobs]
    found = []
    for number, (job, original) in enumerate(zip(merged, jobs, strict=True), 1):
        try:
            found.append(resolve_source(deployment, job, relative_to if original.repo else Path()))
        except InputError as error:
            raise InputError(f"job {number}: {error.cause}", error.fix) from None
    return plan_jobs(deployment, merged, found, passed)


def with_defaults(job: JobRequest, defaults: JobRequest) -> JobRequest:
    return defaults.model_copy(update={key: value for key, value in job if value is not None})


def plan_resume(
    deployment: Deployment, earlier: Record, job: JobRequest, start: str | None, passed: Collection[str]
) -> PlannedJob:
    """Plan a job that continues an earlier run. By default it has that run's guest, limits and model."""
    if job.repo or job.branch:
        raise InputError("--resume: a run keeps its repository", "leave out --repo and --branch")
    if job.agent not in (None, (earlier.agent,)):
        raise InputError(f"--resume: only {earlier.agent} can go on with its conversation", "leave out --agent")
    same_session = Records(deployment.files).of_session(earlier.session)
    if unfinished := [record.id for record in same_session if not record.outcome]:
        raise InputError(f"run {unfinished[0]} has not ended", f"see `agentvm runs attach {unfinished[0]}`")
    latest, source = same_session[-1], source_of(deployment, earlier)
    guest = deployment.machine(_chosen_guest(deployment.stack, job, source) or latest.guest).name
    question = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{start}^{{commit}}")
    if start is not None and not source.repository.text(*question, missing_ok=True):
        raise InputError(f"--from: {start[:60]!r} is no commit of {source.path}", "name a branch, a commit or HEAD")
    limits = _job_limits(job, earlier.limits.seconds, earlier.limits.turns, earlier.limits.cost_usd)
    model = job.model or earlier.model
    planned = PlannedJob(guest, job.prompt, source, limits, earlier.agent, sorted(passed), model, None, latest, start)
    _require_possible(deployment, replace(planned, passed=planned.passed or latest.passed))
    return planned


def variables_for(agent: str, everyone: Collection[str], passed: Collection[str]) -> list[str]:
    """Return the variables of --env that an agent gets: all but the credentials of its command's other agents."""
    withheld = {name for each in everyone for name in AGENTS[each].credentials} - {*AGENTS[agent].credentials}
    return sorted({*passed} - withheld)


def source_of(deployment: Deployment, record: Record) -> Source:
    """Return a run's repository, with the settings that the stack file has for it now."""
    project, stack, checkout = deployment.files.project, deployment.stack, record.checkout
    found = sources.resolve(project, stack, checkout.source, Path())
    # Several entries may have the one repository.
    named = sources.resolve(project, stack, checkout.declared, Path()) if checkout.declared in stack.repos else found
    return named if named.is_same(found) else found


def resolve_source(deployment: Deployment, job: JobRequest, relative_to: Path) -> Source:
    project = deployment.files.project
    source = sources.resolve(project, deployment.stack, job.repo, relative_to) if job.repo else _current(deployment)
    if job.branch and not source.url:
        raise InputError("a branch can be chosen only for a URL", f"check the branch out in {source.path}")
    return source


def _current(deployment: Deployment) -> Source:
    """Return the repository that the user is in, unless they are probably there for another reason."""
    project, here = deployment.files.project, Path.cwd()
    fix = "give --repo a path, a URL, or a name under `agentvm:repos`"
    try:
        source = sources.resolve(project, deployment.stack, str(here), here)
    except InputError as error:
        raise InputError(f"there is no repository: {error.cause}", f"change to one, or {fix}") from None
    if source.declared:
        return source
    if here.is_relative_to(project.root) and project.root.is_relative_to(source.path):
        raise InputError("there is no repository but the one that holds the stack", f"{fix}; `--repo .` sends this one")
    if Path.home().resolve().is_relative_to(source.path):
        raise InputError("there is no repository but the one that holds your home directory", fix)
    return source


def plan_jobs(
    deployment: Deployment,
    jobs: Sequence[JobRequest],
    found: Sequence[Source],
    passed: Collection[str],
    load: Counter[str] | None = None,
) -> list[PlannedJob]:
    """Plan the jobs. A job that names no guest is given the least busy one now, since a queued job cannot be moved.

    `load` is the number of jobs that each guest has, by default from the records. These jobs are added to it.
    """
    stack = deployment.stack
    load = Counter(record.guest for record in Records(deployment.files).open()) if load is None else load
    chosen = [_chosen_guest(stack, job, source) for job, source in zip(jobs, found, strict=True)]
    load.update(guest for job, guest in zip(jobs, chosen, strict=True) if guest for _ in job.agent or [None])
    planned, everyone = [], {agent for job in jobs for agent in job.agent or [stack.default_agent]}
    for number, (job, source, guest) in enumerate(zip(jobs, found, chosen, strict=True), 1):
        extra_files.find(source, deployment.files.project)  # Called only for its errors.
        limits = _job_limits(job, stack.runs.timeout, stack.runs.max_turns, stack.runs.max_cost)
        agents = job.agent or (stack.default_agent,)
        if job.model and agents[1:]:
            raise InputError("a model is chosen for one agent, and this job has several", "leave the model out")
        for agent in agents:
            given, comparison = variables_for(agent, everyone, passed), str(number) if agents[1:] else None
            each = PlannedJob(
                "", job.prompt, source, limits, agent, given, job.model, job.branch, comparison=comparison
            )
            guests = [guest] if guest else sorted(_unassigned_guests(stack, agent), key=lambda name: load[name])
            planned.append(_in_first_possible(deployment, each, guests))
            load[planned[-1].guest] += not guest
    return planned


def possible_guests(stack: Stack, job: JobRequest, source: Source) -> list[str]:
    if guest := _chosen_guest(stack, job, source):
        return [guest]
    return sorted({guest for agent in job.agent or [stack.default_agent] for guest in _unassigned_guests(stack, agent)})


def _in_first_possible(deployment: Deployment, job: PlannedJob, guests: Sequence[str]) -> PlannedJob:
    """Give the job to the first of these guests in which its agent could do it."""
    errors = []
    for placed in (replace(job, guest=guest) for guest in guests):
        try:
            _require_possible(deployment, placed)
        except InputError as error:
            errors.append(error)
        else:
            return placed
    raise errors[0]


def _require_possible(deployment: Deployment, job: PlannedJob) -> None:
    stack, limits = deployment.stack, job.limits
    require_installed(stack.template, job.agent)
    task = Task(job.prompt, "", bool(job.resumes), job.model, limits.turns, limits.cost_usd, job.passed)
    AGENTS[job.agent].require_possible(guest_view(stack, deployment.machine(job.guest)), task)


def _job_limits(job: JobRequest, seconds: int, turns: int | None, cost: float | None) -> Limits:
    turns = turns if job.max_turns is None else job.max_turns
    cost = cost if job.max_cost is None else job.max_cost
    return Limits(seconds=job.timeout or seconds, turns=turns or None, cost_usd=cost or None)


def _chosen_guest(stack: Stack, job: JobRequest, source: Source) -> str | None:
    """Return the guest named by the job, or by its repository's entry in the stack file, or else None."""
    asked, declared = job.guest, source.declared.guest if source.declared else None
    if asked and asked not in stack.guests:
        raise InputError(f"there is no guest {asked[:40]!r}", f"name one of: {', '.join(stack.guests)}")
    if asked and declared and asked != declared:
        raise InputError(f"the stack gives that repository to {declared}, not {asked}", "leave the guest out")
    return asked or declared


def _unassigned_guests(stack: Stack, agent: str) -> list[str]:
    """List the guests that may take any job. One assigned to a repository may hold deploy keys, so it is left out."""
    reserved = {name for name, guest in stack.guests.items() if guest.reserved}
    if len(stack.guests) == 1 and not reserved:
        return list(stack.guests)
    owned = {repo.guest for repo in stack.repos.values()} | reserved
    can_reach_api = [name for name, guest in stack.guests.items() if _may_reach_a_model(guest, agent)]
    if not (free := [name for name in can_reach_api if name not in owned]):
        raise InputError("no guest is free for any repository", "name a guest, or add one to the stack")
    return free


def _may_reach_a_model(guest: Guest, agent: str) -> bool:
    if guest.model and AGENTS[agent].takes_own_model:
        return True
    has_only_its_own = guest.model and guest.egress == "allowlist" and not (guest.allow or guest.api_key)
    return guest.egress != "none" and not has_only_its_own
