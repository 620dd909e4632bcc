"""Planning, queuing and stopping runs. No job is queued until all guests pass their checks and have the code."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from agentvm import progress
from agentvm.errors import AgentvmError, InputError
from agentvm.guest import supplies
from agentvm.guest.deployment import Deployment
from agentvm.hosts import BASE_SNAPSHOT, Power
from agentvm.operations import feeding, lock, power, snapshots, tend
from agentvm.operations.consent import Consent
from agentvm.operations.delivery import Delivery
from agentvm.spec import Machine
from agentvm.spec.document import MAX_FILE_BYTES
from agentvm.spec.jobs import JobRequest, read_jobs, read_options
from agentvm.work.runs import follow, masking, prompts, request, sources
from agentvm.work.runs.attempts import Attempts
from agentvm.work.runs.boundary import require_boundary
from agentvm.work.runs.record import Record, Records
from agentvm.work.runs.request import PlannedJob
from agentvm.work.runs.starting import Starts


@dataclass(frozen=True)
class RunOptions:
    """The options that apply to every job of one `run` command."""

    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    dirty: bool = False
    send: Sequence[str] = ()  # These uncommitted files are sent even though they look like credentials.
    in_guest: bool = False
    fresh: bool = False  # Whether to first roll the guests back to their clean `base` snapshot.
    keeps_variables: bool = False  # Whether each resumed run gets only the `variables` that it had before.
    pull_request: bool = False
    batch: str | None = None  # Set if the jobs are part of a queue that is dealt over several stacks.
    fetched: dict[tuple[str, str | None], str] = field(default_factory=dict)  # See `fetch_sources`.


def plan_jobs(
    deployment: Deployment,
    keys: dict[str, str | None],
    jobs_file: Path | None,
    resume: Sequence[str] = (),
    start: str | None = None,
    passed: Collection[str] = (),
) -> list[PlannedJob]:
    """Return the jobs to queue. `keys` holds the command line's job settings, which are defaults for a jobs file.

    `passed` names the variables of --env.
    """
    requested = _read_keys(keys, jobs_file, is_resumed=bool(resume))
    if resume:
        records = Records(deployment.files)
        earlier = {record.session: record for record in map(records.find, resume)}.values()
        follow.collect(deployment, [record.guest for record in earlier])
        agents = {record.agent for record in earlier}
        given = {agent: request.variables_for(agent, agents, passed) for agent in agents}
        return [request.plan_resume(deployment, record, requested, start, given[record.agent]) for record in earlier]
    if not jobs_file:
        return request.plan_one(deployment, requested, passed)
    return request.plan_many(deployment, _read_file(jobs_file), requested, jobs_file.parent, passed)


def read_requests(keys: dict[str, str | None], jobs_file: Path | None) -> list[tuple[JobRequest, Path]]:
    """Return the jobs that a command asks for, each with the directory that its repository's path is relative to."""
    requested = _read_keys(keys, jobs_file, is_resumed=False)
    if not jobs_file:
        return [(requested, Path())]
    return [
        (request.with_defaults(job, requested), jobs_file.parent if job.repo else Path())
        for job in _read_file(jobs_file)
    ]


def _read_keys(keys: dict[str, str | None], jobs_file: Path | None, *, is_resumed: bool) -> JobRequest:
    if jobs_file and keys["prompt"]:
        raise InputError(
            f"--each: takes its prompts from the file, and {keys['prompt']!r:.40} is no guest", "remove that argument"
        )
    if jobs_file or is_resumed:  # --each and --resume need no prompt on the command line.
        keys = keys | {"prompt": keys["prompt"] or prompts.CARRY_ON}
    return read_options(keys)


