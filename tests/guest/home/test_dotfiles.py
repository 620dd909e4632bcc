"""What `home` takes from the workstation, and what it refuses."""

import os
from pathlib import Path

import pytest

from agentvm.guest import payload
from agentvm.guest.configure import Settings, guest_payload
from agentvm.project import dotfiles
from agentvm.project.keys import KeyPair
from agentvm.spec import guest_machine
from agentvm.steps import Configure
from tests.support import stacks

BODY = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0hJ3kL6"


def gather(*entries):
    home = stacks.local({"guests.agent.home": list(entries)}).guests["agent"].home
    return {str(place): file for place, file in dotfiles.gather("agent", home, Path.home() / "project").items()}


def test_files_and_directories_go_to_their_places(home_file):
    home_file(".claude/skills/a/run.sh", mode=0o700)
    home_file(".claude/skills/.git/config")
    home_file("project/files/tmux", "from the project")
    (Path.home() / ".vimrc").symlink_to(home_file("dotfiles/vimrc", "linked"))
    assert gather("~/.claude/skills/", "~/.vimrc", "files/tmux->~/.tmux.conf", "files -> ~") == {
        ".claude/skills/a/run.sh": dotfiles.Dotfile(b"mine\n", True),
        ".vimrc": dotfiles.Dotfile(b"linked", False),
        ".tmux.conf": dotfiles.Dotfile(b"from the project", False),
        "tmux": dotfiles.Dotfile(b"from the project", False),
    }


@pytest.mark.parametrize(
    "entry", ["vimrc", "/etc/vimrc", "~/", "~/../x", "a -> /etc/a", "a -> ~/../a", "~bob/a -> ~/a", "a ->", {"a": "b"}]
)
def test_an_entry_needs_a_place_in_the_home_directory(entry):
    assert "fix: write it like `~/.vimrc`" in stacks.refusal(gather, entry)


@pytest.mark.parametrize(
    "name",
    [
        *(".ssh", ".ssh/config", ".AWS/credentials", ".gnupg", ".kube/config", ".config/gh", ".docker/config.json"),
        *(".netrc", ".pypirc", ".git-credentials", ".env", "app/.env.local", ".env~", ".env-prod", "keys/id_rsa"),
        *(".claude.json", ".claude/.credentials.json", "project/.agentvm"),
    ],
)
def test_a_credential_is_refused_by_name_in_a_directory_through_a_link_and_as_a_place(home_file, name):
    refused = "no credential is copied"
    assert refused in stacks.refusal(gather, f"~/{name}")
    home_file("plain")
    assert refused in stacks.refusal(gather, f"~/plain -> ~/{name}")
    (Path.home() / "link").symlink_to(home_file(f"dotfiles/{name}"))
    assert refused in stacks.refusal(gather, "~/dotfiles")
    assert refused in stacks.refusal(gather, "~/link")


def test_a_credential_that_is_itself_a_link_is_known_by_where_it_leads(home_file):
    (Path.home() / ".aws").symlink_to(home_file("dotfiles/amazon/keys").parent)
    assert "~/dotfiles/amazon leads to a cloud's credentials" in stacks.refusal(gather, "~/dotfiles")


@pytest.mark.parametrize(
    "line",
    [
        pytest.param(KeyPair.generate().private, id="private key"),
        *(f"export X={start}{BODY}" for start in ("sk-ant-oat01-", "ghp_", "glpat-", "npm_")),
        f"//registry.npmjs.org/:_authToken={BODY}",
        f"url = https://me:{BODY}@example.org/",
    ],
)
def test_a_secret_is_refused_by_content_and_never_quoted(home_file, line):
    home_file(".npmrc", f"# first\n{line}\n")
    said = stacks.refusal(gather, "~/.npmrc")
    assert said.startswith("guests.agent.home: ~/.npmrc has a")
    assert "on line 2" in said
    assert line[-12:] not in said


def test_placeholders_for_secrets_are_copied(home_file):
    home_file("notes/.env.example", "KEY=sk-ant-...\n-----BEGIN PRIVATE KEY-----\nAKIAIOSFODNN7EXAMPLE\n")
    home_file("notes/.npmrc", "//registry.npmjs.org/:_authToken=${NPM_TOKEN}\n")
    assert len(gather("~/notes")) == 2


def test_what_cannot_be_copied_is_named(home_file, monkeypatch):
    (home_file("loop/a").parent / "again").symlink_to(".")
    (home_file("dangling/a").parent / "b").symlink_to("nowhere")
    os.mkfifo(home_file("odd/a").parent / "pipe")
    home_file("lines/a\nb")
    home_file("large", "x" * 2000)
    home_file("other", "other")
    for number in range(9):
        home_file(f"many/{number}")
    monkeypatch.setattr(dotfiles, "MOST_BYTES", 1999)
    monkeypatch.setattr(dotfiles, "MOST_PATHS", 9)
    for entries, words in {
        ("~/gone",): "~/gone: No such file",
        ("~/dangling",): "~/dangling/b: No such file",
        ("~/loop",): "a directory that it is in",
        ("~/odd",): "neither a file nor a directory",
        ("~/lines",): "unprintable",
        ("~/large",): "takes it over",
        ("~/many",): "over 9 files",
        ("~/other -> ~/work/a",): "is for repositories",
        ("~/other", "~/loop/a -> ~/other"): "two things",
        ("~/other", "~/loop/a -> ~/other/a"): "two things",
    }.items():
        assert words in stacks.refusal(gather, *entries)


def test_check_refuses_offline(cli, home_file, tmp_path):
    stacks.project(tmp_path, local=stacks.text(stacks.LOCAL, {"guests.agent.home": "rc -> ~/.rc"}))
    for arguments in (["check"], ["check", "stacks/Pulumi.local.yaml"]):
        (tmp_path / "rc").write_text("plain")
        assert cli(*arguments).status == 0
        (tmp_path / "rc").write_text(f"ghp_{BODY}")
        assert cli(*arguments).status == 2


def test_the_state_has_only_a_digest_and_needs_no_file(home_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A step looks for its project in the current directory.
    stack = stacks.local({"guests.agent.home": "~/.vimrc"})
    files, machine = stacks.project(tmp_path, local="").stack(), guest_machine(stack, "agent")
    settings, digests = Settings.for_guest(stack, "agent"), set()
    for content, mode in (("first", 0o644), ("second", 0o644), ("second", 0o755)):
        path = home_file(".vimrc", content, mode)
        digests.add(payload.digest(guest_payload(files, machine, settings)))
    assert len(digests) == 3
    assert "second" not in Settings.for_guest(stack, "agent").model_dump_json()

    path.unlink()
    inputs = {"stack": "local", "on": stack.host, "vm": "1", "machine": machine, "payload": "", "seed_key": ""}
    for stored in (settings.model_dump(), settings.model_dump(exclude={"home", "author"})):
        step = Configure.model_validate(inputs | {"settings": stored})
        assert step.inspect({}) is None
        assert step.remove({}) is None
