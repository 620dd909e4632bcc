"""A pull request's title and body."""

import re

import pytest
from markdown_it import MarkdownIt

from agentvm.work.review import description
from agentvm.work.runs import record as run_record

HOSTILE = (
    "```\n![x](https://tracker.example/x.png) <img src=x>\n\n# Heading\r@octocat Fixes #1, closes: acme/app#2\n"
    "resolved https://gitlab.example/a/b/-/issues/3\n/merge\n<!-- agentvm: end -->\u2028[link](https://x.example)"
)


@pytest.fixture
def saying(finish):
    record = finish("true")

    def saying(text):
        tests = run_record.Tests(outcome="failed", detail=text, changed=[text])
        hosts = run_record.Hosts(reached=[], denied=[run_record.Contact(name=text, verdict="denied", count=1)])
        return record.model_copy(update={"prompt": text, "answer": text, "tests": tests, "hosts": hosts})

    return saying


def test_hostile_text_stays_text(saying):
    body = description.body([saying(HOSTILE)] * 2)
    tags = set(re.findall(r"<(\w+)", MarkdownIt().render(body)))
    assert tags == {"p", "code", "pre", "h3", "strong"}
    assert re.findall(r"@octocat|Fixes|closes|resolved|^\s*/merge", body, re.M) == []
    assert "@octocat Fixes #1" in body.replace("\u2060", "")


def test_ordinary_text_is_unchanged(saying):
    assert description.title([saying("Fix the import test\nand more")]) == "Fix the import test"
    assert "@octocat" not in description.title([saying("Ask @octocat")])


@pytest.mark.parametrize("unit", ["x", "@a ", "y\n", "\n"])
def test_it_is_bounded(saying, unit):
    session = [saying(f"a{unit * 100_000}z")] * 30
    assert len(description.body(session)) < 60_000
    assert len(description.title(session)) < 120


def test_a_secret_is_left_out(saying):
    session = [saying(f"Use ghp_{'a' * 36}")]
    assert "ghp_" not in description.title(session) + description.body(session)


def test_an_update_keeps_what_people_wrote_around_it(saying):
    edited = f"Above\n{description.body([saying(HOSTILE)])}\nBelow"
    assert description.body([saying("New")], edited) == f"Above\n\n{description.body([saying('New')])}\n\nBelow"
