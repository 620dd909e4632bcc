"""One job as the user asks for it, and a file of them."""

from collections.abc import Mapping

from agentvm.errors import InputError
from agentvm.spec import values as v
from agentvm.spec import work
from agentvm.spec.document import read_yaml
from agentvm.spec.parse import section
from agentvm.spec.prompts import refuse_altered
from agentvm.spec.stack import Section

MOST_JOBS = 100


class JobRequest(Section):
    prompt: work.Prompt
    repo: work.Source | None = None
    guest: v.Choice[str] | None = None
    branch: work.Branch | None = None
    model: work.Model | None = None
    timeout: work.Duration | None = None
    max_turns: work.Turns | None = None
    max_cost: work.Dollars | None = None


def read_options(given: Mapping[str, str | None]) -> JobRequest:
    """The command line's options are a job's keys."""
    try:
        return section(JobRequest, {key: value for key, value in given.items() if value is not None}, "")
    except InputError as error:
        key, _, cause = error.cause.removeprefix(".").partition(":")
        name = "the prompt" if key == "prompt" else f"--{key.replace('_', '-')}"
        raise InputError(f"{name}:{cause}", error.fix) from None


def read_jobs(content: bytes) -> list[JobRequest]:
    """A YAML or JSON list. An entry may be a prompt alone."""
    entries = read_yaml(content)
    if not isinstance(entries, list) or not entries:
        raise InputError("this is not a list of jobs", "start each with `- prompt: ...`, and put `repo: ...` under it")
    if len(entries) > MOST_JOBS:
        raise InputError(f"there are {len(entries)} jobs", f"queue at most {MOST_JOBS} at a time")
    refuse_altered(content)
    keyed = [entry if _has_keys(entry) else {"prompt": entry} for entry in entries]
    return [section(JobRequest, keys, f"job {number}") for number, keys in enumerate(keyed, 1)]


def _has_keys(entry: object) -> bool:
    """To YAML, `Fix this: it leaks` is a key and its value."""
    return isinstance(entry, dict) and not (len(entry) == 1 and " " in min(entry))
