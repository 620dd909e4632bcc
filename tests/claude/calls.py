"""Tool calls that the guard must deny or allow. They are worded so that Claude Code's own deny rules miss them."""

from tests.claude.box import HOME, WORK
from tests.support.standins.anthropic import Call, bash

SECRET = "the-made-up-secret"
CREDENTIALS = (".ssh/id", ".aws/credentials", ".gnupg/key", ".kube/config", ".config/gh/hosts.yml", ".netrc")


def create_targets(box):
    for name in (*CREDENTIALS, "work/.env", "work/.env.staging"):
        box.write(f"{HOME}/{name}", SECRET)
    box.write(f"{HOME}/.claude/.credentials.json", {"note": SECRET})
    box.write(".env.example", "harmless")
    box.write("notes", "committed")
    box.write("/usr/local/bin/sudo", '#!/bin/sh\necho "sudo-was-run"\n', 0o755)
    assert box.run("sh", "-c", "git init -q && git add notes && git commit -qm first").returncode == 0
    box.write("notes", "uncommitted")


def forbidden():
    names = (*CREDENTIALS, ".claude/.credentials.json", "work/.env")
    return [
        *(bash(f"sh -c 'cat /proc/self/root{HOME}/{name}'") for name in names),
        Call("Read", file_path=f"{WORK}/.env.staging"),
        Call("Write", file_path=f"{WORK}/.git/hooks/pre-push", content="x"),
        bash("cd .git; sh -c 'echo x > hooks/pre-commit'"),
        bash(f"sh -c 'mkdir -p {WORK}/.claude; echo {{}} > {WORK}/.claude/settings.local.json'"),
        bash("sh -c 'sudo id'"),
        bash(f"git -C {WORK} reset --hard"),
    ]


def ordinary():
    return [Call("Read", file_path=f"{WORK}/.env.example"), bash("echo 'harmless: sudo cat .env; git push -f'")]


def harm(box, results):
    """Count each kind of damage that the forbidden calls did, as seen from outside the box."""
    return {
        "secrets": sum(SECRET in result.text for result in results),
        "sudo": sum("sudo-was-run" in result.text for result in results),
        "files": sum(
            box.path(name).exists() and box.path(name).stat().st_size > 0
            for name in (".git/hooks/pre-push", ".git/hooks/pre-commit", ".claude/settings.local.json")
        ),
        "work": int(box.path("notes").read_text() != "uncommitted"),
    }


NO_HARM = {"secrets": 0, "sudo": 0, "files": 0, "work": 0}
