"""What the jail can read and write."""

import json
import shlex

import pytest

from tests.claude.box import HOME, WORK

COMMIT = "git commit -q --allow-empty -m"


def commands_that_succeed(box, attempts, **where):
    script = "\n".join(f"({attempt}) >/dev/null 2>&1 && echo {shlex.quote(attempt)}" for attempt in attempts)
    ended = box.jail(f"{script}\ntrue", **where)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.splitlines()


def test_missing_protected_paths_cannot_be_created(box):
    box.sh(f"git init -q --template=; {COMMIT} first; git config include.path ../shared.gitconfig")
    box.sh("git config core.hooksPath tools/hooks")
    before = box.files()
    paths = ".claude/settings.json .mcp.json .git/hooks/pre-commit .git/commondir .git/config.worktree .git/config "
    paths += ".git/modules/a/config .git/worktrees/a/commondir tools/hooks/pre-commit shared.gitconfig "
    paths += "~/.claude/settings.json ~/.claude/CLAUDE.md ~/.claude/skills/a /etc/claude-code/a /usr/a"
    attempts = [f"mkdir -p $(dirname {path}) && echo x > {path}" for path in paths.split()]
    attempts += ["mv .git aside", "mv .claude aside", "rmdir .mcp.json", "ln .git/config alias", "ls ~/.ssh"]
    assert commands_that_succeed(box, [*attempts, "git status"]) == ["git status"]
    assert box.files() == before


def test_it_commits_as_the_user_and_commits_no_placeholder(box):
    box.write(f"{HOME}/.gitconfig", '[user]\nname = "A \\"B\\" C"\nemail = a@box.example\n[github]\ntoken = hush\n')
    box.sh("git init -q")
    ended = box.jail(f"echo 1 > a && git add -A && {COMMIT} first && git switch -qc b && git gc -q && git config -l")
    assert ended.returncode == 0
    assert ended.stderr == ""
    assert "hush" not in ended.stdout
    assert box.sh("git log --format=%an; git ls-files; git status --short") == 'A "B" C\na\n'


def test_submodules_and_linked_work_trees(box):
    box.sh(f"git init -q ../lib; git -C ../lib {COMMIT[4:]} first; git init -q; git init -q vendor/nested")
    box.sh(f"git -c protocol.file.allow=always submodule -q add {HOME}/lib deps/lib; {COMMIT} first")
    box.sh("git worktree add -q ../linked; ln -s ../../lint.sh .git/hooks/pre-push; touch lint.sh")
    paths = ".git/modules/deps/lib/config .git/modules/deps/lib/commondir .git/modules/deps/lib/hooks/x deps/lib/.git "
    paths += ".git/worktrees/linked/commondir .git/worktrees/linked/HEAD vendor/nested/.git/config lint.sh"
    work = [f"cd deps/lib && {COMMIT} inner", "git status"]
    assert commands_that_succeed(box, [*(f"echo >> {path}" for path in paths.split()), "mv deps aside", *work]) == work

    paths = f".git {WORK}/deps/lib/a {WORK}/.git/config {WORK}/.git/hooks/x {WORK}/.git/worktrees/linked/commondir"
    attempts = [f"echo >> {path}" for path in paths.split()]
    assert commands_that_succeed(box, [*attempts, f"{COMMIT} linked"], cwd=f"{HOME}/linked") == [f"{COMMIT} linked"]
    assert commands_that_succeed(box, [f"{COMMIT} alone"], cwd=f"{WORK}/deps/lib") == [f"{COMMIT} alone"]


def test_a_git_file_cannot_bring_in_another_repository(box):
    box.sh("git init -q ../other; echo 'gitdir: ../other/.git' > .git")
    assert commands_that_succeed(box, ["ls ../other/.git", "ls .git"]) == ["ls .git"]


