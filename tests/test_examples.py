"""The manual's examples. Those that need a guest are parsed here; tests/vm/test_lan.py runs the restore drill."""

import os
import re
import shlex
import subprocess
import textwrap

import pytest
import typer
import yaml

from agentvm.cli import app
from agentvm.spec import Guest
from agentvm.spec.jobs import read_jobs
from tests import stacks
from tests.conftest import AGENTVM, ROOT
from tests.manual import PAGES, examples

BLOCKS = [(page.name, language, text) for page in PAGES for language, text in examples(page)]
COMMANDS = [
    (page, found.strip())
    for page, language, text in BLOCKS
    if language in ("sh", "console")
    for found in re.findall(
        r"(?:^|^\$ |&& |\$\()agentvm ((?:\"[^\"]*\"|'[^']*'|[^\n|>&)])+)", text.replace("\\\n", ""), re.M
    )
]


@pytest.mark.parametrize(("page", "typed"), COMMANDS)
def test_command_is_one_that_agentvm_takes(page, typed):
    command, words = typer.main.get_command(app), shlex.split(typed, comments=True)
    while words and not words[0].startswith("-") and hasattr(command, "list_commands"):
        command = command.get_command(None, words.pop(0))
    with command.make_context("agentvm", words) as context:
        assert context.args == []


@pytest.mark.parametrize(("page", "text"), [(page, text) for page, language, text in BLOCKS if language == "yaml"])
def test_yaml_is_valid_where_it_would_stand(page, text):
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


@pytest.mark.parametrize("words", ["agentvm guard", "agentvm firewall explain"])
def test_offline_example_prints_what_the_manual_shows(words, tmp_path):
    (text,) = [text for _, language, text in BLOCKS if language == "console" and words in text]
    typed, _, shown = text.removeprefix("$ ").partition("\n")
    project = stacks.project(tmp_path, local=(ROOT / "stacks/Pulumi.local.yaml").read_text())
    environment = {"PATH": f"{AGENTVM.parent}{os.pathsep}{os.defpath}", "HOME": str(tmp_path / "home")}
    done = subprocess.run(typed, shell=True, cwd=project.root, env=environment, capture_output=True, text=True)
    assert done.stdout + done.stderr == shown
