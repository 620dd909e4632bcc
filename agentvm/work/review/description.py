"""Writes a pull request's title and body. Whatever came from a user or a guest stays text in them."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from agentvm.secret_patterns import identify_by_content
from agentvm.spec.work import format_duration
from agentvm.text import printable
from agentvm.work.review import concerns
from agentvm.work.runs.record import Contact, Record

_BEGIN, _END = "<!-- agentvm: begin -->", "<!-- agentvm: end -->"
_MAX_TITLE = 72
_MAX_BLOCK = 5000  # A body has at most ten blocks, and GitHub allows it 65,536 characters.
_MAX_LATER_PROMPTS = 4
_WIDTH = 110
_JOINER = "\u2060"  # It is invisible, and keeps a forge from recognizing the word that it is in.
# Forges and their bots find mentions, closing keywords and quick actions in the raw text, even inside a code block.
_ACTIVE = re.compile(
    r"@(?=\w)|<(?=!--)|^[ \t]*(?=/\w)"
    r"|\b(?:c(?=los)|f(?=ix)|r(?=esolv)|i(?=mplement))(?=\w*[\s:]+(?:issues?\s+)?\S*[#/-]\d)",
    re.IGNORECASE | re.MULTILINE,
)


def title(session: Sequence[Record]) -> str:
    """Return the start of the first prompt. `session` has the runs that the pull request holds, oldest first."""
    first_line = " ".join(printable(session[0].prompt).strip().partition("\n")[0].split())
    if not first_line or identify_by_content(first_line.encode()):
        return f"Run {session[0].id}"
    return _inert(first_line if len(first_line) <= _MAX_TITLE else f"{first_line[: _MAX_TITLE - 3]}...")


def body(session: Sequence[Record], existing: str | None = None) -> str:
    """Return the body for the last of these runs. What people have written around an `existing` one is kept."""
    before, _, rest = (existing or "").partition(_BEGIN)
    parts = [before.strip(), _BEGIN, *_paragraphs(session), _END, rest.partition(_END)[2].strip()]
    return "\n\n".join(filter(None, parts))


def _paragraphs(session: Sequence[Record]) -> Iterator[str]:
    first, *later = session
    record = session[-1]
    yield f"An agent wrote this unattended, in agentvm's run `{record.id}`, which ended as `{record.outcome}`."
    yield from ("### Prompt", _block(first.prompt))
    if left_out := len(later[:-_MAX_LATER_PROMPTS]):
        yield f"Later prompts that are not shown: {left_out}."
    for run in later[-_MAX_LATER_PROMPTS:]:
        yield from (f"Then, in run `{run.id}`:", _block(run.prompt))
    if record.answer:
        yield from ("### The agent's own account", _block(record.answer))
    yield "### Tests"
    yield from _tests(record)
    yield from ("### Boundary", _block("\n".join(f"{name}: {fact}" for name, fact in _boundary(record).items())))


def _tests(record: Record) -> Iterator[str]:
    if not (tests := record.tests):
        yield "agentvm ran no tests on this work."
        return
    took = f" ({format_duration(round(tests.seconds))})" if tests.seconds else ""
    yield f"In a fresh checkout, the tests **{concerns.tests_result(record)}**{took}."
    if tests.detail:
        yield _block(tests.detail)
    if tests.changed:
        yield from (
            "**The run changed the tests**, or files that decide what is tested:",
            _block("\n".join(tests.changed)),
        )


def _boundary(record: Record) -> dict[str, str]:
    boundary, hosts = record.boundary, record.hosts
    return {
        "image": boundary.image or "not recorded",
        "policy": boundary.policy,
        "drift": "; ".join(boundary.drift) or "none",
        "exceptions": "; ".join(boundary.exceptions) or "none",
        "could send data to": "not recorded" if boundary.outlets is None else _names(boundary.outlets),
        "allowed for this run": _names(record.granted),
        "reached": _contacts(hosts.reached) if hosts else "not observed",
        "denied": _contacts(hosts.denied) if hosts else "not observed",
    }


def _contacts(contacts: Sequence[Contact]) -> str:
    return _names([f"{contact.name} ({contact.count})" for contact in contacts])


def _names(names: Sequence[str]) -> str:
    return concerns.listed(names, 30) or "none"


def _block(text: str) -> str:
    """Return the text as an indented code block, which unlike a fenced one has no end that the text could imitate."""
    if secret := identify_by_content(text.encode(errors="replace")):
        return f"This is left out, as it seems to hold {secret}."
    lines = printable(text).strip()[: 2 * _MAX_BLOCK].splitlines()
    wrapped = [part for line in lines for part in textwrap.wrap(line, _WIDTH, break_on_hyphens=False) or [""]]
    block = textwrap.indent(_inert("\n".join(wrapped)), "    ")
    is_cut = len(block) > _MAX_BLOCK or len(text) > 2 * _MAX_BLOCK
    return f"{block[:_MAX_BLOCK].rstrip()}\n\nThe rest is cut off." if is_cut else block


def _inert(text: str) -> str:
    return _ACTIVE.sub(rf"\g<0>{_JOINER}", text)
