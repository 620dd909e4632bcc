"""Runs the examples from the first half of the tutorial and the pages on Proxmox, up to where they need a booted guest.

The examples name addresses that may belong to real machines. So they run in an isolated network namespace, where the
fake node has the manual's 192.168.1.10, and the workstation has its 192.168.1.50.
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
from agentvm.hosts.local.network import StackNetwork
from agentvm.hosts.proxmox.tags import owner_tag
from agentvm.hosts.proxmox.trust import ca
from agentvm.project import Project, forges, pins
from agentvm.project.keys import Identity
from tests.formats import samples
from tests.support import stacks
from tests.support.manual import example, runs
from tests.support.paths import AGENTVM
from tests.support.pve.project import GATEWAY
from tests.support.pve.server import also_listen

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has network namespaces")
needs_pulumi = pytest.mark.skipif(not find_pulumi(), reason="the Pulumi CLI is not installed")

NODE = "192.168.1.10"
AUTHOR = {f"GIT_{who}_{key}": "me@example.org" for who in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
ON_A_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"

MAIN_TOKEN = example("token.md", "pveum user add agentvm@pve")
SETUP_TOKEN = example("token.md", "pveum user add agentvm-setup@pve")


def lines_before(text, command):
    """Return the lines of an example that come before the given command."""
    before, found, _ = text.partition(f"\n{command}")
    assert found
    return before


def shell(script, *, inside=(), stdin="", status=0):
    """Run a script until a command fails, assert its exit status, and return its output and errors."""
    path = f"{AGENTVM.parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | AUTHOR | {"PATH": path, "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run([*inside, "bash", "-ec", script], env=variables, input=stdin, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(autouse=True)
def _scratch_home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def isolated_network(tmp_path_factory):
    network = StackNetwork(tmp_path_factory.mktemp("network"), uplink=False, qemu_daemons=list)
    network.open(lambda: None)
    yield network.get()
    network.close()


class Workstation:
    """A shell on the manual's network. The whole subnet is on `lo`, so connections to unused addresses fail at once."""

    def __init__(self, netns):
        self.netns = netns

    def run(self, script, **options):
        return shell(script, inside=self.netns.enter, **options)

    def assert_prints_as_shown(self, console, status=0):
        command, _, shown = console.removeprefix("$ ").partition("\n")
        on_terminal = [sys.executable, "-Ic", ON_A_TERMINAL, *shlex.split(command)]
        assert self.run(shlex.join(on_terminal), status=status) == shown


