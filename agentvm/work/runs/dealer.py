"""Deals jobs over several stacks. A guest does one job at a time, so each job goes to the shortest queue."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agentvm.errors import InputError
from agentvm.guest.deployment import Deployment
from agentvm.spec.jobs import JobRequest
from agentvm.work.runs import request
from agentvm.work.runs.request import PlannedJob
from agentvm.work.runs.sources import Source

Load = Counter[str]  # How many jobs each guest of a stack has yet to finish.


class Dealer:
    """Knows which stacks could do each job. It contacts none of them. Jobs are numbered from 1."""

    def __init__(
        self, deployments: Mapping[str, Deployment], jobs: Sequence[tuple[JobRequest, Path]], passed: Collection[str]
    ) -> None:
        """Each job comes with the directory that its repository's path is relative to. Raise if one fits no stack."""
        self._deployments, self._passed = deployments, passed
        self._jobs = {number: job for number, (job, _) in enumerate(jobs, 1)}
        defaults = [each.stack.default_agent for each in deployments.values()]
        self._agents = {agent for job, _ in jobs for agent in job.agent or defaults}
        self._sources: dict[int, dict[str, Source]] = {}
        found: dict[object, dict[str, Source]] = {}
        for number, (job, directory) in enumerate(jobs, 1):
            try:
                if (key := (job.repo, job.branch, directory)) not in found:
                    found[key] = self._find_sources(job, directory)
                self._sources[number] = found[key]
                self.deal(number, {name: Load() for name in deployments})
            except InputError as error:
                raise InputError(f"job {number}: {error.cause}", error.fix) if jobs[1:] else error from None

    @property
    def numbers(self) -> list[int]:
        return list(self._jobs)

    @property
    def sources(self) -> list[Source]:
        return [source for found in self._sources.values() for source in found.values()]

    @property
    def digest(self) -> str:
        """Return a hash of the jobs, by which a repeated command is recognised whichever nodes are up."""
        jobs = [
            (job.model_dump(mode="json"), sorted({source.text for source in self._sources[number].values()}))
            for number, job in self._jobs.items()
        ]
        return hashlib.sha256(ascii(jobs).encode()).hexdigest()

    def deal(self, number: int, loads: dict[str, Load]) -> tuple[str, list[PlannedJob]] | None:
        """Choose among the stacks in `loads`, and add the job to its load. Return the stack and each agent's plan.

        Return None if `loads` has no stack that has the job's repository, and raise if none of those can do the job.
        """
        job, sources, errors = self._jobs[number], self._sources[number], []
        for name in sorted(loads.keys() & sources.keys(), key=lambda name: self._wait(number, name, loads[name])):
            try:
                planned = request.plan_jobs(
                    self._deployments[name], [job], [sources[name]], self._passed, load := loads[name].copy()
                )
            except InputError as error:
                errors.append(InputError(f"in {name}, {error.cause}", error.fix))
            else:
                loads[name] = load
                return name, [self._as_one_of_all(each, number) for each in planned]
        if errors:
            raise errors[0]
        return None

    def _as_one_of_all(self, job: PlannedJob, number: int) -> PlannedJob:
        """A job is planned by itself, but has its number in the command, and no credential of the command's others."""
        passed = request.variables_for(job.agent, self._agents, job.passed)
        return replace(job, passed=passed, comparison=job.comparison and str(number))

    def _wait(self, number: int, name: str, load: Load) -> tuple[float, float, str]:
        """Rank a stack by the queue that the job would join, and then by how busy all its guests are."""
        stack, job, guests = self._deployments[name].stack, self._jobs[number], []
        with suppress(InputError):
            guests = request.possible_guests(stack, job, self._sources[number][name])
        if not guests:
            return float("inf"), 0, name
        queues = [load[guest] for guest in guests]
        for _ in job.agent or [None]:  # The agents of a comparison may have to share a guest.
            longest = min(queues)
            queues[queues.index(longest)] += 1
        return longest, load.total() / len(stack.guests), name

    def _find_sources(self, job: JobRequest, directory: Path) -> dict[str, Source]:
        """Return the job's repository as each stack that may have it knows it."""
        sources, errors = {}, []
        for name, deployment in self._deployments.items():
            try:
                sources[name] = request.resolve_source(deployment, job, directory)
            except InputError as error:
                errors.append(error)
        if not sources:
            raise errors[0]
        # A stack that does not declare the repository would skip its set-up and tests, and ignore its `guest`.
        declaring = {name: source for name, source in sources.items() if source.declared}
        tying = {name: source for name, source in declaring.items() if source.declared and source.declared.guest}
        return tying or declaring or sources
