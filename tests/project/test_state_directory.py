"""A project keeps its state when it is moved or cleaned, and no copy of it can reach its machines by accident."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from agentvm.errors import FailedError
from agentvm.guest.deployment import Deployment
from agentvm.project import Project, shared
from agentvm.waiting import eventually
from tests.support.places import sh
from tests.support.stacks import refusal

DISK = ".agentvm/stacks/local/vms/agent/disk.qcow2"


def start_as_qemu(places, vm):
    """Start a process whose command line looks like that of the guest's QEMU, and return its id."""
    words = '-c "import time; time.sleep(600)" -name agent -qmp unix:qmp.sock'
    pid = places.start(vm, ["bash", "-c", f'exec -a qemu-system-x86_64 "$0" {words}', Path(sys.executable).resolve()])
    assert eventually(lambda: Path(f"/proc/{pid}/cmdline").read_text().startswith("qemu"), timeout=30)
    return pid


def test_git_clean_loses_nothing_and_the_link_comes_back(places):
    sh(root := places.running(), "git clean -xdfq; test ! -e .agentvm")
    assert places.power(root) == "running"
    assert (root / DISK).read_text() == "a week's work"
    assert not (root / ".agentvm/passphrase").resolve().is_relative_to(root)


@pytest.mark.parametrize("setup", ["true", "rm -rf .git; git init -q; git add Pulumi.yaml stacks .gitignore"])
def test_git_ignores_the_link_and_no_tracked_file_changes(places, setup):
    sh(root := places.running(), f"{setup}; git commit -qm Again --allow-empty")
    places.power(root)
    assert sh(root, "git status --porcelain") == b""


def test_git_ignores_the_link_in_a_repository_that_is_made_later_around_the_project(places):
    sh(root := places.running("outer/lab"), "rm -rf .git")
    places.power(root)
    sh(root.parent, "git init -q")
    places.power(root)
    assert b".agentvm" not in sh(root.parent, "git status --porcelain --untracked-files=all")


@pytest.mark.parametrize("then", ["true", "git clean -xdfq", "git clone -q . ../lab"])
def test_a_moved_project_goes_on_working(places, then):
    sh(moved := places.running().rename(places.root / "moved #1"), then)
    assert places.power(moved) == "running"
    assert (moved / DISK).exists()


def test_a_project_that_is_moved_to_another_file_system_goes_on_working(places, other_device):
    sh(places.root, f"mv {places.running()} {other_device}")
    assert places.power(other_device / "lab") == "running"


def test_a_project_that_is_restored_in_its_place_goes_on_working(places):
    root = places.running()
    sh(places.root, "tar cf lab.tar lab; rm -rf lab; tar xf lab.tar")
    assert places.power(root) == "running"


def test_a_shared_folder_and_an_ssh_include_follow_a_move(places, cli, monkeypatch):
    root = places.running()
    shared.record_mounts(root, Project(root).stack().private("vms", "agent"), [folder := places.checkout("shared")])
    places.enter(root)
    include = Path(json.loads(cli("ssh-config", "--json").out)["file"])
    named = next(line for line in include.read_text().splitlines() if "ProxyCommand" in line).split()[-3:]
    places.power(moved := root.rename(places.root / "moved"))

    places.enter(folder)
    assert Project.find().root == moved
    monkeypatch.setenv("XDG_STATE_HOME", str(places.root / "an editor's"))
    monkeypatch.setenv("AGENTVM_PROJECT", "")
    monkeypatch.setattr(Deployment, "connect", lambda self, *_: sys.exit(f"connects from {self.files.project.root}"))
    assert cli("proxy", *named).status == f"connects from {moved}"


