"""Builds the job that a guest is sent for a run."""

import hashlib
import os
from collections.abc import Mapping, Sequence

from agentvm.agents.agent import Launch as Guardrails
from agentvm.spec import Stack
from agentvm.spec.work import CREDENTIALS, DEFAULT_AUTHOR
from agentvm.work.code import remote
from agentvm.work.runs import claude, extra_files, sources, testing
from agentvm.work.runs.queue import SETUP_STEP, Job, JobStep, TestSteps
from agentvm.work.runs.record import Record
from agentvm.work.runs.sources import Source


def build(
    stack: Stack, record: Record, source: Source, passed: Mapping[str, str], guardrails: Guardrails, keys: Sequence[str]
) -> Job:
    """`passed` has the values of the run's `--env` variables, and the record's prompt must be unmasked."""
    declared, name, is_untouched = source.declared, record.checkout.name, record.checkout.is_untouched
    variables = {**_git_identity(stack, source), **(declared.env if declared else {}), **passed}
    # A repository's scripts must not get the user's credentials.
    for_scripts = {variable: value for variable, value in variables.items() if variable not in CREDENTIALS}

    def script(step: str, text: str) -> JobStep:
        return JobStep(step, ["bash", "-e", "-c", text], variables=for_scripts, secrets=sorted(passed))

    tests = None
    if record.test:
        artifacts = declared.artifacts if declared else ()
        gather = remote.command("result", ["gather", name, extra_files.FROM_TESTS, *artifacts])
        pack, switch = (remote.command("result", [order, name]) for order in ("pack", "switch"))
        tests = TestSteps(pack, switch, script(testing.TEST_STEP, record.test), gather if artifacts else [])
    prepared = remote.command("workspace", ["prepared", name, "yes" if is_untouched else ""])
    has_credential = stack.guests[record.guest].api_key or not passed.keys().isdisjoint(CREDENTIALS)
    return Job(
        id=record.id,
        home=name,
        timeout=record.limits.seconds,
        agent=claude.step(record, variables, passed, guardrails),
        prepared=JobStep(SETUP_STEP, prepared, output="events"),
        result=remote.command("result", ["result", name]),
        setup=script(SETUP_STEP, declared.setup) if declared and declared.setup.strip() else None,
        tests=tests,
        renewal=None if has_credential else claude.sign_in_check({}),
        keys=keys,
        cache=hashlib.sha256(os.fsencode(source.text)).hexdigest()[:16],
        has_window=bool(record.window),
        is_owners_code=is_untouched,
    )


def _git_identity(stack: Stack, source: Source) -> dict[str, str]:
    name, _, address = (stack.runs.author or sources.author_of(source) or DEFAULT_AUTHOR).rpartition("<")
    person = {"NAME": name.strip(), "EMAIL": address.removesuffix(">")}
    return {f"GIT_{role}_{key}": person[key] for role in ("AUTHOR", "COMMITTER") for key in person}
