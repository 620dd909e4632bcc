"""Builds the job that a guest is sent for a run."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence

from agentvm.agents import AGENTS
from agentvm.agents.agent import Command, GuestView, Launch, Task
from agentvm.spec import Stack
from agentvm.spec.work import CREDENTIALS, DEFAULT_AUTHOR
from agentvm.work.code import remote
from agentvm.work.runs import extra_files, sources, testing
from agentvm.work.runs.queue import SETUP_STEP, Job, JobStep, TestSteps
from agentvm.work.runs.record import Record
from agentvm.work.runs.sources import Source


def build(
    stack: Stack,
    guest: GuestView,
    record: Record,
    source: Source,
    passed: Mapping[str, str],
    launch: Launch,
    keys: Sequence[str],
) -> Job:
    """`passed` has the values of the run's `--env` variables, and the record's prompt must be unmasked."""
    declared, name, is_untouched = source.declared, record.checkout.name, record.checkout.is_untouched
    agent, own = AGENTS[record.agent], {**_git_identity(stack, source), **(declared.env if declared else {})}
    # A repository's scripts must not get the user's credentials.
    credentials = {*CREDENTIALS, *agent.credentials}
    for_scripts = own | {variable: value for variable, value in passed.items() if variable not in credentials}
    # Nor may a project's dummy key pass for one.
    for_agent = {variable: value for variable, value in own.items() if variable not in credentials} | dict(passed)

    def script(step: str, text: str) -> JobStep:
        return JobStep(step, ["bash", "-e", "-c", text], variables=for_scripts, secrets=sorted(passed))

    tests = None
    if record.test:
        artifacts = declared.artifacts if declared else ()
        gather = remote.command("result", ["gather", name, extra_files.FROM_TESTS, *artifacts])
        pack, switch = (remote.command("result", [order, name]) for order in ("pack", "switch"))
        tests = TestSteps(pack, switch, script(testing.TEST_STEP, record.test), gather if artifacts else [])
    prepared = remote.command("workspace", ["prepared", name, "yes" if is_untouched else ""])
    has_credential = any(each.name in guest.keys for each in agent.providers) or passed.keys() & agent.credentials
    return Job(
        id=record.id,
        home=name,
        timeout=record.limits.seconds,
        agent=agent_step(guest, record, launch, for_agent, passed),
        prepared=JobStep(SETUP_STEP, prepared, output="events"),
        result=remote.command("result", ["result", name]),
        setup=script(SETUP_STEP, declared.setup) if declared and declared.setup.strip() else None,
        tests=tests,
        renewal=step_of(agent.name, launch.renewal, {}) if launch.renewal and not has_credential else None,
        lent=launch.lent,
        keys=keys,
        cache=hashlib.sha256(os.fsencode(source.text)).hexdigest()[:16],
        has_window=bool(record.window),
        is_owners_code=is_untouched,
    )


def agent_step(
    guest: GuestView, record: Record, launch: Launch, variables: Mapping[str, str], secrets: Collection[str] = ()
) -> JobStep:
    """Return the step that runs the agent. `secrets` names the variables to mask."""
    task = Task(
        prompt=record.preface + record.prompt,
        session=(record.has_session and record.agent_session) or record.session,
        resumes=record.has_session,
        model=record.model,
        max_turns=record.limits.turns,
        max_cost=record.limits.cost_usd,
        passed=record.passed,
    )
    command = AGENTS[record.agent].command(guest, task, launch)
    given = {**command.variables, **variables, **launch.variables}
    return JobStep(record.agent, command.arguments, command.input, "events", given, sorted(secrets))


def step_of(name: str, command: Command, passed: Mapping[str, str]) -> JobStep:
    """Return a step that runs one of an agent's own commands, with these `--env` variables."""
    return JobStep(name, command.arguments, command.input, "events", {**passed, **command.variables}, sorted(passed))


def _git_identity(stack: Stack, source: Source) -> dict[str, str]:
    name, _, address = (stack.runs.author or sources.author_of(source) or DEFAULT_AUTHOR).rpartition("<")
    person = {"NAME": name.strip(), "EMAIL": address.removesuffix(">")}
    return {f"GIT_{role}_{key}": person[key] for role in ("AUTHOR", "COMMITTER") for key in person}
