"""Helpers for tests that drive real git through shell scripts."""

import subprocess

PULLED = "refs/agentvm/agent/app"  # Where `pull` puts the refs of the repository `app` in the guest `agent`.
AS_TEXT = r"tr -dc '[:print:]\n'"


def sh(directory, script):
    """Run a bash script that must succeed, and return its output."""
    done = subprocess.run(["bash", "-ec", script], cwd=directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(name):
    """Return a script that commits a new file with this name."""
    return f"echo {name} > {name}; git add {name}; git commit -qm {name}"


def trap_hooks(pair):
    """Install hooks and helpers in the local repository, and return a file that appears if git runs one."""
    sprung = pair.home / "sprung"
    (hooks := pair.app / ".git/hooks").mkdir()
    for name in ("reference-transaction", "post-index-change", "pre-push", "tool"):
        (hooks / name).write_text(f"#!/bin/sh\ntouch {sprung}\n")
        (hooks / name).chmod(0o755)
    pair.here(f"for key in core.fsmonitor diff.external diff.x.textconv; do git config $key {hooks}/tool; done")
    return sprung
