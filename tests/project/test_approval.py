"""A project that is merely found is not used. The fake node shows whether the token went to it."""

import shutil

import pytest

from agentvm.project import Project
from agentvm.project.keys import Identity
from tests.support.paths import ROOT
from tests.support.places import sh

UNAPPROVED = "is not one that this computer has made, joined or approved"


@pytest.fixture
def found(cli, lab, pve, places):
    """Somebody's repository, with a stack that names their node. The user is in one of its directories."""
    shutil.copytree(lab.root, root := places.root / "found", ignore=shutil.ignore_patterns(".agentvm"))
    places.enter(root / "firewall")
    pve.log.clear()
    return root


@pytest.mark.parametrize(
    "command",
    ["status", "doctor", "up", "down", "env", "setup", "trust", "prune", "ssh", "update", "firewall audit", "runs"],
)
def test_no_command_sends_the_token_or_makes_state(found, cli, pve, command):
    ended = cli(*command.split(), *(["--json"] if command == "doctor" else []))
    assert list(pve.log) == []
    assert UNAPPROVED in ended.out + ended.err
    assert not (found / ".agentvm").exists()


def test_approval_shows_the_endpoint_follows_a_move_and_can_be_undone(found, cli, pve, places):
    assert f"lab: {pve.endpoint}" in cli("approve").out
    places.enter(found.rename(places.root / "moved"))
    assert cli("status").status == 0
    assert list(pve.log)
    cli("approve", "--undo")
    assert UNAPPROVED in cli("status").err


def test_approval_is_not_for_what_is_cloned_into_the_project_or_in_its_place(found, cli, places):
    cli("approve")
    sh(places.root, "cp -r found twin; cp -r twin found/inner")
    places.enter(found / "inner")
    assert UNAPPROVED in cli("status").err
    sh(places.root, "rm -r found; cp -r twin found")
    places.enter(found)
    assert UNAPPROVED in cli("status").err


@pytest.mark.parametrize("command", ["check", "schema", "firewall render", "projects"])
def test_what_contacts_nothing_needs_none_and_gives_none(found, cli, command):
    assert cli(*command.split()).status == 0
    assert UNAPPROVED in cli("status").err


def test_a_project_that_is_named_needs_none_and_make_up_names_it(found, cli, monkeypatch):
    monkeypatch.setenv("AGENTVM_PROJECT", str(found))
    assert cli("status").status == 0
    assert f'AGENTVM_PROJECT="{ROOT}" "{ROOT}/.venv/bin/agentvm" up'.encode() in sh(ROOT, "make --dry-run up")


def test_a_project_that_this_computer_made_or_has_had_up_needs_none(found, cli, places):
    Identity(Project(found).stack())  # As plain `pulumi up` does.
    assert cli("status").status == 0
    places.enter(places.root)
    cli("init", "new")
    places.enter(places.root / "new")
    assert cli("status").status == 0


def test_adding_a_stack_to_a_found_project_does_not_approve_it(found, cli):
    assert cli("init", found).status == 0
    assert UNAPPROVED in cli("status", "--stack", "lab").err


@pytest.mark.parametrize("umask", ["022", "077", "000"])
def test_a_repository_cannot_carry_the_signs_of_use(places, cli, umask):
    sh(theirs := places.released("theirs"), "git add -f .agentvm; git commit -qm State")
    places.close()
    sh(places.root, f"umask {umask}; git clone -q theirs clone; rm -rf {theirs}")
    places.enter(clone := places.root / "clone")
    assert cli("check").status == 0
    for command in ("status", "approve"):
        assert "was not made by agentvm here" in cli(command).err
    assert sh(clone, "git status --porcelain") == b""
    assert cli("separate").status == 0
    assert UNAPPROVED in cli("status").err
    assert not (clone / ".agentvm/passphrase").exists()


def test_an_archive_cannot_either(places, cli):
    places.released("theirs")
    places.close()
    sh(places.root, "tar cf theirs.tar --mtime=yesterday theirs; rm -rf theirs; tar xpf theirs.tar")
    places.enter(places.root / "theirs")
    assert UNAPPROVED in cli("status").err
    assert not (places.root / "theirs/.agentvm").is_symlink()
