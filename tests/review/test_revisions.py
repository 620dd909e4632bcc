"""`agentvm preview --against`, on a project that this computer has never approved or used."""

import json
import socket

import pytest

from agentvm.policy import OPTIONS, fw
from agentvm.spec import Template, names
from tests.support import stacks
from tests.support.manual import example, runs
from tests.support.repository import Repository

UNKNOWN_WORK = "# Unfetched work is not known here. `up` refuses to delete a guest that holds any."
KEPT_DISKS = "# Existing guests keep their disks until `agentvm rebuild`."
BAKE = "! bake an image, unless the host has it cached"
CLAUDE = f"claude-{Template.model_fields['claude'].default}"


@pytest.fixture
def repo(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    repo = Repository(tmp_path / "repo")
    repo.declare()
    repo.write("__main__.py", "raise SystemExit('the program ran')\n")
    repo.commit()
    monkeypatch.chdir(repo.root)
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("it is meant to work offline"))
    return repo


@pytest.fixture
def preview(cli):
    def run(*arguments, against="HEAD"):
        result = cli("preview", "--against", against, *arguments)
        assert result.status == 0, result.err
        return result.out

    return run


def unwrapped(text):
    """Return the lines after the heading, with each wrapped line whole again."""
    for sign in "+-!~#":
        text = text.replace(f"\n{sign}     ", " ")
    return text.splitlines()[1:]


def pin(url):
    return {"url": url, "checksum": "sha256:" + "0" * 64}


EDITS = [
    (
        {"guests.agent.allow": [*names.DEFAULT_ALLOW, "example.org"]},
        ["+ agent can now reach example.org", "+ agent can now send data out by example.org"],
    ),
    ({"guests.agent.allow": names.DEFAULT_ALLOW[:-1]}, ["- agent can no longer reach the preset ubuntu"]),
    ({"guests.agent.memory": "8G"}, ["! restart agent: memory is now 8GiB, and was 4GiB"]),
    (
        {"network.slots": 9},
        ["! restart gateway, which interrupts every guest's connections: slots is now 9, and was 8"],
    ),
    (
        {"network.workstations": ["192.168.1.60"]},
        [
            "+ 192.168.1.60 can now reach agent by SSH and Mosh",
            "- 192.168.1.50 can no longer reach agent by SSH and Mosh",
            "! restart gateway, which interrupts every guest's connections: "
            "its firewall allows less, and open connections must end",
        ],
    ),
    ({"guests.agent.ports": ["8080:80"]}, ["~ agent: ports gains localhost:8080 to its port 80"]),
    ({"guests.agent.id": 211}, ["! replace agent: id is now 211, and was 210", UNKNOWN_WORK]),
    ({"guests.agent": stacks.ABSENT}, ["- delete agent", UNKNOWN_WORK]),
    (
        {"guests.agent.disk": "16GiB"},
        [
            "! restart agent: disk is now 16GiB, and was 32GiB",
            "# `up` will refuse this, since agent's disk cannot shrink.",
        ],
    ),
    ({"template.packages": ["jq"]}, [f"{BAKE}: template.packages is now jq, and was unset", KEPT_DISKS]),
    ({"template.setup": "one\ntwo\n"}, [f"{BAKE}: a change to template.setup", KEPT_DISKS]),
    ({"template.id": 9100}, ["~ template.id is now 9100, and was 9000"]),
    ({"runs.notify": "say done"}, ["~ runs.notify is now say done, and was unset"]),
    ({"guests.agent.home": ["~/.vimrc"]}, ["~ agent: home gains ~/.vimrc"]),
    ({"guests.agent.clean": True}, ["~ guests.agent.clean is now true, and was unset"]),
    (
        {"repos.app": {"source": ".", "setup": "make", "setup_allow": ["npm", "rubygems", "example.org"]}},
        [
            "+ agent can now reach example.org; the preset rubygems, during the set-up of app alone",
            "+ agent can now send data out by example.org, during the set-up of app alone",
            "~ repos.app.source is now ., and was unset",
            "~ repos.app.setup is now make, and was unset",
            "~ repos.app.setup_allow is now npm rubygems example.org, and was unset",
        ],
    ),
]


