"""The stack's keys for clean, reserved, tested and reported jobs."""

import pytest

from agentvm.guest.configure import Settings
from agentvm.policy.relays import plan_relays
from agentvm.spec import lasting_machines, secret_uses
from tests.support import stacks
from tests.support.stacks import refusal

APP = {"source": "~/src/app", "setup": "npm ci"}


def repo(**keys):
    return stacks.isolated({"repos.app": APP | keys}).repos["app"]


@pytest.mark.parametrize(
    ("key", "written", "read"),
    [
        ("files", ".env.test", (".env.test",)),
        ("files", ["./a//b", "a/b", "app/[id]/my key", ".gitignore"], ("a/b", "app/[id]/my key", ".gitignore")),
        ("artifacts", ["reports/**", "**/*.xml", "a?[0-9][!x][[]"], ("reports/**", "**/*.xml", "a?[0-9][!x][[]")),
        ("artifacts", ["reports/", "out/**/"], ("reports/**", "out/**")),
        ("setup_allow", "NPM, https://Example.org/a", ("npm", "example.org")),
    ],
)
def test_entries_are_normalized(key, written, read):
    assert getattr(repo(**{key: written}), key) == read


@pytest.mark.parametrize("key", ["files", "artifacts"])
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/etc/passwd", "is not inside the repository"),
        ("~/.ssh/id_ed25519", "is not inside the repository"),
        ("a/../../b", "is not inside the repository"),
        (".git/config", "is in .git"),
        ("sub/.GIT", "is in .git"),
        (".", "is not the path of a file"),
        ("a\nb", "is not the path of a file"),
        ("a" * 501, "is not the path of a file"),
        ("a\\b", "has a backslash"),
        ("a, b", "more than one path"),
        ({"a": "b"}, "more than one value"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_path_has_to_be_in_the_working_tree(key, path, cause):
    message = refusal(lambda: repo(**{key: [path]}))
    assert message.startswith(f"repos.app.{key}")
    assert cause in message


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"repos.app.files": "*.env"}, "is a pattern"),
        ({"repos.app.artifacts": "reports/**.xml"}, "has `**` as part of a name"),
        ({"repos.app.artifacts": "a[/]b"}, "has a `[` that is not closed"),
        ({"repos.app.artifacts": "a[!]"}, "has a `[` that is not closed"),
        ({"repos.app.artifacts": "*.{xml,html}"}, "which a pattern cannot use"),
        ({"repos.app.artifacts": "!secret"}, "which a pattern cannot use"),
        ({"repos.app.test": ["npm", "test"]}, "repos.app.test: ['npm', 'test'] is more than one value"),
        ({"repos.app.setup_allow": "nmp"}, "did you mean `npm`?"),
        ({"repos.app.setup_allow": "*.github.io"}, "covers the public suffix"),
        ({"repos.app.setup_allow": "npm", "repos.app.setup": " "}, "setup_allow: is open only during `setup`"),
        (
            {"repos.app.setup_allow": "npm", "repos.app.guest": "shut", "guests.shut": {"id": 211, "egress": "none"}},
            "repos.app.setup_allow: npm cannot be opened to shut, which has `egress: none`",
        ),
        ({"repos.app.setup_allow": "npm", "guests.agent.egress": "none"}, "npm cannot be opened to agent"),
        ({"guests.agent.reserved": True, "guests.agent.default": True}, "guests.agent.reserved: the default guest"),
        ({"guests.agent.clean": "always"}, "is neither true nor false"),
        ({"runs.webhook": "a b"}, "runs.webhook: this is not a secret's name"),
        ({"runs.webhook": "anthropic_api_key"}, "is the gateway's API key"),
    ],
)
def test_mistake_is_named(changes, message):
    assert message in refusal(stacks.isolated, {"repos.app": dict(APP)} | changes)


def test_setup_allow_needs_only_one_guest_that_can_have_it():
    stack = stacks.isolated({"repos.app": APP | {"setup_allow": "npm"}, "guests.shut": {"id": 211, "egress": "none"}})
    assert stack.repos["app"].setup_allow == ("npm",)


def test_clean_guest_shares_folders_only_read_only():
    assert stacks.local({"guests.agent": {"clean": True, "mounts": "~/notes"}}).guests["agent"].clean
    keys = {"clean": True, "mounts": [{"path": "~/notes", "writable": True}]}
    assert "no rollback undoes what a job writes" in refusal(stacks.local, {"guests.agent": keys})


@pytest.mark.parametrize("url", ["https://ntfy.sh/made-up", "ntfy.sh/made-up"])
def test_webhook_url_is_refused_without_being_quoted(url):
    message = refusal(stacks.isolated, {"runs.webhook": url})
    assert "agentvm secret set" in message
    assert "made-up" not in message


def test_no_machine_gets_the_webhook():
    assert list(secret_uses.uses(stacks.isolated({"runs.webhook": "ntfy"}))) == [("ntfy", "runs.webhook", None)]


def test_keys_change_nothing_that_a_machine_is_given():
    keys = {"setup_allow": "github", "test": "npm test", "files": ".env", "artifacts": "out/**"}
    changes = {"guests.agent.clean": True, "guests.agent.reserved": True, "runs.webhook": "ntfy"}
    before, after = stacks.isolated(), stacks.isolated({"repos.app": APP | keys} | changes)
    assert lasting_machines(after) == lasting_machines(before)
    assert Settings.for_guest(after, "agent") == Settings.for_guest(before, "agent")
    assert plan_relays(after, ()) == plan_relays(before, ())
