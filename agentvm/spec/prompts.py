"""A prompt in a jobs file reaches the agent as it was typed, so one that YAML would change is refused."""

import re
from collections.abc import Iterator

import yaml

from agentvm.errors import InputError
from agentvm.spec.document import LOADER

_IN_QUOTES = "put the text in quotes"
# After two spaces it is a comment by custom, unless it reads as a number or as "number of".
_COMMENT = re.compile(r"[ \t]{2,}#[ \t]+(?!of\b|\d)")


def refuse_altered(content: bytes) -> None:
    """`content` is known to be a YAML list."""
    text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    tokens = list(yaml.scan(text, LOADER))
    for token in tokens:
        if isinstance(token, yaml.ScalarToken) and re.match(r"[ \t]+#\S", text[token.end_mark.index :]):
            _refuse(text, token.end_mark.index, "YAML would drop all from the `#` on", _IN_QUOTES)
    aliases = {f"&{token.value}" for token in tokens if isinstance(token, yaml.AliasToken)}
    jobs = yaml.compose(text, LOADER)
    assert jobs
    for prompt, column in _prompts(jobs):
        start, end = prompt.start_mark.index, prompt.end_mark.index
        if (sign := re.match(r"[&!]\S*", text[start:end])) and sign[0] not in aliases:
            _refuse(text, start, f"YAML would drop the `{sign[0][:40]}`", _IN_QUOTES)
        if prompt.style not in ("|", ">"):
            _refuse_joined_lines(text, start, end)
        if not prompt.style:
            _refuse_dropped_ends(text, start, end)
        _refuse_dropped_lines(text, end, None if prompt.style else column)


def _prompts(jobs: yaml.Node) -> Iterator[tuple[yaml.ScalarNode, int]]:
    """Each comes with the column of its dash or key."""
    for job in jobs.value:
        if isinstance(job, yaml.ScalarNode):
            yield job, jobs.start_mark.column
        elif isinstance(job, yaml.MappingNode):
            for key, value in job.value:
                if key.value == "prompt" and isinstance(value, yaml.ScalarNode):
                    yield value, key.start_mark.column


def _refuse_joined_lines(text: str, start: int, end: int) -> None:
    if found := re.compile(r"[\r\n][ \t]*-(?!-)").search(text, start, end):
        fix = "line up the dashes of all jobs; or, for a list inside a prompt, start the prompt with `|` and a new line"
        _refuse(text, found.end(), "YAML would join this to the prompt above", fix)


def _refuse_dropped_ends(text: str, start: int, end: int) -> None:
    if found := re.compile(r"^[ \t]*(?:-|(?:- +)?prompt:)[ \t]+(#)[^\r\n]*\s*\Z", re.MULTILINE).search(
        text, max(start - 2000, 0), start
    ):
        _refuse(text, found.start(1), "YAML would drop all from the `#` on", _IN_QUOTES)
    if re.compile(r"[ \t]+#").match(text, end) and not _COMMENT.match(text, end):
        _refuse(text, end, "YAML would drop all from the `#` on", f"{_IN_QUOTES}, or a comment on a line of its own")


def _refuse_dropped_lines(text: str, end: int, column: int | None) -> None:
    """A line that starts with `#` is a comment. To the right of `column`, it would otherwise go on with the prompt."""
    gap = re.compile(r"(?:\s+|#[^\r\n]*)*").match(text, end)
    assert gap
    for line in re.compile(r"^([ \t]*)#(\d?)", re.MULTILINE).finditer(text, end, gap.end()):
        if line[2] or (column is not None and len(line[1]) > column):
            fix = f"{_IN_QUOTES}; or, if it is a comment, start the line with `# `"
            _refuse(text, line.start(), "YAML would drop this line, as it starts with `#`", fix)


def _refuse(text: str, position: int, cause: str, fix: str) -> None:
    line = len(re.findall(r"\r\n?|\n", text[:position])) + 1
    raise InputError(f"line {line}: {cause}", fix)