def _read_file(jobs_file: Path) -> list[JobRequest]:
    try:
        with jobs_file.open("rb") as file:
            return read_jobs(file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise InputError(f"{jobs_file}: {error.strerror}", "name a file of jobs") from None
    except InputError as error:
        raise InputError(f"{jobs_file.name}: {error.cause}", error.fix) from None


def queue(deployment: Deployment, jobs: Sequence[PlannedJob], options: RunOptions, consent: Consent) -> list[Record]:
    """Queue the jobs and return their records. Skip any job that an interrupted, identical command already queued."""
    with lock.exclusive(deployment, wait=True):
        attempts = Attempts(deployment, jobs)
        jobs = jobs if options.in_guest else fetch_sources(jobs, options.fetched)
        machines = [deployment.machine(guest) for guest in dict.fromkeys(job.guest for job in jobs)]
        if any(deployment.vm(each).power() is not Power.RUNNING for m in machines for each in (m, m.first_hop)):
            power.bring_up(deployment, machines)
        records = attempts.recover()
        for record in records.values():
            progress.say(f"Run {record.id} was queued in {record.guest} when this command was last given.")
        rest = {number: job for number, job in enumerate(jobs) if number not in records}
        batch = _Batch(deployment, rest, options, next((each.batch for each in records.values()), options.batch))
        batch.check_guests(consent, {record.guest for record in records.values()})
        try:
            records |= batch.queue(attempts, consent)
        except (AgentvmError, OSError, KeyboardInterrupt):
            description = _describe_partial_queue(attempts, len(jobs))
            if not options.batch:  # Otherwise the dealer reports on the whole queue.
                progress.say(description)
            raise
        attempts.finish()
        batch.clean_up()
    return [Records(deployment.files).load(records[number].id) for number in sorted(records)]


def stop(deployment: Deployment, ids: Sequence[str], *, everything: bool) -> list[Record]:
    """End the runs in `ids` and return their records. With no ids, end the only active run, or all if `everything`."""
    records = Records(deployment.files)
    chosen = sorted([records.find(run) for run in ids] or records.open(), key=lambda record: record.submitted)
    if not ids and not everything and len(chosen) > 1:
        raise InputError("several runs have not ended", f"add --all, or name some of {', '.join(r.id for r in chosen)}")
    follow.stop(deployment, [record for record in chosen if not record.outcome])
    with tend.meanwhile(deployment):
        return [record for record, line in follow.follow(deployment, chosen) if line is None]


class _Batch:
    """The jobs of one `run` command that no earlier, interrupted one has queued. The keys are their positions."""

    def __init__(
        self, deployment: Deployment, jobs: Mapping[int, PlannedJob], options: RunOptions, name: str | None
    ) -> None:
        self._deployment, self._jobs, self._options = deployment, jobs, options
        self._id, self._records = name or secrets.token_hex(4), Records(deployment.files)
        self._starts = Starts(deployment, dirty=options.dirty, send=options.send, in_guest=options.in_guest)
        machines = [deployment.machine(guest) for guest in dict.fromkeys(job.guest for job in jobs.values())]
        self._boundaries = {machine.name: require_boundary(deployment, machine) for machine in machines}
        self._clean = [machine for machine in machines if feeding.is_clean(deployment, machine.name)]
        self._shared = [machine for machine in machines if machine not in self._clean]
        self._deliveries: dict[str, Delivery] = {}

    def check_guests(self, consent: Consent, begun: set[str]) -> None:
        """With --fresh, roll back the guests that are not in `begun`. Then check each, except those that are clean."""
        if self._options.fresh and (stale := [machine for machine in self._shared if machine.name not in begun]):
            snapshots.reset_to_base(self._deployment, stale, consent)
        for machine in self._shared:
            agents = [(job.agent, self._passed(job)) for job in self._jobs.values() if job.guest == machine.name]
            self._deliveries[machine.name] = Delivery(self._deployment, machine, self._options.variables, agents)

    def queue(self, attempts: Attempts, consent: Consent) -> dict[int, Record]:
        made: dict[int, Record] = {}
        for machine in self._shared:
            snapshot = snapshots.take_automatic(self._deployment, machine)
            progress.say(f"Took the snapshot {snapshot} of {machine.name}.")
            made |= self._make_records(machine, snapshot, attempts)
        for machine in self._clean:
            made |= self._make_records(machine, BASE_SNAPSHOT, attempts)
        for machine in self._clean:
            self._hold(machine, [record for record in made.values() if record.guest == machine.name], consent)
        for delivery in self._deliveries.values():
            delivery.submit()
        return made

    def clean_up(self) -> None:
        for delivery in self._deliveries.values():
            delivery.clean_up()

    def _passed(self, job: PlannedJob) -> list[str]:
        return job.resumes.passed if job.resumes and self._options.keeps_variables else job.passed

    def _make_records(self, machine: Machine, snapshot: str, attempts: Attempts) -> dict[int, Record]:
        options, delivery, made = self._options, self._deliveries.get(machine.name), {}
        hidden = supplies.guest_secrets(self._deployment, machine.name)
        for number, job in ((number, job) for number, job in self._jobs.items() if job.guest == machine.name):
            run, boundary = attempts.begin(number, job), self._boundaries[machine.name]
            made[number] = record = self._starts.record(job, run, boundary, delivery.workspace if delivery else None)
            record.snapshot, record.batch, record.is_held = snapshot, self._id, not delivery
            record.wants_pull_request = options.pull_request
            record.comparison = job.comparison and f"{self._id}-{job.comparison}"
            record.passed = self._passed(job)
            passed = {name: options.variables[name] for name in record.passed}
            if (earlier := job.resumes) and not earlier.agent_acted:
                unsent = masking.unmasked(earlier.prompt, earlier.passed, passed, hidden)
                record.prompt = prompts.prompt_after(unsent, record.prompt)
            record.prompt = masking.masked(record.prompt, passed, hidden)
            if delivery:
                delivery.add(record, job.source)
            for note in record.notes:
                progress.say(note)
        return made

    def _hold(self, machine: Machine, held: Sequence[Record], consent: Consent) -> None:
        """Keep a clean guest's runs here, and send it one if it is free. If that fails, none of them is kept."""
        try:
            for record in held:
                self._records.save(record)
            follow.collect(self._deployment, [machine.name], notify=False)
            feeding.feed(self._deployment, machine, consent)
        except (AgentvmError, OSError, KeyboardInterrupt):
            with suppress(AgentvmError):
                feeding.note_arrivals(self._deployment, machine)
            for record in held:
                if self._records.has(record.id) and self._records.load(record.id).is_held:
                    self._records.delete(record.id)
            raise


def _describe_partial_queue(attempts: Attempts, count: int) -> str:
    """After a failure, clean up the jobs that were not queued, and return a message that lists those that were."""
    try:
        queued = [record.id for record in attempts.recover().values()]
    except (AgentvmError, OSError):
        return "It is not known which jobs were queued. The same command finds out, and queues only the others."
    if not queued:
        return "Nothing was queued."
    return f"{len(queued)} of {count} jobs were queued: {', '.join(queued)}. The same command queues only the others."


def fetch_sources(jobs: Sequence[PlannedJob], branches: dict[tuple[str, str | None], str]) -> list[PlannedJob]:
    """Fetch each repository URL to this computer once, and return the jobs with their branch names filled in.

    `branches` remembers what has been fetched: the branch's name, by URL and requested branch.
    """
    for job in jobs:
        if job.source.url and not job.resumes and (key := (job.source.text, job.branch)) not in branches:
            branches[key] = sources.fetch(job.source, job.branch)
    return [replace(job, branch=branches.get((job.source.text, job.branch))) for job in jobs]
