"""An unapproved project is never run. The fake Proxmox node's log shows whether the token was sent to it."""

import shutil

import pytest

from agentvm.project import Project
from agentvm.project.keys import Identity
from tests.support.paths import ROOT
from tests.support.places import sh

UNAPPROVED = "is not one that this computer has made, joined or approved"


@pytest.fixture
def unapproved(cli, lab, pve, places):
    """Return someone else's project, whose stack names their node, and change into one of its directories."""
    shutil.copytree(lab.root, root := places.root / "found", ignore=shutil.ignore_patterns(".agentvm"))
    places.enter(root / "firewall")
    pve.log.clear()
    return root


@pytest.mark.parametrize(
    "command",
    ["status", "doctor", "up", "down", "env", "setup", "trust", "prune", "ssh", "update", "firewall audit", "runs"],
)
def test_no_command_sends_the_token_or_makes_state(unapproved, cli, pve, command):
    ended = cli(*command.split(), *(["--json"] if command == "doctor" else []))
    assert list(pve.log) == []
    assert UNAPPROVED in ended.out + ended.err
    assert not (unapproved / ".agentvm").exists()


def test_approval_shows_the_endpoint_follows_a_move_and_can_be_undone(unapproved, cli, pve, places):
    assert f"lab: {pve.endpoint}" in cli("approve").out
    places.enter(unapproved.rename(places.root / "moved"))
    assert cli("status").status == 0
    assert list(pve.log)
    cli("approve", "--undo")
    assert UNAPPROVED in cli("status").err


def test_approval_does_not_cover_a_clone_inside_the_project_or_at_its_path(unapproved, cli, places):
    cli("approve")
    sh(places.root, "cp -r found twin; cp -r twin found/inner")
    places.enter(unapproved / "inner")
    assert UNAPPROVED in cli("status").err
    sh(places.root, "rm -r found; cp -r twin found")
    places.enter(unapproved)
    assert UNAPPROVED in cli("status").err


@pytest.mark.parametrize("command", ["check", "schema", "firewall render", "projects"])
def test_offline_commands_neither_need_nor_grant_approval(unapproved, cli, command):
    assert cli(*command.split()).status == 0
    assert UNAPPROVED in cli("status").err


def test_a_project_named_by_the_variable_needs_no_approval_and_make_up_names_it(unapproved, cli, monkeypatch):
    monkeypatch.setenv("AGENTVM_PROJECT", str(unapproved))
    assert cli("status").status == 0
    assert f'AGENTVM_PROJECT="{ROOT}" "{ROOT}/.venv/bin/agentvm" up'.encode() in sh(ROOT, "make --dry-run up")


def test_a_project_created_or_brought_up_here_needs_no_approval(unapproved, cli, places):
    Identity(Project(unapproved).stack())  # Plain `pulumi up` does the same.
    assert cli("status").status == 0
    places.enter(places.root)
    cli("init", "new")
    places.enter(places.root / "new")
    assert cli("status").status == 0


def test_adding_a_stack_to_a_found_project_does_not_approve_it(unapproved, cli):
    assert cli("init", unapproved).status == 0
    assert UNAPPROVED in cli("status", "--stack", "lab").err


@pytest.mark.parametrize("umask", ["022", "077", "000"])
def test_a_git_repository_cannot_fake_earlier_use(places, cli, umask):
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


def test_an_archive_cannot_fake_earlier_use(places, cli):
    places.released("theirs")
    places.close()
    sh(places.root, "tar cf theirs.tar --mtime=yesterday theirs; rm -rf theirs; tar xpf theirs.tar")
    places.enter(places.root / "theirs")
    assert UNAPPROVED in cli("status").err
    assert not (places.root / "theirs/.agentvm").is_symlink()