COPIES = ["cp -a lab copy", "cp -r lab copy", "cp -rL lab copy", "git clone -q lab copy"]


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("command", [("status",), ("stop", "--force"), ("down", "--force"), ("up",), ("approve",)])
def test_a_copy_is_explained_and_touches_nothing(places, cli, how, command):
    root = places.running()
    sh(places.root, how)
    places.enter(places.root / "copy")
    ended = cli(*command)
    assert places.power(root) == "running"
    assert ended.status == 2
    assert f"is a copy of {root}" in ended.err
    assert "`agentvm separate`" in ended.err


def test_a_copy_is_refused_by_name_and_under_pulumi_but_can_be_checked(places, cli, monkeypatch):
    places.running()
    sh(places.root, "cp -a lab copy")
    copy = places.root / "copy"
    assert "is a copy of" in refusal(Project.around, copy)
    monkeypatch.setenv("AGENTVM_PROJECT", str(copy))
    assert "is a copy of" in cli("stop").err
    assert cli("check").status == 0


def test_a_copy_does_not_pass_for_the_original_that_has_moved(places, cli):
    places.running()
    sh(places.root, "cp -a lab copy; mv lab moved")
    places.enter(places.root / "copy")
    assert "`agentvm adopt`" in cli("stop").err
    assert places.power(places.root / "moved") == "running"


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_that_separates_has_no_machines_and_leaves_the_originals(places, cli, how):
    root = places.running()
    sh(places.root, how)
    places.enter(copy := places.root / "copy")
    assert cli("separate").status == 0
    if how.startswith(("git", "cp -r lab")):  # A git repository could have forged everything in these copies.
        assert "agentvm approve" in cli("status").err
        assert not (copy / ".agentvm/passphrase").exists()
        assert cli("approve").status == 0
    else:
        assert (copy / ".agentvm/passphrase").read_text() == "made up"
    assert places.power(copy) == "absent"
    assert places.power(root) == "running"
    assert sh(copy, "git status --porcelain --untracked-files=all | grep agentvm || true") == b""


def test_a_clone_that_separates_needs_no_passphrase_of_the_originals(places, cli):
    places.running()
    sh(places.root, "git clone -q lab copy")
    places.enter(copy := places.root / "copy")
    cli("separate")
    assert "encryptionsalt" not in (copy / "stacks/Pulumi.local.yaml").read_text()


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_that_adopts_has_the_machines_and_the_original_is_the_copy(places, cli, how):
    root = places.running()
    sh(places.root, how)
    places.enter(copy := places.root / "copy")
    assert cli("adopt").status == 0
    assert places.power(copy) == "running"
    assert f"is a copy of {copy}" in refusal(places.power, root)


def test_a_project_with_machines_neither_adopts_nor_separates(places, cli):
    first, second = places.running("first"), places.running("second")
    assert "has machines of its own" in cli("adopt", first).err
    assert "has a state of its own" in cli("separate").err
    assert "resembles no other" in cli("adopt").err
    for neither in ("nothing", places.checkout("never used")):
        places.enter(second)
        assert "holds no state" in cli("adopt", neither).err
    assert places.power(first) == "running"
    assert places.power(second) == "running"


def test_a_deleted_project_is_listed_and_can_be_adopted(places, cli):
    shutil.rmtree(root := places.running())
    other = places.checkout("other")
    (listed,) = json.loads(cli("projects", "--json").out)["projects"]
    assert listed["directory"] == str(root)
    assert listed["missing"] is True
    assert listed["running"] == ["local/agent"]
    assert "(moved or deleted)" in cli("projects").out
    assert f"agentvm adopt {listed['id']}" in cli("doctor", "--json").out
    assert cli("adopt", listed["id"]).status == 0
    assert places.power(other) == "running"


def test_another_project_at_a_deleted_ones_path_is_asked_to_choose(places, cli):
    shutil.rmtree(root := places.running())
    places.checkout("lab")
    assert f"follow the one that was at {root}" in cli("status").err


def test_init_at_a_deleted_projects_path_makes_a_new_one_and_says_what_is_left(places, cli):
    shutil.rmtree(root := places.running())
    places.enter(places.root)
    assert "an earlier project at this path still has machines" in cli("init", "lab").err
    assert places.power(root) == "absent"


