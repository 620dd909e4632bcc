import os

import pytest

from agentvm.guest.deployment import Deployment
from agentvm.policy import exceptions
from agentvm.project import Project, mounts, shared
from tests.support.stacks import LOCAL, lan, local, project, refusal, text


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("XDG_") or name == "CLAUDE_CONFIG_DIR"]:
        monkeypatch.delenv(name)
    for name in ("src/app/docs", ".ssh", ".config/gh", "dotfiles/aws", ".cache/agentvm/images", ".claude/skills"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / ".aws").symlink_to("dotfiles/aws")
    (tmp_path / "src/keys").symlink_to("../.ssh")
    return tmp_path


def check(home, *entries, **more):
    demo = project(home / "infra/demo", local=text(LOCAL, {"guests.agent.mounts": list(entries), **more}))
    (demo.private("stacks") / "local").mkdir(parents=True)
    (demo.root / "data").mkdir()
    mounts.check_stack(demo, demo.stack().load())
    return Deployment(demo.stack(), demo.stack().load())


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("~", "your home"),
        ("/", "your home"),
        ("~/src/..", "your home"),
        ("~/.ssh", "credentials"),
        ("~/src/keys", "credentials"),
        ("~/.config", "an agent's own files"),
        ("~/dotfiles", "credentials"),
        ("~/.claude", "an agent's own files"),
        (".", "the stack"),
        ("~/infra", "the stack"),
        ("stacks", "the stack"),
        (".agentvm/stacks/local", "agentvm's state"),
        ("~/.cache/agentvm/images", "agentvm's state"),
        ("/etc", "the system's files"),
        ("~/absent", "is not a directory"),
    ],
)
def test_a_sensitive_or_missing_directory_cannot_be_mounted(home, path, cause):
    assert cause in refusal(check, home, path)


@pytest.mark.parametrize(
    "more",
    [
        {"guests.other.mounts": "~/src/app/docs"},
        {"guests.other.home": ["~/src/app/docs/a.md"]},
        {"guests.agent.home": "~/src"},
    ],
)
def test_nothing_is_read_from_where_a_guest_can_plant_a_link(home, more):
    assert "which a guest can write" in refusal(lambda: check(home, {"path": "~/src/app", "writable": True}, **more))


@pytest.mark.parametrize(("key", "file"), [("setup", "image/setup.sh"), ("cloud_config", "image/cloud-config.yaml")])
def test_a_guest_cannot_be_given_what_the_template_is_baked_from(home, key, file):
    (home / "infra/demo/image").mkdir(parents=True)
    shared = {"path": "image", "writable": True}
    assert f"template.{key}: {file} overlaps" in refusal(lambda: check(home, shared, **{f"template.{key}": file}))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (["~/src/app:rw"], "is more than a path"),
        (["~/src/app:/mnt/app"], "is more than a path"),
        ([{"path": "a", "rw": True}], "'rw' is not one of"),
        ([{"writable": True}], "is not a path"),
        ([{"path": "a", "name": "../etc"}], "is not a directory's name"),
        (["a/app", "b/app"], "two would be /mnt/app"),
    ],
)
def test_a_malformed_mount_is_refused(entries, cause):
    assert cause in refusal(local, {"guests.agent.mounts": entries})


def test_only_the_local_host_shares():
    assert "only the local host" in refusal(lan, {"guests.agent.mounts": "~/src/app"})


def test_a_mount_is_read_only_unless_stated_and_is_an_exception(home):
    deployment = check(home, "data", "~/.claude/skills", {"path": "~/src/app/", "writable": "yes", "name": "code"})
    assert exceptions(deployment.stack, "agent")[1::2] == [
        "data is shared read-only at /mnt/data, against promise 5",
        "~/src/app is shared writable at /mnt/code, against promise 5",
    ]
    found = [
        mounts.place_of(deployment.files.project, deployment.machine(None), home / d) for d in ("src/app/docs", "src")
    ]
    assert list(map(str, found)) == ["/mnt/code/docs", "None"]


def test_a_project_that_a_guest_planted_is_never_the_one_found(home, monkeypatch):
    own, planted = check(home, "~/src/app").files.project, project(home / "src/app/docs")
    monkeypatch.chdir(planted.root)
    assert Project.find() == planted
    shared.record_mounts(own.root, own.root / "vm", [home / "src/app"])
    assert Project.find() == own
    (own.root / "Pulumi.yaml").unlink()
    assert "has been shared with guests" in refusal(Project.find)


@pytest.mark.parametrize("content", ['{"cut', "[]", '{"project": "/a"}', '{"project": 1, "directories": []}'])
def test_a_damaged_mount_record_is_named(home, content):
    shared.record_mounts(home / "infra", home / "vm", [home / "src/app"])
    (note,) = home.rglob("shared/*.json")
    note.write_text(content)
    assert f"{note} is damaged" in refusal(Project.find)


def test_the_variable_names_the_project_from_anywhere(home, monkeypatch):
    own = project(home / "infra")
    monkeypatch.chdir(project(home / "src/app").root)
    monkeypatch.setenv("AGENTVM_PROJECT", "~/infra")
    assert Project.find() == own
    monkeypatch.setenv("AGENTVM_PROJECT", "~/src")
    assert "has no Pulumi.yaml" in refusal(Project.find)
