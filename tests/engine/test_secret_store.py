"""`agentvm secret`, with the real Pulumi CLI."""

import json
import re
import subprocess

import pytest

from agentvm.engine import secret_store
from agentvm.engine.cli import Engine
from agentvm.errors import InputError

pytestmark = pytest.mark.system

AWKWARD = " made-up \"'$HOME` # \N{SNOWMAN}\r\nsecond line\n"


def read(project, name):
    return secret_store.read(Engine(project.files), {name: "the.key"})[name]


def test_a_secret_comes_back_exactly_and_changes_only_its_own_lines(fresh, monkeypatch):
    fresh.run("env")
    before = fresh.files.file.read_text()
    started, start = [], subprocess.Popen.__init__
    monkeypatch.setattr(
        subprocess.Popen, "__init__", lambda self, *given, **more: started.append(given) or start(self, *given, **more)
    )

    ended = fresh.cli("secret", "set", "forge", stdin=f"{AWKWARD}\n")

    assert ended.out == "Stored forge. Nothing in the stack uses it yet.\n"
    assert read(fresh, "forge") == AWKWARD
    assert "agentvm:secret.forge" in str(started)
    assert "made-up" not in str(started)
    assert re.sub(r"  agentvm:secret.forge:\n    secure: \S+\n", "", fresh.files.file.read_text()) == before
    fresh.run("check")
    fresh.run("secret", "rm", "forge")
    assert fresh.files.file.read_text() == before


def test_a_command_gives_the_value_and_one_that_fails_changes_nothing(fresh):
    fresh.run("secret", "set", "forge", "--command", "echo 0012 | cat")

    assert "status 3" in fresh.refusal("secret", "set", "forge", "--command", "echo half; exit 3")
    assert "larger than 16 KiB" in fresh.refusal("secret", "set", "forge", "--command", "yes")
    assert "not UTF-8" in fresh.refusal("secret", "set", "forge", "--command", r"printf '\377'")
    assert "is empty" in fresh.refusal("secret", "set", "forge")
    assert read(fresh, "forge") == "0012"


@pytest.mark.parametrize("words", [("forge", "made-up"), ("forge=made-up",), ("forge", "--made-up")])
def test_a_value_among_the_arguments_is_refused_and_not_repeated(fresh, words):
    assert "made-up" not in fresh.refusal("secret", "set", *words)


def test_the_api_key_is_listed_as_absent_until_it_is_set(fresh):
    fresh.edit("stacks/Pulumi.lab.yaml", "    agent:", "    keyed: {api_key: true}\n    agent:")
    listed = {"name": "anthropic_api_key", "is_set": False, "used_by": ["guests.keyed.api_key"]}
    assert json.loads(fresh.run("secret", "list", "--json")) == {"secrets": [listed]}
    with pytest.raises(InputError, match=r"the\.key: the secret anthropic_api_key is not set"):
        read(fresh, "anthropic_api_key")

    fresh.cli("secret", "set", "anthropic_api_key", stdin="sk-ant-api03-made-up-for-the-tests\n")

    assert json.loads(fresh.run("secret", "list", "--json")) == {"secrets": [listed | {"is_set": True}]}
    assert Engine(fresh.files).secret("agentvm:anthropic_api_key") == "sk-ant-api03-made-up-for-the-tests"


def test_openais_key_is_checked_as_a_key_unless_the_stack_has_its_own_use_for_the_name(fresh):
    fresh.edit("stacks/Pulumi.lab.yaml", "    agent:", "    keyed: {secrets: {KEY: openai_api_key}}\n    agent:")
    fresh.run("secret", "set", "openai_api_key", "--command", "echo any text")
    fresh.run("secret", "set", "OPENAI_API_KEY", "--command", "echo another")
    assert read(fresh, "openai_api_key") == "any text"
    fresh.run("secret", "rm", "OPENAI_API_KEY")

    fresh.edit("stacks/Pulumi.lab.yaml", "secrets: {KEY: openai_api_key}", "api_key: [openai]")

    assert "is not an API key" in fresh.refusal("secret", "set", "openai_api_key", "--command", "echo any text")
    fresh.run("secret", "set", "OPENAI_API_KEY", "--command", "echo sk-proj-made-up-for-the-tests")
    listed = {"name": "openai_api_key", "is_set": True, "used_by": ["guests.keyed.api_key"]}
    assert json.loads(fresh.run("secret", "list", "--json")) == {"secrets": [listed]}