def test_a_link_that_a_repository_supplies_is_replaced_or_refused(places, cli):
    first, second = places.running("first"), places.running("second")
    own = (second / ".agentvm").resolve()
    sh(second, "ln -sfn ../first/.agentvm .agentvm")
    places.power(second)
    assert (second / ".agentvm").resolve() == own

    for target in ("../first/.agentvm", (first / ".agentvm").resolve(), "/nowhere", "/"):
        sh(untrusted := places.checkout("untrusted"), f"ln -s {target} .agentvm")
        assert cli("stop").status == 2
        assert cli("approve").status == 2
        assert "agentvm separate" in refusal(Project(untrusted).private)
        shutil.rmtree(untrusted)
    assert places.power(first) == "running"


def test_a_directory_in_the_links_place_is_not_used(places):
    sh(root := places.running(), "rm .agentvm; mkdir .agentvm; echo known > .agentvm/passphrase")
    assert "should be a link" in refusal(places.power, root)
    shutil.rmtree(root / ".agentvm")
    assert places.power(root) == "running"


def test_a_venv_that_pulumi_made_while_the_link_was_gone_is_replaced(places):
    sh(root := places.running(), "git clean -xdfq; mkdir -p .agentvm/venv/bin")
    assert places.power(root) == "running"
    assert (root / DISK).exists()


def test_under_another_state_directory_the_machines_are_not_absent(places, cli, monkeypatch):
    root = places.running()
    monkeypatch.setenv("XDG_STATE_HOME", str(places.root / "other-state"))
    assert f"set XDG_STATE_HOME to {places.root / 'state'}" in cli("status").err
    assert cli("adopt").status == 0
    assert places.power(root) == "running"
    monkeypatch.setenv("XDG_STATE_HOME", str(places.root / "state"))
    assert places.power(root) == "running"


@pytest.mark.parametrize("gone", ["", "projects", "projects/*/"])
def test_a_state_directory_that_has_gone_is_explained_with_what_still_runs(places, cli, gone):
    root = places.running()
    pid = (root / DISK).with_name("qemu.pid").read_text().split()[0]
    sh(places.root, f"rm -rf state/agentvm/{gone}")
    assert f"`kill {pid}`" in cli("status").err
    assert cli("separate").status == 0
    assert cli("approve").status == 0
    assert cli("status").status == 0


@pytest.mark.parametrize("then", ["true", "git clean -xdfq"])
def test_an_emptied_entry_is_named_with_its_remedy(places, cli, then):
    sh(root := places.running(), then)
    (entry,) = places.root.glob("state/agentvm/projects/*.json")
    entry.write_text("")
    assert f"{entry} is damaged\nfix: run `agentvm adopt {entry.stem}`" in cli("status").err
    assert cli("adopt", entry.stem).status == 0
    assert places.power(root) == "running"


def test_a_qemu_whose_record_was_emptied_is_found_again(places):
    vm = ((root := places.running()) / DISK).parent
    pid = start_as_qemu(places, vm)
    (vm / "qemu.pid").write_text("")
    assert places.power(root) == "running"
    assert (vm / "qemu.pid").read_text().split()[0] == str(pid)


@pytest.mark.parametrize(("made", "deletion"), [("running", "rm -rf .agentvm/*"), ("released", "git clean -xdfq")])
def test_a_qemu_whose_files_were_deleted_is_neither_absent_nor_destroyed(places, cli, made, deletion, monkeypatch):
    root = getattr(places, made)()
    pid = start_as_qemu(places, (root / DISK).parent)
    sh(root, deletion)
    monkeypatch.setenv("AGENTVM_PROJECT", str(root))
    ended = cli("status")
    assert ended.status == 1
    assert f"agent still runs, as process {pid}" in ended.err
    with pytest.raises(FailedError, match="still runs"):
        (deployment := Deployment.open()).host.vm(deployment.machine("agent")).destroy()
