"""Hands runs to a guest: checks the guest, makes each run's home there, and queues the jobs."""

from collections.abc import Iterable, Mapping, Sequence

from agentvm import progress
from agentvm.agents import AGENTS
from agentvm.agents.agent import Agent, Command, Launch
from agentvm.errors import AgentvmError, FailedError
from agentvm.guest import clock, supplies
from agentvm.guest.configure import guest_view
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN
from agentvm.spec import Machine
from agentvm.work.deploy_keys import carry_over
from agentvm.work.runs import jobs, masking
from agentvm.work.runs.queue import Job, Queue
from agentvm.work.runs.record import Outcome, Record, Records
from agentvm.work.runs.sources import Source
from agentvm.work.runs.workspace import Workspace


class Delivery:
    """The jobs that one command gives to one running guest. The caller holds the stack's lock."""

    def __init__(
        self,
        deployment: Deployment,
        machine: Machine,
        variables: Mapping[str, str],
        agents: Iterable[tuple[str, Sequence[str]]],
    ) -> None:
        """Raise unless the guest has its secrets, and each agent can authenticate there as its job will.

        `agents` has each job's agent, and the names of those of the `--env` `variables` that the job gets.
        """
        self._deployment, self._machine, self._variables = deployment, machine, variables
        self._view = guest_view(deployment.stack, machine)
        self._records, self._queue = Records(deployment.files), Queue(deployment.connect(machine, ADMIN))
        self._pending: list[tuple[Record, Job]] = []
        supplies.prepare_for_runs(deployment, [machine])
        clock.correct(deployment, [machine])
        carry_over.resume(deployment, machine)
        self._queue.renew()
        distinct = dict.fromkeys((name, tuple(passed)) for name, passed in agents)
        self._launches = {(name, passed): self._prepare(AGENTS[name], passed) for name, passed in distinct}
        self._secrets = supplies.guest_secrets(deployment, machine.name)
        self.workspace = Workspace(deployment, machine.name)

    def add(self, record: Record, source: Source) -> None:
        """Make the run's home, unless it is there, and its job."""
        self.workspace.provide(record, source)
        record.checkout.declared = source.name if source.declared else None
        record.test = source.test or record.test
        launch = self._launches[record.agent, tuple(record.passed)]
        record.notes = list(dict.fromkeys([*record.notes, *launch.notes]))
        passed = {name: self._variables[name] for name in record.passed}
        prompt = masking.unmasked(record.prompt, record.passed, passed, self._secrets)
        whole, keys = record.model_copy(update={"prompt": prompt}), self.workspace.keys_for(source)
        job = jobs.build(self._deployment.stack, self._view, whole, source, passed, launch, keys)
        self._pending.append((record, job))

    def submit(self) -> None:
        carry_over.save_sign_in(self._deployment, self._machine)
        with self._records.lock(self._machine.name):
            # `runs stop` may have ended a held run meanwhile.
            pending = [(record, job) for record, job in self._pending if not self._has_ended(record)]
            # Save the records before queuing the jobs, so that an interruption leaves no running job unrecorded.
            for record, _ in pending:
                self._records.save(record)
            if pending:
                self._queue.submit([job for _, job in pending])
            for record in (record for record, _ in pending if record.is_held):
                record.is_held = False
                self._records.save(record)
        for record, _ in pending:
            progress.say(f"Run {record.id} is queued in {record.guest}, in ~/work/{record.checkout.name}.")

    def clean_up(self) -> None:
        """Delete the output and the homes of earlier runs from the guest."""
        try:
            # Output that was already fetched can remain in the guest after a rollback or an interrupted fetch.
            collected = {run.id for run in self._records.headings() if run.outcome not in (None, Outcome.LOST)}
            if stale := collected and collected.intersection(self._queue.uncollected()):
                self._queue.forget(sorted(stale))
            self.workspace.prune()
        except AgentvmError as error:  # The jobs are queued already, so a failed cleanup must not fail the command.
            progress.say(f"warning: older runs' checkouts stay in {self._machine.name}: {error.cause}")

    def _prepare(self, agent: Agent, passed: Sequence[str]) -> Launch:
        def ask(command: Command) -> bytes:
            return self._queue.once(jobs.step_of(agent.name, command, {name: self._variables[name] for name in passed}))

        guest = self._machine.name
        progress.say(f"Checking that {agent.title} can authenticate in {guest}.")
        try:
            return agent.prepare(self._view, passed, ask)
        except FailedError:
            if ask(Command(["env", agent.name, "--version"])):
                raise
        cause = f"{guest} was made from a template that had no {agent.title}"
        raise FailedError(cause, f"run `agentvm up`, and then `agentvm rebuild {guest}`")

    def _has_ended(self, record: Record) -> bool:
        return record.is_held and bool(self._records.load(record.id).outcome)
