"""`firewall render`, `explain` and `diff` on a stack, with no host to contact."""

import json
import socket
import subprocess

import pytest

from agentvm.policy import OPTIONS, fw
from agentvm.spec import names
from tests.policy.samples import ISOLATED
from tests.support import stacks
from tests.support.manual import example, runs

STACK = "stacks/Pulumi.home.yaml"


@pytest.fixture
def root(tmp_path, cli, monkeypatch):
    """A project in a subdirectory of its repository."""
    root = tmp_path / "infra" / "agents"
    stacks.project(root, home=stacks.text(stacks.LAN, ISOLATED))
    write(root / "firewall/forges/github.txt", "198.51.100.0/28\n")
    monkeypatch.chdir(root)
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("it is meant to work offline"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    git("init", "--quiet", tmp_path)
    commit()
    return root


def git(*arguments):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    return subprocess.run(["git", *who, *arguments], check=True, capture_output=True, text=True).stdout


def commit():
    git("add", "--all")
    git("commit", "--quiet", "--message", "A stack")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def edit(root, changes):
    write(root / STACK, stacks.text(stacks.settings(stacks.LAN, json.loads(json.dumps(ISOLATED))), changes))


def diff_lines(cli):
    result = cli("firewall", "diff", "HEAD")
    assert result.status == 0, result.err
    return [line for line in result.out.splitlines() if "send data out" not in line]  # test_outlets.py has those.


def test_render_prints_each_machines_file_and_nothing_is_written(root, cli):
    for name, address in {"agent": "198.19.1.2", "gateway": "192.168.1.202", "builder": "192.168.1.201"}.items():
        assert f"[IPSET ipfilter-net0]\n{address}\n" in cli("firewall", "render", name).out
    assert cli("firewall", "explain", "agent", "example.org").status == cli("firewall", "diff", "HEAD").status == 0
    assert git("status", "--porcelain", "--ignored") == ""


def test_check_proves_the_stack(root, cli, monkeypatch):
    assert cli("check").status == 0
    monkeypatch.setattr(fw, "OPTIONS", OPTIONS | {"dhcp": 1})
    result = cli("check")
    assert result.status == 1
    assert "udp/67" in result.err


@pytest.mark.parametrize(
    ("question", "verdict", "reason"),
    [
        ("agent 192.168.1.10:8006", "REJECT", "OUT REJECT # all else"),
        ("agent 192.168.1.30:11434", "ACCEPT", "192.168.1.30:11434@agent"),
        ("agent 192.168.1.30:11434/udp", "REJECT", "OUT REJECT"),
        ("open 192.168.1.30:11434", "REJECT", "OUT REJECT"),
        ("agent 198.18.0.1:53 --udp", "ACCEPT", "the gateway's resolver"),
        ("agent [2001:db8::1]:443", "REJECT", "OUT REJECT"),
        ("agent 192.168.1.50:22 --inbound", "ACCEPT", "-source 192.168.1.50"),
        ("agent 192.168.1.51:22 --inbound", "DROP", "policy_in: DROP"),
        ("agent 192.168.1.50:60001/udp --inbound", "ACCEPT", "Mosh"),
        ("open 192.168.1.50:60001/udp --inbound", "DROP", "policy_in: DROP"),
        ("agent Registry.npmjs.org", "ACCEPT", "`npm` is under `allow`"),
        ("agent a.b.example.org:80", "ACCEPT", ".example.org@agent"),
        ("agent example.org", "REJECT", "no entry of agent's list covers example.org"),
        ("agent a.example.org:8080", "REJECT", "the first rule that matches"),
        ("agent github.com:22", "REJECT", "no entry"),
        ("open github.com:22", "ACCEPT", "forge ranges"),
        ("open example.org:22", "REJECT", "OUT REJECT"),
        ("shut example.org", "REJECT", "OUT REJECT"),
        ("gateway 203.0.113.10:443", "ACCEPT", "+guest/public"),
    ],
)
def test_explain_gives_the_verdict_and_what_decides(root, cli, question, verdict, reason):
    answer = json.loads(cli("firewall", "explain", *question.split(), "--json").out)
    assert answer["verdict"] == verdict, answer
    assert reason in f"{answer['text']} {answer['reason']}", answer


def test_explain_cites_the_line_that_render_prints(root, cli):
    write(root / STACK, stacks.text(stacks.LAN))
    lines = cli("firewall", "render").out.splitlines()
    assert cli("firewall", "explain", "192.168.1.10:8006").out.splitlines()[:2] == [
        "REJECT agent > 192.168.1.10 tcp/8006",
        f"    agent.fw:{len(lines)}: {lines[-1]}",
    ]
    assert "no name is looked up offline" in cli("firewall", "explain", "example.org").err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("render", "several guests"),
        ("render agnet", "name one of: gateway, agent"),
        ("explain", "nothing to explain"),
        ("explain agent 192.168.1.10", "not an address and a port"),
        ("explain agent 192.168.1.300:22", "not an address and a port"),
        ("explain agent 192.168.1.10:65536", "not an address and a port"),
        ("explain agent example.org --inbound", "needs a source address"),
        ("diff nonesuch", "'nonesuch' is no commit"),
        ("diff -- --output=x", "is no commit"),
        ("diff HEAD --markdown --json", "choose one"),
    ],
)
def test_bad_input_has_a_cause_and_a_fix(root, cli, arguments, words):
    result = cli("firewall", *arguments.split())
    assert result.status == 2, result.err
    assert words in result.err, result.err
    assert len(result.err.splitlines()) == 2, result.err


