"""Checks that every example in the manual parses, and that a test runs it unless NOT_RUN says why none can."""

import importlib
import inspect
import os
import re
import shlex
import subprocess
import textwrap

import pytest
import typer
import yaml

from agentvm.cli import build_app
from agentvm.spec import Guest, cloud_config_keys
from agentvm.spec.cloud_config import HEADER, CloudConfigDocument
from agentvm.spec.jobs import read_jobs
from tests.support import stacks
from tests.support.manual import EXAMPLES, example, runs
from tests.support.paths import AGENTVM, ROOT

NOT_RUN = {
    ("README.md", "make up"): "It installs packages with sudo, boots a guest, and runs these tests.",
    ("firewall.md", "Start: (update)"): "It is output, which test_pages.py compares with a golden file.",
    ("components.md", "GuestFirewall("): "It is an excerpt of examples/firewall, which the tests run.",
    ("performance.md", "make bench"): "The benchmarks take half an hour.",
    ("snapshots.md", "snapshot drill"): "It needs a real disk, so the tests that boot guests run it.",
    ("recovery.md", "--rescue"): "It needs a booted guest. The tests of `exec --rescue` fake one.",
    ("guardrails.md", "tools.jsonl"): "It reads the audit log of a booted guest.",
    ("layers.md", "agentvm doctor"): "It would run this computer's Claude Code. `harden` has its own tests.",
    ("layers.md", "sudo apt"): "It installs packages and starts Claude Code. The jail has its own tests.",
}

AGENTVM_COMMAND = typer.main.get_command(build_app())
COMMANDS = [
    (page, found.strip())
    for page, language, text in EXAMPLES
    if language in ("sh", "console")
    for found in re.findall(
        r"(?:^|^\$ |&& |\$\()agentvm ((?:\"[^\"]*\"|'[^']*'|[^\n|>&)])+)", text.replace("\\\n", ""), re.M
    )
]


def examples_that_tests_run():
    """Return every example that some test receives through the mark `manual.runs`."""
    paths = [path for path in (ROOT / "tests").rglob("test_*.py") if "@runs(" in path.read_text()]
    modules = [importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)) for path in paths]
    tests = [test for module in modules for _, test in inspect.getmembers(module, inspect.isfunction)]
    marks = [mark for test in tests for mark in getattr(test, "pytestmark", []) if mark.kwargs.get("ids") == ["manual"]]
    return {value for mark in marks for value in mark.args[1][0].values}


def test_every_example_is_run_or_has_a_reason():
    run = examples_that_tests_run()
    excused = {example(*key) for key in NOT_RUN}
    runnable = {each for each in EXAMPLES if each.language not in ("", "yaml")}
    assert runnable - run - excused == set()
    assert run & excused == set()


@pytest.mark.parametrize(("page", "typed"), COMMANDS)
def test_agentvm_accepts_the_command(page, typed):
    command, words = AGENTVM_COMMAND, shlex.split(typed, comments=True)
    while words and not words[0].startswith("-") and hasattr(command, "list_commands"):
        command = command.get_command(None, words.pop(0))
    with command.make_context("agentvm", words) as context:
        assert context.args == []


@pytest.mark.parametrize(("page", "text"), [(page, text) for page, language, text in EXAMPLES if language == "yaml"])
def test_yaml_is_valid_in_a_stack_or_jobs_file(page, text):
    if text.startswith(HEADER):
        cloud_config_keys.check(CloudConfigDocument(page, text))
        return
    keys = yaml.safe_load(textwrap.dedent(text))
    if isinstance(keys, list):
        assert len(read_jobs(text.encode())) == len(keys)
        return
    keys = keys.get("config", keys)
    if keys.keys() <= Guest.model_fields.keys():
        keys = {"agent": keys}
    if not any(key.startswith("agentvm:") for key in keys):
        keys = {"agentvm:guests": keys}
    changes = {f"{name.removeprefix('agentvm:')}.{key}": value for name in keys for key, value in keys[name].items()}
    if changes.get("network.topology") == "vlan":
        stacks.lan(changes | {"template.address": "192.168.99.201", "guests.agent.address": "192.168.99.210"})
    elif "network.jump" in changes:
        stacks.isolated(changes)
    else:
        stacks.local({"network.topology": "isolated"} | changes)


@runs(guard=example("guardrails.md", "agentvm guard"))
def test_the_guard_prints_what_the_manual_shows(guard, tmp_path):
    typed, _, shown = guard.text.removeprefix("$ ").partition("\n")
    environment = {"PATH": f"{AGENTVM.parent}{os.pathsep}{os.defpath}", "HOME": str(tmp_path / "home")}
    done = subprocess.run(typed, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout + done.stderr == shown
