"""Finds the code blocks in the manual's pages, so that tests can run them."""

import re
from typing import NamedTuple

import pytest

from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Example(NamedTuple):
    page: str
    language: str
    text: str


def examples(page):
    """Return the language and the text of each fenced code block on the page."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


EXAMPLES = [Example(page.name, *block) for page in PAGES for block in examples(page)]


def example(page, words):
    """Return the only example on the named page that contains these words."""
    found = [each for each in EXAMPLES if each.page == page and each.language and words in each.text]
    assert len(found) == 1, f"{page} has {len(found)} examples with {words!r}"
    return found[0]


def runs(**arguments):
    """Return a mark that passes these examples to a test, and tells test_examples.py that the test runs them."""
    return pytest.mark.parametrize(list(arguments), [pytest.param(*arguments.values())], ids=["manual"])
