"""The settings that stacks share reach every command that reads or edits a stack."""

import json

import pytest

from agentvm.project import edit, releases
from agentvm.project.releases import Release
from agentvm.spec import Download
from tests.spec.test_schema import schema_errors
from tests.support import stacks
from tests.support.git_shell import sh

SHARED = """\
config:
  agentvm:host: {kind: local, uplink: false}
  agentvm:template: {claude: 2.1.1}
  agentvm:guests:
    agent: {memory: 1GiB, cores: 3, allow: [npm]}
"""
MEMBER = "config:\n  agentvm:shared: all\n"


@pytest.fixture
def project(tmp_path, cli):
    own = MEMBER + "  agentvm:template:\n  agentvm:guests:\n    agent: {cores: 1, allow: [pypi]}\n"
    project = stacks.project(tmp_path, one=MEMBER, two=own, alone=stacks.text(stacks.LOCAL))
    (tmp_path / "stacks/all.shared.yaml").write_text(SHARED)
    return project


@pytest.fixture
def shared(project):
    return project.root / "stacks/all.shared.yaml"


def test_a_stacks_own_key_replaces_only_that_key(project):
    one, two, alone = (project.stack(name).load() for name in ("one", "two", "alone"))

    assert (one.guests["agent"].cores, one.guests["agent"].allow) == (3, ("npm",))
    assert (two.guests["agent"].cores, two.guests["agent"].allow) == (1, ("pypi",))
    assert two.guests["agent"].memory == 1024
    assert two.template.claude == "2.1.1" != alone.template.claude


def test_settings_that_name_a_shared_file_are_never_parsed_without_it():
    assert "were not read" in stacks.refusal(stacks.read, MEMBER)


def test_the_schema_takes_both_files():
    assert schema_errors(MEMBER) == []
    assert schema_errors(SHARED) == []
    assert schema_errors(MEMBER.replace("all", "../all"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "shared: all.shared.yaml: No such file"),
        ("", "all.shared.yaml: this is not a stack file"),
        (SHARED.replace("cores: 3", "cores: many"), "Pulumi.one.yaml with all.shared.yaml: guests.agent.cores"),
        (SHARED.replace("[npm]", ""), "guests.agent.allow: has no value"),
        (SHARED + "  agentvm:shared: all\n", "agentvm:shared: cannot be shared"),
        (SHARED + "  agentvm:token: {secure: v1:sealed}\n", "agentvm:token: cannot be shared"),
        (SHARED + "  pulumi:tags: {a: b}\n", "pulumi:tags: cannot be shared"),
    ],
)
def test_check_names_what_is_wrong_with_the_shared_file(cli, shared, text, said):
    shared.unlink() if text is None else shared.write_text(text)

    result = cli("check", "--stack", "one")

    assert result.status == 2
    assert said in result.err


@pytest.mark.parametrize("name", ["../all", "[all]", "/etc/all"])
def test_only_a_file_beside_the_stack_can_be_named(project, name):
    project.stack("one").file.write_text(MEMBER.replace("all", name))
    assert "is not a name" in stacks.refusal(project.stack("one").load)


def test_an_edit_shows_in_the_review_of_each_stack_that_follows_it(cli, project, shared):
    sh(project.root, "git init -q; git add -A; git -c user.name=A -c user.email=a@example.org commit -qm First")
    shared.write_text(SHARED.replace("[npm]", "[npm, new.example.org]"))

    reviewed = cli("preview", "--against", "HEAD", "--json")

    assert [each["stack"] for each in json.loads(reviewed.out)["stacks"]] == ["one"]
    assert "new.example.org" in reviewed.out
    assert "new.example.org" in cli("firewall", "diff", "HEAD", "--stack", "one").out


def test_allow_adds_to_the_shared_list_for_one_stack_alone_and_says_so(cli, project, shared):
    result = cli("allow", "--stack", "one", "-g", "agent", "new.example.org")

    assert result.status == 0, result
    assert project.stack("one").load().guests["agent"].allow == ("npm", "new.example.org")
    assert "one gets its own guests.agent.allow" in result.err
    assert shared.read_text() == SHARED


def test_setting_the_value_that_is_shared_makes_no_copy_of_it(project):
    edit.set_key(project.stack("one"), ("guests", "agent", "allow"), ["npm"])
    assert project.stack("one").file.read_text() == MEMBER


def test_an_update_keeps_the_pin_that_the_other_stacks_use(project):
    pin = {"url": "https://registry.example/claude.tgz", "checksum": "sha256:" + "0" * 64}
    (project.root / "pins.json").write_text(json.dumps({"claude-2.1.1": pin}))
    release = Release("Claude Code", "2.1.1", "2.1.2", "claude-2.1.2", Download(**pin), "claude")

    for change in releases.edits(project.stack("one"), [release], None):
        change.apply()

    assert [project.stack(name).load().template.claude for name in ("one", "two")] == ["2.1.2", "2.1.1"]
    assert json.loads((project.root / "pins.json").read_text()).keys() >= {"claude-2.1.1", "claude-2.1.2"}