@pytest.mark.parametrize(("changes", "lines"), EDITS)
def test_an_edit_is_summarised(repo, preview, changes, lines):
    repo.declare(changes)
    assert unwrapped(preview()) == lines


def test_nothing_is_written(repo, preview, tmp_path):
    repo.declare({"guests.agent.id": 211})
    preview()
    assert repo.git("status", "--porcelain", "--ignored") == " M infra/agents/stacks/Pulumi.home.yaml\n"
    assert not (tmp_path / "state").exists()


def test_twenty_new_guests_fit_on_a_screen_with_all_their_reach(repo, preview):
    guests = {f"guests.worker-{number}": {"id": 300 + number} for number in range(20)}
    guests["guests.worker-7"] |= {"allow": [*names.DEFAULT_ALLOW, "example.org"]}
    repo.declare({"network.slots": 30, **guests})
    text = preview()
    assert len(text.splitlines()) <= 20
    assert "+ worker-7 can now reach example.org" in text
    assert unwrapped(text)[0].endswith(f"worker-19 can now reach the presets {', '.join(names.DEFAULT_ALLOW)}")


def test_a_guest_that_is_listed_first_moves_no_other(repo, preview):
    repo.declare({"guests": {"first": {"id": 211}, "agent": {"id": 210}}})
    (stack,) = json.loads(preview("--json"))["stacks"]
    assert [(each["name"], each["action"]) for each in stack["machines"]] == [("first", "create")]


@pytest.mark.parametrize(
    ("held", "slot", "line"),
    [
        (None, 1, "! replace agent: unless it is in slot 1 already"),
        (3, 1, "! replace agent: slot is now 1, and was 3"),
        (3, 3, None),
    ],
)
def test_a_slot_is_known_only_from_the_roster(repo, preview, held, slot, line):
    if held:
        repo.write("stacks/home.computers.json", json.dumps({"owner": "0" * 10, "slots": {"agent": held}}))
        repo.commit()
    repo.declare({"guests.agent.slot": slot})
    assert unwrapped(preview()) == ([line, UNKNOWN_WORK] if line else [])


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("scripts/setup.sh", "echo new\n", "a change to scripts/setup.sh (template.setup)"),
        ("pins.json", json.dumps({CLAUDE: pin("https://other.example/c")}), "pinned to https://other.example/c"),
        ("pins.json", json.dumps({"uv": pin("https://other.example/uv")}), "uv is now pinned to https://other.example"),
        ("patches.json", '{"requested": "2026-01-01T00:00:00Z"}', "a change to patches.json"),
    ],
)
def test_a_file_that_the_image_is_made_from_bakes(repo, preview, name, content, reason):
    repo.declare({"template.setup": "scripts/setup.sh"})
    repo.write("scripts/setup.sh", "echo old\n")
    repo.commit()
    repo.write(name, content)
    (stack,) = json.loads(preview("--json"))["stacks"]
    assert stack["bakes"]
    assert reason in stack["template"]


def test_a_pin_that_the_template_does_not_use_bakes_nothing(repo, preview):
    repo.write("pins.json", json.dumps({"node-22": pin("https://other.example/node")}))
    assert preview() == "No stack has changed.\n"


def test_a_changed_dotfile_and_program_are_named(repo, preview):
    repo.declare({"guests.agent.home": ["dotfiles -> ~/.config"]})
    repo.commit()
    repo.write("dotfiles/vimrc", "set number\n")
    repo.write("__main__.py", "print('hello')\n")
    assert unwrapped(preview()) == [
        "~ agent: home gets the changed dotfiles",
        "! read these changed files yourself: __main__.py",
    ]


def test_a_projects_file_cannot_hide_what_a_preset_allows(repo, preview):
    repo.write("firewall/allow/github.txt", "")
    repo.declare({"guests.agent.allow": [*names.DEFAULT_ALLOW, "github"]})
    assert "+ agent can now reach the preset github" in preview()


