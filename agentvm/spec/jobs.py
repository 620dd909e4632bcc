"""Parsing of the jobs that a user asks for, on the command line or in a jobs file."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Annotated

import yaml
from pydantic import AfterValidator, WrapValidator

from agentvm.errors import InputError
from agentvm.spec import values as v
from agentvm.spec import work
from agentvm.spec.agent_keys import AgentName
from agentvm.spec.document import LOADER, read_yaml
from agentvm.spec.parse import parse_section
from agentvm.spec.section import Section

MAX_JOBS = 100

# `none` lifts a limit that the job would otherwise get from the stack or from the run that it resumes. It is read as 0.
_OR_NONE = WrapValidator(lambda value, validate: 0 if str(value).strip().lower() == "none" else validate(value))


class JobRequest(Section):
    prompt: work.Prompt
    repo: work.Source | None = None
    guest: v.Choice[str] | None = None
    branch: work.Branch | None = None
    agent: Annotated[v.Words[AgentName], AfterValidator(lambda names: names or None)] | None = None
    model: work.Model | None = None
    timeout: work.Duration | None = None
    max_turns: Annotated[work.Turns, _OR_NONE] | None = None
    max_cost: Annotated[work.Dollars, _OR_NONE] | None = None


def read_options(given: Mapping[str, str | None]) -> JobRequest:
    """Build a job from command-line options. An error names the option (`--max-turns`), not the key (`max_turns`)."""
    try:
        return parse_section(JobRequest, {key: value for key, value in given.items() if value is not None}, "")
    except InputError as error:
        key, _, cause = error.cause.removeprefix(".").partition(":")
        name = "the prompt" if key == "prompt" else f"--{key.replace('_', '-')}"
        raise InputError(f"{name}:{cause}", error.fix) from None


def read_jobs(content: bytes) -> list[JobRequest]:
    """Parse a YAML or JSON list of jobs, each of which is a mapping or just a prompt."""
    entries = read_yaml(content)
    if not isinstance(entries, list) or not entries:
        raise InputError("this is not a list of jobs", "start each with `- prompt: ...`, and put `repo: ...` under it")
    if len(entries) > MAX_JOBS:
        raise InputError(f"there are {len(entries)} jobs", f"queue at most {MAX_JOBS} at a time")
    _refuse_altered_prompts(content)
    keyed = [entry if _is_job_mapping(entry) else {"prompt": entry} for entry in entries]
    return [parse_section(JobRequest, keys, f"job {number}") for number, keys in enumerate(keyed, 1)]


def _is_job_mapping(entry: object) -> bool:
    """Return whether the entry is a dict of job settings, and not a prompt like `Fix this: x` that YAML made a dict."""
    return isinstance(entry, dict) and not (len(entry) == 1 and " " in min(entry))


_QUOTE_FIX = "put the text in quotes"
# Tells a comment from a `#` that belongs to the prompt: a comment follows two spaces, and is not "# 12" or "# of ...".
_REAL_COMMENT = re.compile(r"[ \t]{2,}#[ \t]+(?!of\b|\d)")


def _refuse_altered_prompts(content: bytes) -> None:
    """Raise if YAML would silently change a prompt's text. `content` must be a valid YAML list."""
    text = content.decode(json.detect_encoding(content))
    tokens = list(yaml.scan(text, LOADER))
    for token in tokens:
        if isinstance(token, yaml.ScalarToken) and re.match(r"[ \t]+#\S", text[token.end_mark.index :]):
            _refuse_at(text, token.end_mark.index, "YAML would drop all from the `#` on", _QUOTE_FIX)
    aliases = {f"&{token.value}" for token in tokens if isinstance(token, yaml.AliasToken)}
    jobs = yaml.compose(text, LOADER)
    assert jobs
    for prompt, column in _prompt_nodes(jobs):
        start, end = prompt.start_mark.index, prompt.end_mark.index
        if (prefix := re.match(r"[&!]\S*", text[start:end])) and prefix[0] not in aliases:
            _refuse_at(text, start, f"YAML would drop the `{prefix[0][:40]}`", _QUOTE_FIX)
        if prompt.style not in ("|", ">"):
            _refuse_dash_line_in_prompt(text, start, end)
        if not prompt.style:
            _refuse_text_lost_as_comment(text, start, end)
        _refuse_lines_lost_as_comments(text, end, None if prompt.style else column)


def _prompt_nodes(jobs: yaml.Node) -> Iterator[tuple[yaml.ScalarNode, int]]:
    """Yield each prompt's YAML node, with the column of the `-` or `prompt:` that introduces it."""
    for job in jobs.value:
        if isinstance(job, yaml.ScalarNode):
            yield job, jobs.start_mark.column
        elif isinstance(job, yaml.MappingNode):
            for key, value in job.value:
                if key.value == "prompt" and isinstance(value, yaml.ScalarNode):
                    yield value, key.start_mark.column


def _refuse_dash_line_in_prompt(text: str, start: int, end: int) -> None:
    if found := re.compile(r"[\r\n][ \t]*-(?!-)").search(text, start, end):
        fix = "line up the dashes of all jobs; or, for a list inside a prompt, start the prompt with `|` and a new line"
        _refuse_at(text, found.end(), "YAML would join this to the prompt above", fix)


def _refuse_text_lost_as_comment(text: str, start: int, end: int) -> None:
    leading_comment = re.compile(r"^[ \t]*(?:-|(?:- +)?prompt:)[ \t]+(#)[^\r\n]*\s*\Z", re.MULTILINE)
    if found := leading_comment.search(text, max(start - 2000, 0), start):
        _refuse_at(text, found.start(1), "YAML would drop all from the `#` on", _QUOTE_FIX)
    if re.compile(r"[ \t]+#").match(text, end) and not _REAL_COMMENT.match(text, end):
        _refuse_at(text, end, "YAML would drop all from the `#` on", f"{_QUOTE_FIX}, or a comment on a line of its own")


def _refuse_lines_lost_as_comments(text: str, end: int, column: int | None) -> None:
    """Raise if a `#` line below a prompt seems part of it: it starts like `#12`, or is indented past `column`."""
    gap = re.compile(r"(?:\s+|#[^\r\n]*)*").match(text, end)
    assert gap
    for line in re.compile(r"^([ \t]*)#(\d?)", re.MULTILINE).finditer(text, end, gap.end()):
        if line[2] or (column is not None and len(line[1]) > column):
            fix = f"{_QUOTE_FIX}; or, if it is a comment, start the line with `# `"
            _refuse_at(text, line.start(), "YAML would drop this line, as it starts with `#`", fix)


def _refuse_at(text: str, position: int, cause: str, fix: str) -> None:
    line = len(re.findall(r"\r\n?|\n", text[:position])) + 1
    raise InputError(f"line {line}: {cause}", fix)