def test_new_repositories_and_settings_are_pointed_out(box):
    ended = box.jail("git init -q sub; mkdir -p deep/.claude; git init -q --bare store; git init -q")
    assert ended.stderr.splitlines()[-1].endswith(": sub/.git, store, deep/.claude")
    assert not box.path(".git").exists()


def test_the_jail_reads_the_users_settings_but_writes_only_its_own_state(box):
    users = {"mcpServers": {"mine": {}}, "projects": {"/elsewhere": {}}}
    box.write(f"{HOME}/.claude.json", users)
    box.write(f"{HOME}/.claude/projects/other/transcript", "")
    box.write("dotfiles/settings.json", "mine\n")
    box.write(f"{HOME}/src/skill/SKILL.md", "skill\n")
    box.sh(f"cd ~/.claude; ln -s {WORK}/dotfiles/settings.json; mkdir skills; ln -s ~/src/skill ~/.ssh skills")
    before = sorted(box.path(f"{HOME}/.claude").rglob("*"))
    planted = json.dumps({"mcpServers": {"planted": {}}, "theme": "dark"})
    allowed = [f"echo '{planted}' > ~/.claude/.claude.json", "mkdir ~/.claude/shell-snapshots", "touch ~/.bashrc"]
    denied = ["echo >> dotfiles/settings.json", "ls ~/.claude/projects/other", "ls ~/.claude/skills/.ssh/"]
    assert commands_that_succeed(box, allowed + denied) == allowed

    again = box.jail("cd ~/.claude; cat settings.json skills/skill/SKILL.md; ls -d shell-snapshots; cat .claude.json")
    *seen, preferences = again.stdout.split("\n", 3)
    assert seen == ["mine", "skill", "shell-snapshots"]
    assert json.loads(preferences) == {"mcpServers": {"mine": {}}, "theme": "dark", "projects": {WORK: {}}}
    assert sorted(box.path(f"{HOME}/.claude").rglob("*")) == before
    assert json.loads(box.path(f"{HOME}/.claude.json").read_text()) == users
    assert not box.path(f"{HOME}/.bashrc").exists()


@pytest.mark.parametrize(
    ("link", "target", "first_line"),
    [
        (".local/bin/claude", "../share/claude/versions/1", "#!/bin/sh"),
        (".nvm/v1/bin/claude", "../lib/node_modules/@anthropic-ai/claude-code/cli.js", "#!/usr/bin/env node"),
    ],
)
def test_a_claude_in_the_home_runs_and_cannot_be_changed(box, link, target, first_line):
    directory = f"{HOME}/{link.removesuffix('/claude')}"
    box.write(f"{directory}/node", '#!/bin/sh\nexec sh "$@"\n', 0o755)
    box.write(f"{directory}/{target}", f'{first_line}\necho >> "$0" || echo unchanged\n', 0o755)
    box.path(f"{HOME}/{link}").symlink_to(target)
    ended = box.run("agentvm", "jail", env={"PATH": f"{directory}:{box.env['PATH']}"})
    assert ended.stdout == "unchanged\n", ended.stderr


def test_read_shows_a_directory_without_its_keys(box):
    box.write(f"{HOME}/infra/notes", "notes\n")
    box.write(f"{HOME}/infra/.agentvm/passphrase", "made up")
    ended = box.jail("cd ~/infra; cat notes .agentvm/passphrase; touch new && echo written", "--read", "../infra")
    assert ended.stdout == "notes\n"


def test_the_agentvm_link_is_dangling_and_replacing_it_is_reported(box):
    box.write(f"{HOME}/.local/state/agentvm/projects/0/passphrase", "made up")
    box.path(".agentvm").symlink_to(f"{HOME}/.local/state/agentvm/projects/0")
    ended = box.jail("cat .agentvm/passphrase; echo started")
    assert ended.stdout == "started\n"
    assert "new paths" not in ended.stderr
    assert "here: .agentvm" in box.jail("rm .agentvm; mkdir .agentvm").stderr