@pytest.fixture
def workstation(request, isolated_network, pve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with isolated_network.sibling() as netns:
        netns.ip(f"address add {getattr(request, 'param', '192.168.1.50')}/24 dev lo")
        listener = netns.open_socket(socket.AF_INET, socket.SOCK_STREAM)
        listener.bind((NODE, 8006))
        also_listen(pve, listener)
        yield Workstation(netns)


def write_stack(root, pve, changes):
    """Write a project with the manual's `isolated` stack on the fake node, and return it."""
    node = {"host.node": pve.node, "host.enable_firewall": True}
    project = stacks.project(root, lab=stacks.text(stacks.ISOLATED, node | changes))
    project.stack().file.with_name("lab.ca.pem").write_bytes(pve.ca_file.read_bytes())
    return project


def network_keys(text):
    return {f"network.{key}": value for key, value in yaml.safe_load(textwrap.dedent(text))["agentvm:network"].items()}


def results_by_name(report):
    return {finding["name"]: finding["result"] for finding in json.loads(report)["findings"]}


@needs_pulumi
@runs(
    print_commands=example("tutorial.md", "--print-token-commands"),
    init=example("tutorial.md", "--host proxmox"),
    doctor=example("tutorial.md", "agentvm doctor"),
    main_token=MAIN_TOKEN,
    setup_token=SETUP_TOKEN,
)
def test_the_tutorial_from_token_to_doctor(
    workstation, pve, monkeypatch, print_commands, init, doctor, main_token, setup_token
):
    commands = workstation.run(print_commands.text)
    assert commands == main_token.text
    secret = pve.pveum(commands).partition("=")[2]
    # Flags answer `init`'s questions here. The tests of `init` answer them at a terminal.
    answers = f"--endpoint {NODE} --fingerprint {ca.fingerprint(ca.server_certificate(pve.endpoint))} --enable-firewall"
    monkeypatch.setenv("EDITOR", "cat")

    said = workstation.run(init.text.replace("--host proxmox", f"--host proxmox {answers}"), stdin=secret)
    assert setup_token.text in said
    assert "workstations: [192.168.1.50]" in said

    setup_secret = pve.pveum(re.findall(r"^pveum .*", said.partition("Before `up`")[2], re.MULTILINE)).partition("=")[2]
    said = workstation.run(f"cd lab\n{doctor.text}", stdin=f"{setup_secret}\n")
    assert "the guests will let 192.168.1.50 in" in said

    monkeypatch.setenv("AGENTVM_SETUP_TOKEN", setup_secret)
    # The stored token must still work after `down --all` has removed the Pulumi stack.
    assert "as agentvm@pve!agentvm" in workstation.run("cd lab; agentvm down --all >/dev/null; agentvm doctor")
    assert pve.writes == []


@pytest.mark.plugin
@runs(plain=example("components.md", "agentvm env"))
def test_a_plain_preview_shows_the_firewall_and_writes_nothing(project, pve, plain):
    assert "OUT REJECT # all else" in shell(lines_before(plain.text, "pulumi up"))
    assert pve.writes == []


@runs(vlan=example("proxmox.md", "topology: vlan"))
def test_a_vlan_needs_what_the_page_says_of_the_node(workstation, pve, tmp_path, monkeypatch, vlan):
    moved = {"template.address": "192.168.99.201", "guests.agent.address": "192.168.99.210"}
    moved |= dict.fromkeys(["network.gateway_id", "network.gateway_address"], stacks.ABSENT)
    write_stack(tmp_path, pve, network_keys(vlan.text) | moved | {"host.files": "agentvm"})
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", pve.pveum(MAIN_TOKEN.text))
    monkeypatch.setenv("AGENTVM_SETUP_TOKEN", pve.pveum(SETUP_TOKEN.text))

    assert results_by_name(workstation.run("agentvm doctor --json", status=1))["bridge"] == "problem"
    pve.hosts[pve.node].interfaces["vmbr0"]["bridge_vlan_aware"] = 1
    assert results_by_name(workstation.run("agentvm doctor --json"))["bridge"] == "ok"


@runs(explain=example("firewall.md", "firewall explain"), diff=example("firewall.md", "firewall diff"))
def test_explain_and_diff(workstation, pve, tmp_path, explain, diff):
    file = write_stack(tmp_path, pve, {"guests.agent.allow": ["*.example.org"]}).stack().file
    workstation.assert_prints_as_shown(explain.text)

    shell("git init -q; git add stacks; git commit -qm Stack; git update-ref refs/remotes/origin/main HEAD")
    changes = {"host.node": pve.node, "guests.agent.allow": [], "guests.agent.holes": ["192.168.1.30:11434"]}
    file.write_text(stacks.text(stacks.ISOLATED, changes | {"network.workstations": "192.168.1.50 192.168.1.60"}))
    workstation.assert_prints_as_shown(diff.text)


@runs(packets=example("firewall.md", '"direction"'))
def test_the_packet_is_explained(workstation, tmp_path, packets):
    (tmp_path / "packets.json").write_text(packets.text)
    (tmp_path / "any.fw").write_text("[OPTIONS]\nenable: 1\npolicy_out: DROP\n")
    said = workstation.run("agentvm firewall explain --cluster any.fw --guest any.fw --packets packets.json")
    assert said.startswith("DROP out 192.168.1.210 > 192.168.1.10 tcp/8006\n")


@pytest.mark.parametrize("pve", [{"nodes": ("pve",)}], indirect=True)
@runs(audit=example("firewall.md", "firewall audit"))
def test_a_live_audit(workstation, pve, tmp_path, audit):
    lines = ["user add audit@pve", "acl modify / --users audit@pve --roles PVEAuditor"]
    token = pve.pveum([f"pveum {line}" for line in (*lines, "user token add audit@pve audit --privsep 0")])
    (tmp_path / "pve-root-ca.pem").write_bytes(pve.ca_file.read_bytes())
    pve.plant_vm(100, "nas")

    said = workstation.run(audit.text.replace("=...", f"={token.partition('=')[2]}"), status=1)

    assert said.startswith("== VM 100 (nas)\nthe guest is wholly unfiltered")


@pytest.mark.parametrize("workstation", ["192.168.1.77"], indirect=True)
@runs(refusal=example("computers.md", "$ agentvm ssh"))
def test_a_new_address(workstation, pve, tmp_path, monkeypatch, refusal):
    stack = write_stack(tmp_path, pve, {"network.gateway_address": "192.168.1.210"}).stack()
    for vmid in (GATEWAY, stack.load().guests["agent"].id):
        tag = owner_tag(Identity(stack).owner)
        pve.plant_vm(vmid, running=True, tags=tag, description=f"Made as VM {vmid} by {tag}")
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", pve.token)
    workstation.assert_prints_as_shown(refusal.text, status=3)


@runs(jump=example("computers.md", "jump:"))
def test_a_jump_host_is_called_as_it_is_written(workstation, pve, tmp_path, monkeypatch, jump):
    """`ssh` is faked here. The jump host's own tests connect through a real sshd."""
    write_stack(tmp_path, pve, network_keys(jump.text))
    files.write(tmp_path / "bin/ssh", f'#!/bin/sh\necho "$*" >{tmp_path}/called\n', 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", pve.token)

    assert results_by_name(workstation.run("agentvm doctor --json"))["workstation"] == "ok"
    assert (tmp_path / "called").read_text().endswith("-p 2222 -W 192.168.1.200:22 -- me@bastion.example.org\n")


@needs_pulumi
@runs(rebind=example("computers.md", "agentvm rebind --backend"))
def test_a_shared_backend(lab, tmp_path, rebind):
    samples.restore_project("local-lan", lab.files)
    (nas := tmp_path / "nas").mkdir()

    shell(rebind.text.replace("/mnt/nas/agentvm", str(nas)))

    assert ":Claim::stack" in (nas / ".pulumi/stacks/agentvm/lab.json").read_text()
    assert not lab.files.project.private(samples.STATE).exists()


@pytest.fixture
def run_lines(cli, lab, published, monkeypatch):
    """Return a function that runs an example line by line, and returns each line's output.

    agentvm runs in this process, so that it downloads from a fake server on loopback. Other commands run in a shell.
    """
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


@runs(refresh=example("gateway.md", "forges refresh"))
def test_forges(run_lines, lab, published, refresh):
    published.pages["/meta"] = json.dumps({"git": ["203.0.113.0/28"]})
    (lab.root / "ranges.txt").write_text("203.0.113.77 # Mine.\n")

    *_, diff = run_lines(lines_before(refresh.text, "agentvm up"))

    assert {"+203.0.113.0/28", "+203.0.113.77/32"} <= set(diff.splitlines())


@runs(update=example("snapshots.md", "agentvm update"))
def test_an_update_is_committed_whole(run_lines, lab, published, update):
    lab.template["image"] = "debian-13"
    lab.save()
    published.image("20260101-1")
    (lab.root / "pins.json").unlink()
    shell("git commit -qam 'Pin nothing yet'")

    dry_run, applied, _ = run_lines(lines_before(update.text, "agentvm rebuild"))

    assert dry_run.startswith("debian-13: not pinned -> 20260101-1\n")
    assert applied.startswith(dry_run)
    assert "debian-13" in pins.load(Project(lab.root))
    assert shell("git status --porcelain") == ""