DIFFS = [
    (
        {"guests.agent.holes": ["192.168.1.31:11434"]},
        ["+ agent can now reach 192.168.1.31 tcp/11434", "- agent can no longer reach 192.168.1.30 tcp/11434"],
    ),
    ({"guests.agent.allow": ["npm", "a.example.org"]}, ["- agent can no longer reach *.example.org"]),
    (
        {"guests.agent.allow": ["npm", "*.example.org", "github.com"]},
        [f"+ agent can now reach {what}" for what in ("github.com tcp/22", "198.51.100.0/28 tcp/22", "github.com")],
    ),
    ({"guests.agent.api_key": False}, ["- agent can no longer use the gateway's Anthropic API key"]),
    (
        {"network.workstations": ["192.168.1.50", "192.168.1.60"]},
        [f"+ 192.168.1.60 can now reach {name} by SSH and Mosh" for name in ("agent", "open", "shut")],
    ),
    ({"network.local": []}, ["+ 203.0.113.128/25 no longer counts as local"]),
    ({"guests.shut": stacks.ABSENT}, ["- shut is removed"]),
    (
        {"guests.new": {"id": 213, "slot": 1, "allow": "example.net"}},  # Every other guest moves up a slot.
        [
            "+ new is a new guest, with egress allowlist",
            "+ new can now reach example.net",
            "+ 192.168.1.50 can now reach new by SSH and Mosh",
        ],
    ),
    ({"network.slots": 20, "guests.agent.cores": 8}, ["No guest's reach has changed since HEAD."]),
]


@pytest.mark.parametrize(("changes", "lines"), DIFFS)
def test_diff_says_what_changed_and_no_more(root, cli, changes, lines):
    edit(root, changes)
    assert diff_lines(cli) == lines


def test_diff_of_a_change_of_topology(root, cli):
    write(root / STACK, stacks.text(stacks.LAN))
    assert {
        "! network.topology is now lan, and was isolated",
        "! agent's egress is now internet, and was allowlist",
        "+ agent can now reach every public address tcp/443",
        "+ agent can now reach 1.1.1.1, 9.9.9.9 tcp,udp/53",
        "+ agent can now reach 198.51.100.0/28 tcp/22",
        "- agent can no longer reach *.example.org tcp/80",
        "- open is removed",
    } <= set(diff_lines(cli))


def test_diff_shows_a_shared_folder(root, cli):
    write(root / STACK, stacks.text(stacks.LOCAL, {"guests.agent.mounts": ["~/notes"]}))
    commit()
    write(root / STACK, stacks.text(stacks.LOCAL, {"guests.agent.mounts": [{"path": "~/notes", "writable": True}]}))
    assert diff_lines(cli) == [
        "+ agent can now use the folder ~/notes, writable",
        "- agent can no longer use the folder ~/notes, read-only",
    ]


def test_diff_reads_the_lists_as_they_were(root, cli):
    write(root / "firewall/allow/npm.txt", "old.example.net\n")
    write(root / "firewall/allow/retired.txt", "retired.example.net\n")
    edit(root, {"guests.agent.allow": "npm, retired"})
    commit()
    write(root / "firewall/allow/npm.txt", "old.example.net\nnew.example.net # a mirror\n")
    (root / "firewall/allow/retired.txt").unlink()
    write(root / "firewall/forges/github.txt", "198.51.100.0/27\n")
    edit(root, {"guests.agent.allow": "npm"})
    assert diff_lines(cli) == [
        "+ agent can now reach new.example.net",
        "- agent can no longer reach retired.example.net",
        "+ open can now reach 198.51.100.16/28 tcp/22",
    ]


