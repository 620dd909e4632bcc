"""`run --all-stacks`, which queues each job on one of several stacks.

A job gets its run's id here, and is written to a journal before its stack is sent anything. It is dealt again only
once that run is known not to have arrived. So no failure, kill or repetition of the command loses or doubles a job.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

from agentvm import progress
from agentvm.errors import AgentvmError, InputError, UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.operations import all_stacks, run
from agentvm.operations.all_stacks import Stacks
from agentvm.operations.consent import Consent
from agentvm.project import Project, StackFiles
from agentvm.work import usage
from agentvm.work.runs import attempts, deal_journal
from agentvm.work.runs.deal_journal import Dealt, Journal
from agentvm.work.runs.dealer import Dealer, Load
from agentvm.work.runs.record import Record, Records
from agentvm.work.runs.request import PlannedJob


@dataclass(frozen=True)
class Result:
    queued: dict[str, list[Record]]  # By stack.
    left: dict[int, str]  # Why each other job is not known to be queued, by its number.
    error: type[AgentvmError]

    def require_complete(self) -> None:
        if self.left:
            lines = [f"job {number}: {reason}" for number, reason in self.left.items()]
            raise self.error(
                "\n  ".join(["not every job is known to be queued:", *lines]),
                "give the same command again when those stacks work; it queues only the jobs that did not arrive",
            )


def require_readable(stacks: Stacks) -> None:
    """Raise if a stack's file is invalid. It may tie a repository to a guest, whose jobs must then go nowhere else."""
    for name, error in stacks.skipped.items():
        raise InputError(f"no job was dealt, as the stack {name} cannot be read: {error.cause}", error.fix)


def queue(project: Project, stacks: Stacks, dealer: Dealer, options: run.RunOptions, consent: Consent) -> Result:
    with deal_journal.locked(project, dealer.digest) as journal:
        deal = _Deal(project, stacks, dealer, journal)
        stacks.skip_those_down(for_changes=True)
        for name in dict.fromkeys(each.stack for each in journal.dealt):
            deal.settle(name, may_ask=name in stacks.remaining)
        for each in (each for each in journal.dealt if each.is_queued):
            progress.say(f"Run {each.run} was queued on {each.stack} when this command was last given.")
        loads = stacks.ask(_load_of, all_stacks.PATIENCE + usage.PATIENCE)
        options = replace(options, batch=journal.batch)
        # Each round queues all that it deals, or else skips another stack.
        while hands := deal.hands({name: loads[name] for name in stacks.remaining}):
            if not options.in_guest:  # A URL that cannot be fetched is no stack's fault.
                run.fetch_sources([job for hand in hands.values() for _, job, _ in hand], options.fetched)
            for name, hand in hands.items():
                deal.give(name, hand, options, consent)
                loads[name].update(job.guest for _, job, _ in hand)
        if not ((result := deal.result()).left and journal.dealt):
            journal.delete()
        return result


_Hand = list[tuple[int, PlannedJob, int]]  # Each run's job number, its plan, and how many agents that job has.


class _Deal:
    def __init__(self, project: Project, stacks: Stacks, dealer: Dealer, journal: Journal) -> None:
        self._project, self._stacks, self._dealer, self._journal = project, stacks, dealer, journal

    def hands(self, loads: dict[str, Load]) -> dict[str, _Hand]:
        """Deal the runs that no stack has or may have to the stacks in `loads`."""
        hands: dict[str, _Hand] = {}
        for number in self._dealer.numbers:
            if (earlier := self._dealt(number)) and len(earlier) >= earlier[0].agents:
                continue
            # The rest of a comparison joins the part that has arrived.
            choices = {name: load for name, load in loads.items() if not earlier or name == earlier[0].stack}
            with suppress(InputError):  # Only a stack that was skipped could do it.
                if dealt := self._dealer.deal(number, choices):
                    (name, planned), done = dealt, {each.agent for each in earlier}
                    loads[name] = choices[name]
                    if rest := [(number, job, len(planned)) for job in planned if job.agent not in done]:
                        hands.setdefault(name, []).extend(rest)
        return dict(sorted(hands.items()))

    def give(self, name: str, hand: _Hand, options: run.RunOptions, consent: Consent) -> None:
        deployment = self._stacks.deployments[name]
        records, taken = Records(deployment.files), {each.run for each in self._journal.dealt}
        jobs, entries = [], []
        for number, job, agents in hand:
            while (run_id := records.new_id()) in taken:
                pass
            taken.add(run_id)
            jobs.append(replace(job, run=run_id))
            entries.append(Dealt(number=number, agent=job.agent, agents=agents, stack=name, run=run_id))
        self._journal.dealt += entries
        self._journal.save()
        progress.say(f"Dealing to {name}: job {', '.join(map(str, dict.fromkeys(each.number for each in entries)))}.")
        try:
            run.queue(deployment, jobs, options, consent)
        except (AgentvmError, OSError) as error:
            self._stacks.skip(name, error)
            self.settle(name, may_ask=True)
        else:
            for each in entries:
                each.is_queued = True
            self._journal.save()

    def settle(self, name: str, *, may_ask: bool) -> None:
        """Find out which of a stack's runs arrived, and forget those that did not. The others stay unknown."""
        records, deployment = Records(StackFiles(self._project, name)), self._stacks.deployments.get(name)
        silent: set[str] = set()
        for each in [each for each in self._journal.dealt if each.stack == name and not each.is_queued]:
            # A record is saved before its job is sent, so without one there is no need to ask.
            if records.has(each.run):
                if not (may_ask and deployment) or (guest := records.load(each.run).guest) in silent:
                    continue
                try:
                    each.is_queued = bool(attempts.queued_record(deployment, guest, each.run))
                except AgentvmError as error:
                    silent.add(guest)
                    if name not in self._stacks.skipped:
                        self._stacks.skip(name, error)
                    continue
            if not each.is_queued:
                self._journal.dealt.remove(each)
            self._journal.save()

    def result(self) -> Result:
        queued: dict[str, list[Record]] = {}
        for each in sorted(self._journal.dealt, key=lambda each: each.number):
            deployment = self._stacks.deployments.get(each.stack)
            if each.is_queued and deployment and (records := Records(deployment.files)).has(each.run):
                queued.setdefault(each.stack, []).append(records.load(each.run))
        left = {}
        for number in self._dealer.numbers:
            dealt = self._dealt(number)
            if unknown := [each for each in dealt if not each.is_queued]:
                left[number] = f"{unknown[0].stack} may have it, as run {unknown[0].run}, so no other stack gets it"
            elif not dealt:
                left[number] = "no stack that can do it is working"
            elif len(dealt) < dealt[0].agents:
                left[number] = f"only some of its agents have it, on {dealt[0].stack}"
        is_known = all(each.is_queued for each in self._journal.dealt)
        return Result(queued, left, self._stacks.worst_error if is_known else UnreachableError)

    def _dealt(self, number: int) -> list[Dealt]:
        return [each for each in self._journal.dealt if each.number == number]


def _load_of(deployment: Deployment) -> Load:
    """Count each guest's unfinished jobs. A guest's own count has other computers' jobs, and none that has ended."""
    running = [each for each in deployment.machines() if deployment.vm(each).power() is Power.RUNNING]
    said = {guest: found.runs for guest, found in usage.ask(deployment, running).items() if found.runs is not None}
    load = Load(each.guest for each in Records(deployment.files).open() if each.is_held or each.guest not in said)
    load.update({guest: len(runs) for guest, runs in said.items()})
    return load
