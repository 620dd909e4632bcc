"""The manual's pages, and the examples in them."""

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
    """Each fenced block's language and text."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


EXAMPLES = [Example(page.name, *block) for page in PAGES for block in examples(page)]


def example(page, words):
    """The page's one block that has these words."""
    found = [each for each in EXAMPLES if each.page == page and each.language and words in each.text]
    assert len(found) == 1, f"{page} has {len(found)} examples with {words!r}"
    return found[0]


def runs(**arguments):
    """Hands a test these examples. By this mark tests/docs/test_examples.py knows that they are run."""
    return pytest.mark.parametrize(list(arguments), [pytest.param(*arguments.values())], ids=["manual"])
