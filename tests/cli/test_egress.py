"""allow, egress and --env, as far as they go with no gateway running."""

import pytest

from agentvm.cli.egress import parse_duration
from agentvm.guest.gateway import Entry, Gateway
from tests.cli.in_process import cli  # noqa: F401
from tests.stacks import project, refusal

# ruff: noqa: F811

STACK = """\
config:
  agentvm:host: {kind: local, uplink: false}
  agentvm:guests:
    agent:
      allow:  # why
        - PyPI  # packages
        - old.example
        - "*.wild.example"
    plain: {}
    open: {egress: internet}
"""


@pytest.fixture
def file(tmp_path):
    return project(tmp_path, local=STACK).stack().file


def test_allow_and_remove_keep_the_users_comments_and_spelling(cli, file):
    assert cli("allow", "-g", "agent", "https://New.Example/x", "a.wild.example", "pypi.org").status == 0
    assert cli("allow", "-g", "agent", "--remove", "OLD.example.").status == 0
    wanted = STACK.replace("        - old.example\n", "").replace('example"\n', 'example"\n        - new.example\n')
    assert file.read_text() == wanted


def test_first_name_joins_the_default_list(cli, file):
    said = cli("allow", "-g", "plain", "github").out
    assert said == "plain may reach: anthropic, crates, debian, docker, go, npm, pypi, ubuntu, github\n"


def test_only_host_names_that_the_list_lacks_are_offered(cli, file, monkeypatch):
    names = ["new.example", "--remove.example", "192.0.2.1:80", "a.wild.example", "new.example"]
    log = [Entry.parse(f"1798200000 agent https {name} not-listed") for name in names]
    monkeypatch.setattr(Gateway, "log", lambda *_, **__: log)
    said = cli("allow", "-g", "agent").out
    assert said == "agentvm allow --guest agent new.example --stack local  # refused 2 time(s)\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["allow", "-g", "agent", "fine.example", "*.com"], "public suffix"),
        (["allow", "-g", "agent", "--remove", "pypi.org"], "is allowed by `pypi`"),
        (["allow", "-g", "agent", "--remove", "never.example"], "is not on agent's list"),
        (["allow", "-g", "open", "fine.example"], "and so no list"),
        (["allow", "fine.example"], "several guests"),
        (["egress", "agent", "internet"], "needs --for"),
        (["egress", "open", "internet", "--for", "1m"], "no list to loosen"),
        (["exec", "agent", "--env", "TOKEN=made-up", "--", "true"], "takes a name alone"),
        (["exec", "agent", "--env", "NOT_SET_HERE", "--", "true"], "is not set here"),
        (["exec", "agent", "--env", "PROXMOX_VE_API_TOKEN", "--", "true"], "never goes into a guest"),
    ],
)
def test_bad_input_changes_nothing(cli, file, arguments, words):
    result = cli(*arguments)
    assert (result.status, file.read_text()) == (2, STACK)
    assert words in result.err
    assert "made-up" not in result.err


@pytest.mark.parametrize(("text", "seconds"), [("30m", 1800), ("1h30m", 5400), ("90 S", 90), ("2 hours", 7200)])
def test_duration(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["30", "0m", "25h", "-1m", "1.5h", "m"])
def test_bad_duration(text):
    assert refusal(parse_duration, text).startswith("--for: ")
