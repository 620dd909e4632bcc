"""The examples of the pages on Proxmox, run as they are written, as far as they need no booted guest.

Their addresses are somebody else's. So whatever has one runs in a sealed namespace, where the fake node is at the
manual's 192.168.1.10, and this computer at its 192.168.1.50.
"""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import textwrap

import pytest
import yaml

from agentvm import files
from agentvm.engine.binary import find_pulumi
from agentvm.hosts.local.network import Network
from agentvm.hosts.proxmox import ca
from agentvm.hosts.proxmox.tags import owner_tag
from agentvm.project import Project, forges, pins
from agentvm.project.keys import Identity
from tests.formats import samples
from tests.support import stacks
from tests.support.manual import examples
from tests.support.paths import AGENTVM, ROOT
from tests.support.pve.project import GATEWAY
from tests.support.pve.server import also_listen

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has network namespaces")
needs_pulumi = pytest.mark.skipif(not find_pulumi(), reason="the Pulumi CLI is not installed")

PAGES = ("proxmox.md", "token.md", "firewall.md", "computers.md", "upkeep.md")
BLOCKS = [text for page in PAGES for _, text in examples(ROOT / "docs" / page)]
NODE = "192.168.1.10"
AUTHOR = {f"GIT_{who}_{key}": "me@example.org" for who in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
ON_A_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"

taken = set()


def example(words):
    (text,) = [text for text in BLOCKS if words in text]
    taken.add(text)
    return text


TOKEN = example("pveum user add agentvm@pve")
SETUP_TOKEN = example("pveum user add agentvm-setup@pve")
FIRST_LOGIN = example("agentvm init lab")
PREVIEW = example("pulumi preview")
VLAN = example("topology: vlan")
FORGES = example("forges refresh")
EXPLAIN = example("firewall explain")
DIFF = example("firewall diff")
PACKETS = example('"direction"')
AUDIT = example("firewall audit")
NEW_ADDRESS = example("$ agentvm ssh")
JUMP = example("jump:")
SHARED_BACKEND = example("agentvm rebind --backend")
UPDATE = example("agentvm update")
example("$ agentvm start")  # It shows a run that a booted guest was doing.


def up_to(text, command):
    """The lines before the first that needs a guest."""
    before, found, _ = text.partition(f"\n{command}")
    assert found
    return before


def shell(script, *, inside=(), stdin="", status=0):
    """All that it prints. It stops at the first command that fails."""
    path = f"{AGENTVM.parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | AUTHOR | {"PATH": path, "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run([*inside, "bash", "-ec", script], env=variables, input=stdin, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(autouse=True)
def _at_home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    network = Network(tmp_path_factory.mktemp("network"), uplink=False, tenants=list)
    network.open(lambda: None)
    yield network.get()
    network.close()


class Desk:
    """A shell on the manual's network. Every address there is on `lo`, so a call to one is refused at once."""

    def __init__(self, netns):
        self.netns = netns

    def run(self, script, **options):
        return shell(script, inside=self.netns.enter, **options)

    def prints_what_is_shown(self, console, status=0):
        command, _, shown = console.removeprefix("$ ").partition("\n")
        on_terminal = [sys.executable, "-Ic", ON_A_TERMINAL, *shlex.split(command)]
        assert self.run(shlex.join(on_terminal), status=status) == shown


@pytest.fixture
def desk(request, sealed, pve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with sealed.sibling() as netns:
        netns.ip(f"address add {getattr(request, 'param', '192.168.1.50')}/24 dev lo")
        listener = netns.open_socket(socket.AF_INET, socket.SOCK_STREAM)
        listener.bind((NODE, 8006))
        also_listen(pve, listener)
        yield Desk(netns)


def write_stack(root, pve, changes):
    """The manual's usual stack, on the fake node."""
    node = {"host.node": pve.node, "host.enable_firewall": True}
    project = stacks.project(root, lab=stacks.text(stacks.ISOLATED, node | changes))
    project.stack().file.with_name("lab.ca.pem").write_bytes(pve.ca_file.read_bytes())
    return project


def network_keys(text):
    return {f"network.{key}": value for key, value in yaml.safe_load(textwrap.dedent(text))["agentvm:network"].items()}


def results(report):
    return {finding["name"]: finding["result"] for finding in json.loads(report)["findings"]}


def test_no_example_is_left_out():
    assert [text for text in BLOCKS if text not in taken] == []


@needs_pulumi
def test_from_token_to_doctor_and_back(desk, pve, monkeypatch):
    secret = pve.pveum(TOKEN).partition("=")[2]
    # tests/cli/test_init.py gives these answers on a terminal.
    answers = f"--endpoint {NODE} --fingerprint {ca.fingerprint(ca.presented(pve.endpoint))} --enable-firewall"
    monkeypatch.setenv("EDITOR", "cat")

    first, rest = up_to(FIRST_LOGIN, "agentvm up").split("\n", 1)

    said = desk.run(first.replace(" proxmox ", f" proxmox {answers} ", 1), stdin=secret)
    assert SETUP_TOKEN in said
    setup_secret = pve.pveum(re.findall(r"^pveum .*", said.partition("Before `up`")[2], re.MULTILINE)).partition("=")[2]
    said = desk.run(rest, stdin=f"{setup_secret}\n")

    assert "workstations: [192.168.1.50]" in said
    assert "the guests will let 192.168.1.50 in" in said
    monkeypatch.setenv("AGENTVM_SETUP_TOKEN", setup_secret)
    # The stored token outlasts the Pulumi stack that it was stored through.
    assert "as agentvm@pve!agentvm" in desk.run("cd lab; agentvm down --all >/dev/null; agentvm doctor")
    assert pve.writes == []


@pytest.mark.plugin
def test_plain_pulumi(project, pve):
    said = shell(PREVIEW)
    assert ("OUT REJECT # all else" in said, pve.writes) == (True, [])


def test_a_vlan_needs_what_the_page_says_of_the_node(desk, pve, tmp_path, monkeypatch):
    moved = {"template.address": "192.168.99.201", "guests.agent.address": "192.168.99.210"}
    moved |= dict.fromkeys(["network.gateway_id", "network.gateway_address"], stacks.ABSENT)
    write_stack(tmp_path, pve, network_keys(VLAN) | moved | {"host.files": "agentvm"})
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", pve.pveum(TOKEN))
    monkeypatch.setenv("AGENTVM_SETUP_TOKEN", pve.pveum(SETUP_TOKEN))

    assert results(desk.run("agentvm doctor --json", status=1))["bridge"] == "problem"
    pve.hosts[pve.node].interfaces["vmbr0"]["bridge_vlan_aware"] = 1
    assert results(desk.run("agentvm doctor --json"))["bridge"] == "ok"


def test_explain_and_diff(desk, pve, tmp_path):
    file = write_stack(tmp_path, pve, {"guests.agent.allow": ["*.example.org"]}).stack().file
    desk.prints_what_is_shown(EXPLAIN)

    shell("git init -q; git add stacks; git commit -qm Stack; git update-ref refs/remotes/origin/main HEAD")
    changes = {"host.node": pve.node, "guests.agent.allow": [], "guests.agent.holes": ["192.168.1.30:11434"]}
    file.write_text(stacks.text(stacks.ISOLATED, changes | {"network.workstations": "192.168.1.50 192.168.1.60"}))
    desk.prints_what_is_shown(DIFF)


def test_the_packet_is_explained(desk, tmp_path):
    (tmp_path / "packets.json").write_text(PACKETS)
    (tmp_path / "any.fw").write_text("[OPTIONS]\nenable: 1\npolicy_out: DROP\n")
    said = desk.run("agentvm firewall explain --cluster any.fw --guest any.fw --packets packets.json")
    assert said.startswith("DROP out 192.168.1.210 > 192.168.1.10 tcp/8006\n")


@pytest.mark.parametrize("pve", [{"nodes": ("pve",)}], indirect=True)
def test_a_live_audit(desk, pve, tmp_path):
    lines = ["user add audit@pve", "acl modify / --users audit@pve --roles PVEAuditor"]
    token = pve.pveum([f"pveum {line}" for line in (*lines, "user token add audit@pve audit --privsep 0")])
    (tmp_path / "pve-root-ca.pem").write_bytes(pve.ca_file.read_bytes())
    pve.plant_vm(100, "nas")

    said = desk.run(AUDIT.replace("=...", f"={token.partition('=')[2]}"), status=1)

    assert said.startswith("== VM 100 (nas)\nthe guest is wholly unfiltered")


@pytest.mark.parametrize("desk", ["192.168.1.77"], indirect=True)
def test_a_new_address(desk, pve, tmp_path, monkeypatch):
    stack = write_stack(tmp_path, pve, {"network.gateway_address": "192.168.1.210"}).stack()
    for vmid in (GATEWAY, stack.load().guests["agent"].id):
        tag = owner_tag(Identity(stack).owner)
        pve.plant_vm(vmid, running=True, tags=tag, description=f"Made as VM {vmid} by {tag}")
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", pve.token)
    desk.prints_what_is_shown(NEW_ADDRESS, status=3)


def test_a_jump_host_is_called_as_it_is_written(desk, pve, tmp_path, monkeypatch):
    """tests/operations/computers/test_jump.py goes through a real one."""
    write_stack(tmp_path, pve, network_keys(JUMP))
    files.write(tmp_path / "bin/ssh", f'#!/bin/sh\necho "$*" >{tmp_path}/called\n', 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", pve.token)

    assert results(desk.run("agentvm doctor --json"))["workstation"] == "ok"
    assert (tmp_path / "called").read_text().endswith("-p 2222 -W 192.168.1.200:22 -- me@bastion.example.org\n")


@needs_pulumi
def test_a_shared_backend(lab, tmp_path):
    samples.restore_project("local-lan", lab.files)
    (nas := tmp_path / "nas").mkdir()

    shell(SHARED_BACKEND.replace("/mnt/nas/agentvm", str(nas)))

    assert ":Claim::stack" in (nas / ".pulumi/stacks/agentvm/lab.json").read_text()
    assert not lab.files.project.private(samples.STATE).exists()


@pytest.fixture
def follow(cli, lab, published, monkeypatch):
    """Runs agentvm in this process, where the publishers are a stand-in on loopback, and git in a shell."""
    monkeypatch.setattr(forges, "GITHUB_META", f"{published.url}/meta")
    shell("printf 'bin\\nhome\\n' >.gitignore; git init -q; git add --all; git commit -qm Project")

    def run(line):
        program, *words = shlex.split(line, comments=True)
        if program != "agentvm":
            return shell(line)
        ended = cli(*words)
        assert ended.status == 0, ended
        return ended.out

    return lambda text: list(map(run, text.splitlines()))


def test_forges(follow, lab, published):
    published.pages["/meta"] = json.dumps({"git": ["203.0.113.0/28"]})
    (lab.root / "ranges.txt").write_text("203.0.113.77 # Mine.\n")

    *_, diff = follow(up_to(FORGES, "agentvm up"))

    assert {"+203.0.113.0/28", "+203.0.113.77/32"} <= set(diff.splitlines())


def test_an_update_is_committed_whole(follow, lab, published):
    lab.template["image"] = "debian-13"
    lab.save()
    published.image("20260101-1")
    (lab.root / "pins.json").unlink()
    shell("git commit -qam 'Pin nothing yet'")

    dry_run, update, _ = follow(up_to(UPDATE, "agentvm rebuild"))

    assert dry_run.startswith("debian-13: not pinned -> 20260101-1\n")
    assert update.startswith(dry_run)
    assert ("debian-13" in pins.of(Project(lab.root)), shell("git status --porcelain")) == (True, "")