def test_every_changed_stack_is_covered_unless_one_is_named(repo, preview):
    for name in ("gone", "same"):
        repo.declare(name=name)
    repo.commit()
    (repo.root / "stacks/Pulumi.gone.yaml").unlink()
    repo.declare({"guests.agent.sudo": True})
    repo.declare(base=stacks.LOCAL, name="new")
    assert [each["stack"] for each in json.loads(preview("--json"))["stacks"]] == ["gone", "home", "new"]
    assert preview("--stack", "same") == "same: no changes.\n"


def test_ranges_ignore_the_working_tree(repo, preview):
    repo.git("switch", "--quiet", "--create", "topic")
    repo.declare({"guests.agent.sudo": True})
    repo.commit()
    repo.git("switch", "--quiet", "main")
    repo.declare({"guests.agent.allow": [*names.DEFAULT_ALLOW, "maven"]})
    repo.commit()
    repo.declare({"guests.agent.cores": "many"})
    gained, lost = "+ agent can now use sudo", "- agent can no longer reach the preset maven"
    assert unwrapped(preview(against="main..topic")) == [gained, lost]
    assert unwrapped(preview(against="main...topic")) == [gained]


def test_a_change_that_repairs_an_invalid_stack_can_be_reviewed(repo, preview):
    repo.declare({"guests.agent.cores": "many"})
    repo.commit()
    repo.declare()
    assert "shown as new, since it is invalid at HEAD: Pulumi.home.yaml" in unwrapped(preview())[-1]


def test_the_firewall_is_proved(repo, cli, monkeypatch):
    monkeypatch.setattr(fw, "OPTIONS", OPTIONS | {"dhcp": 1})
    result = cli("preview", "--against", "HEAD")
    assert result.status == 1
    assert "udp/67" in result.err


@pytest.mark.parametrize("path", ["stacks/Pulumi.other.yaml", "firewall", "pins.json"])
def test_a_committed_link_is_refused(repo, cli, path):
    (repo.root / path).symlink_to("elsewhere")
    repo.commit()
    result = cli("preview", "--against", "HEAD~..HEAD")
    assert result.status == 2
    assert "is a link" in result.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--against nonesuch", "'nonesuch' is no commit"),
        ("--against=", "is no commit"),
        ("--against=--output=x..HEAD", "is no commit"),
        ("--against HEAD --stack nonesuch", "neither side has a stack"),
        ("--against HEAD --json --markdown", "choose one"),
        ("--against HEAD~..HEAD", "at HEAD: Pulumi.home.yaml: guests.agent.cores"),
    ],
)
def test_bad_input_has_a_cause_and_a_fix(repo, cli, arguments, words):
    repo.declare({"guests.agent.cores": "many"})
    repo.commit()
    result = cli("preview", *arguments.split())
    assert result.status == 2
    assert words in result.err
    assert len(result.err.splitlines()) == 2


@runs(shown=example("firewall.md", "--against origin/main"))
def test_the_manual_shows_what_is_printed(repo, cli, shown):
    repo.git("update-ref", "refs/remotes/origin/main", "HEAD")
    changes = {"memory": "8GiB", "holes": ["192.168.1.30:11434"], "allow": names.DEFAULT_ALLOW[:-1]}
    repo.declare({"guests": {"agent": {"id": 210, **changes}, "docs": {"id": 211, "allow": ["npm", "example.org"]}}})
    typed, _, printed = shown.text.partition("\n")
    assert cli(*typed.split()[2:]).out == printed


def test_extensions_and_mcp_servers_are_shown(repo, preview):
    repo.declare({"guests.agent.mcp": {name: {"command": "a"} for name in ("gone", "edited", "varied")}})
    repo.commit()
    servers = {"edited": {"command": "b"}, "varied": {"command": "a", "env": {"A": "b"}}, "new": {"command": "npx c"}}
    repo.declare({"guests.agent.mcp": servers, "guests.agent.extensions": True})
    shown = preview()
    assert "+ agent can now use extensions: any hook, plugin or MCP server" in shown
    assert "mcp loses gone" in shown
    assert "mcp.edited becomes b" in shown
    assert "a change to mcp.varied" in shown
    assert "mcp gains new: npx c" in shown