def test_diff_reads_default_through_each_revisions_presets(root, cli):
    write(root / "firewall/allow/npm.txt", "old.example.net\n")
    edit(root, {"guests.agent.allow": "default, *.example.org"})
    commit()
    write(root / "firewall/allow/npm.txt", "new.example.net\n")
    edit(root, {"guests.agent.allow": "default, .example.org"})
    assert diff_lines(cli) == [
        "+ agent can now reach example.org",
        "+ agent can now reach new.example.net",
        "- agent can no longer reach old.example.net",
    ]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("pypi.org", "`pypi` is under `allow`"),
        ("example.net", "`.example.net` is under `allow`"),
        ("a.b.example.net", "`.example.net` is under `allow`"),
        ("notexample.net", "no entry"),
    ],
)
def test_explain_knows_default_and_dotted_entries(root, cli, name, reason):
    edit(root, {"guests.agent.allow": "default, .example.net"})
    assert reason in json.loads(cli("firewall", "explain", "agent", name, "--json").out)["reason"]


@pytest.mark.parametrize(
    ("parts", "status"),
    [(names.parts(".example.net"), 0), (("example.net", "*example.net"), 1), (("example.net", "*.net"), 1)],
)
def test_the_proof_notices_a_dotted_entry_that_expands_too_far(root, cli, monkeypatch, parts, status):
    edit(root, {"guests.agent.allow": ".example.net"})
    monkeypatch.setattr(names, "parts", lambda _: parts)
    assert cli("check").status == status


def test_diff_as_markdown_and_as_json(root, cli):
    edit(root, {"guests.agent.allow": ["npm", "*.example.org", "*.example.net"]})
    texts = "agent can now reach *.example.net", "agent can now send data out by *.example.net"
    lines = "".join(f"+ {text}\n" for text in texts)
    assert cli("firewall", "diff", "HEAD", "--markdown").out.endswith(f"**agent**\n\n```diff\n{lines}```\n")
    changes = json.loads(cli("firewall", "diff", "HEAD", "--json").out)["changes"]
    assert changes == [{"guest": "agent", "kind": "gained", "text": text} for text in texts]


def test_diff_against_a_stack_that_was_absent_or_invalid(root, cli):
    (root / STACK).unlink()
    commit()
    edit(root, {"guests.agent.cores": "many"})
    commit()
    edit(root, {})
    assert cli("firewall", "diff", "HEAD~").out.startswith("+ the stack is new\n+ agent is a new guest")
    result = cli("firewall", "diff", "HEAD")
    assert result.status == 2
    assert "at HEAD: Pulumi.home.yaml: guests.agent.cores" in result.err


@pytest.mark.parametrize(
    ("question", "verdict", "said"),
    [
        ("agent registry.npmjs.org", "ACCEPT", "it is read-only"),
        ("agent https://registry.npmjs.org/left-pad", "ACCEPT", "the rule npm passes it"),
        ("agent put http://registry.npmjs.org/a", "REJECT", "`upload` does not have `npm`"),
        ("agent PUT https://ghcr.io/v2/a", "ACCEPT", "`ghcr` is under `allow`"),
        ("agent GET https://github.com/me/app.git/info/refs?service=git-upload-pack", "ACCEPT", "services.forge"),
        ("agent POST https://github.com/me/app.git/git-receive-pack", "REJECT", "no service of agent's covers"),
        ("agent github.com", "ACCEPT", "only partly reachable"),
        ("agent github.com:22", "REJECT", "no entry"),
        ("agent GET https://storage.googleapis.com/proxy-golang-org-prod/a.zip", "ACCEPT", "the rule go passes it"),
        ("agent GET https://storage.googleapis.com/theirs/a.zip", "REJECT", "not a read of a registry's bucket"),
        ("agent GET https://pypi.org/", "REJECT", "no entry"),
        ("agent GET https://registry.npmjs.org:8443/", "REJECT", "all else"),
    ],
)
def test_explain_judges_a_request(root, cli, question, verdict, said):
    forge = {"kind": "github", "secret": "github", "repos": "me/app"}
    keys = {"id": 210, "allow": "npm ghcr go", "upload": "ghcr", "services": "forge"}
    edit(root, {"services.forge": forge, "guests.agent": keys})
    answer = cli("firewall", "explain", *question.split()).out
    assert answer.startswith(verdict)
    assert said in answer


@runs(shown=example("gateway.md", "firewall outlets"))
def test_outlets_of_the_default_list_are_as_the_manual_shows(root, cli, shown):
    edit(root, {"guests": {"agent": {"id": 210}}})
    assert cli("firewall", "outlets").out == shown.text.partition("\n")[2]
    first = json.loads(cli("firewall", "outlets", "agent", "--json").out)["outlets"][0]
    assert first.keys() == {"guest", "to", "kind", "why", "setup"}
    assert cli("firewall", "outlets", "agnet").status == 2
