"""Checks the manual's reference tables and links against the code."""

import dataclasses
import re

import pytest
import typer

from agentvm.cli import build_app
from agentvm.spec import Guest, LocalHostSpec, Network, ProxmoxHostSpec, Repo, Runs, Template
from components import FirewallArgs
from tests.support.manual import PAGES
from tests.support.paths import ROOT
from tests.support.previews import GOLDEN


def page(name):
    return (ROOT / "docs" / name).read_text()


@pytest.mark.parametrize(
    ("section", "models"),
    [
        ("host", [LocalHostSpec, ProxmoxHostSpec]),
        ("network", [Network]),
        ("template", [Template]),
        ("guests", [Guest]),
        ("repos", [Repo]),
        ("runs", [Runs]),
    ],
)
def test_stack_page_has_exactly_the_specs_keys_and_their_defaults(section, models):
    table = page("stack.md").partition(f"## `agentvm:{section}`")[2].partition("| Key |")[2].partition("\n\n")[0]
    shown = {key: cell.strip(" `") for key, cell in re.findall(r"^\| `(\w+)` \|([^|]*)", table, re.MULTILINE)}
    fields = {key: field.default for model in reversed(models) for key, field in model.model_fields.items()}
    assert shown.keys() == fields.keys()
    for key, default in fields.items():
        if isinstance(default, str | int | tuple) and key not in ("egress", "allow"):  # The topology sets these two.
            written = ", ".join(map(str, default)) if isinstance(default, tuple) else str(default)
            assert shown[key] == (written.lower() if isinstance(default, bool) else written), key


def test_every_command_is_in_the_manual():
    commands = [name for name, command in typer.main.get_command(build_app()).commands.items() if not command.hidden]
    assert [name for name in commands if not re.search(rf"`{name}[ `]", page("commands.md"))] == []


def test_promises_name_tests_that_exist():
    paths = re.findall(r"`([\w/]*(?:\.py|/))`", page("promises.md").replace("`tests/`", ""))
    assert len(paths) > 10
    assert [path for path in paths if not (ROOT / "tests" / path).exists()] == []


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text().partition("## Manual")[2]
    names = {path.name for path in (ROOT / "docs").glob("*.md")}
    assert {name for name in names if f"](docs/{name})" not in index} == set()


def test_the_manual_is_short():
    """Words are counted as by `cat README.md docs/*.md | wc -w`."""
    assert sum(len(path.read_text().split()) for path in PAGES) < 20_800


@pytest.mark.parametrize("source", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(source):
    def target_exists(path, anchor):
        target = source.parent / path if path else source
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        return target.exists() and (not anchor or anchor in slugs)

    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", source.read_text())
    assert [link for link in links if not target_exists(*link)] == []


def test_the_manuals_diff_is_from_a_real_preview():
    shown = page("firewall.md").partition("```diff\n")[2].partition("```")[0].splitlines()
    real = [line.split() for line in (GOLDEN / "local-hole.txt").read_text().splitlines()]
    assert len(shown) > 3
    assert [line for line in shown if line.split() not in real] == []


def test_the_components_page_has_every_firewall_argument():
    table = page("components.md").partition("| `FirewallArgs` |")[2].partition("\n\n")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == [field.name for field in dataclasses.fields(FirewallArgs)]
