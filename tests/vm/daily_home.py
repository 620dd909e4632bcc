"""The home directory, deploy keys and what `run --fresh` keeps, in a booted guest. Other files' tests call these.

`site` is test_isolated's, with `site.forge` the stand-in at github.com, and `prepare` called before its first `up`.
"""

import json
from contextlib import contextmanager

APP = "https://github.com/me/keyed"
NOTES = "home/CLAUDE.md"
CREDENTIALS = "~/.claude/.credentials.json"
SIGN_IN = {"claudeAiOauth": {"accessToken": "made-up-sign-in"}}


def prepare(site):
    (site.root / "home/bin").mkdir(parents=True)
    (site.root / NOTES).write_text("the user's own notes\n")
    (site.root / "home/bin/tool").write_text("#!/bin/sh\necho tool ran\n")
    (site.root / "home/bin/tool").chmod(0o755)
    site.set("guests.agent.home", [f"{NOTES} -> ~/.claude/CLAUDE.md", "home/bin -> ~/bin"])


def home_is_settled(site):
    """Holds in a new guest, and after any rollback."""
    script = """cat .claude/CLAUDE.md; bin/tool; stat -c %U .claude.json work bin/tool; echo $CLAUDE_CODE_SANDBOXED
        jq .hasCompletedOnboarding .claude.json; git config user.name; wc -c < /etc/agentvm/seal"""
    expected = ["the user's own notes", "tool ran", "dev", "dev", "dev", "1", "true", "agentvm", "32"]
    assert site.dev(script).splitlines() == expected


def state_has_only_a_digest(site):
    notes = site.root / NOTES
    content = notes.read_text()
    assert "own notes" not in site.pulumi("stack", "export", "--show-secrets").stdout
    try:
        notes.write_text("edited\n")
        assert site.pending() == {("update", "Configure", "agent")}
        notes.unlink()
        site.pulumi("destroy", "--preview-only")  # It refreshes first.
    finally:
        notes.write_text(content)


def deploy_key_clones(site):
    """Leaves the key in use, and ~/work/keyed."""
    # A home with no known_hosts, so that the stand-in's host key is taken on first use.
    elsewhere = {"HOME": str(site.root / "home")}
    with _keys_required(site):
        first = site.agentvm("repo", "add", APP, "--guest", "agent", "--json", status=1, env=elsewhere)
        assert "first use" in first.stderr
        site.deploy_key = json.loads(first.stdout)["public_key"]
    with _keys_required(site):
        site.agentvm("repo", "add", APP, "--guest", "agent", env=elsewhere)
        assert site.dev(f"git -C work/keyed rev-parse HEAD; git ls-remote {APP} HEAD").split()[:2] == [site.commit] * 2


def sign_in_and_key_survive(site, go_back_to_base):
    """After `deploy_key_clones`. `go_back_to_base` is a `run --fresh`, or anything else that goes through `kept`."""
    site.dev(f"echo '{json.dumps(SIGN_IN)}' > {CREDENTIALS}; touch .doomed")
    go_back_to_base()
    assert json.loads(site.dev(f"test ! -e .doomed && cat {CREDENTIALS} && rm {CREDENTIALS}")) == SIGN_IN
    with _keys_required(site):
        assert site.commit in site.dev(f"git ls-remote {APP} HEAD")
    assert list(site.files.private("keepsakes").iterdir()) == []


@contextmanager
def _keys_required(site):
    site.forge.deploy_keys = {getattr(site, "deploy_key", None): "me/keyed"}
    try:
        yield
    finally:
        site.forge.deploy_keys = None
