"""Checks that the guest is as the stack declares."""

import re

from testinfra.host import Host

from agentvm.checks.runner import NotApplicable
from agentvm.guest import status
from agentvm.guest.configure import Settings
from agentvm.guest.deployment import Deployment
from agentvm.spec import Guest, Machine
from agentvm.spec.cloud_config_keys import PRIVILEGED_GROUPS

TOOLS = ("curl", "g++", "gcc", "git", "make", "mosh-server", "node", "npm", "pip3", "python3", "tmux")
NEWER_TOOLS = ("gh", "git-lfs", "pipx", "rg", "uv", "vim", "wget")  # The templates of earlier releases lack these.
TOOLCHAINS = {"go": ("go",), "rust": ("cargo", "rustc"), "java": ("javac", "mvn")}
SERVICES = {"qemu-guest-agent": True, "ssh": True, "systemd-networkd": True, "containerd": False, "docker": False}


def test_dev_is_an_ordinary_user(dev: Host) -> None:
    groups = dev.check_output("id --name --groups").split()
    assert groups[0] == "dev"
    assert PRIVILEGED_GROUPS & set(groups) == set()


def test_dev_has_sudo_only_if_declared(dev: Host, declared: Guest) -> None:
    assert dev.run("sudo --non-interactive true").succeeded == declared.sudo


def test_ssh_takes_keys_only(root: Host) -> None:
    settings = root.check_output("/usr/sbin/sshd -T").splitlines()
    assert {"authenticationmethods publickey", "permitrootlogin no", "allowagentforwarding no"} - set(settings) == set()


def test_has_its_tools(dev: Host, deployment: Deployment, machine: Machine) -> None:
    wanted = list(TOOLS)
    if status.is_outdated(deployment, machine) is False:
        wanted += [*NEWER_TOOLS, *(tool for each in deployment.stack.template.toolchains for tool in TOOLCHAINS[each])]
    found = {path.rpartition("/")[2] for path in dev.run(f"command -v {' '.join(wanted)}").stdout.split()}
    assert set(wanted) - found == set()


def test_each_agent_runs_and_is_pinned(dev: Host, deployment: Deployment, machine: Machine, agents: list[str]) -> None:
    pinned, found = deployment.stack.template.agent_versions, {}
    for agent in agents:
        # Even for this, an agent may write to its home.
        said = dev.check_output('home=$(mktemp -d) && HOME=$home %s --version && rm -r "$home"', agent)
        found[agent] = next(iter(re.findall(r"\d+\.\d+\.\d+", said)), said)
        assert dev.run("test -w /usr/local/bin/%s", agent).failed
    if found != pinned and status.is_outdated(deployment, machine):
        has, gets = (", ".join(map(" ".join, each.items())) or "none" for each in (found, pinned))
        raise NotApplicable(f"it has {has}, from an older template, and gets {gets} at `agentvm rebuild`")
    assert found == pinned


def test_runs_the_guest_agent_and_no_root_daemon_of_docker(root: Host) -> None:
    states = root.run(f"systemctl is-active {' '.join(SERVICES)}").stdout.split()
    assert {service: state == "active" for service, state in zip(SERVICES, states, strict=True)} == SERVICES


def test_has_its_name_and_resolvers(dev: Host, deployment: Deployment, machine: Machine) -> None:
    resolvers = [f"nameserver {address}" for address in Settings.for_guest(deployment.stack, machine.name).dns]
    assert dev.check_output("cat /etc/hostname /etc/resolv.conf").splitlines() == [machine.name, *resolvers]


def test_has_its_cores(dev: Host, machine: Machine) -> None:
    assert int(dev.check_output("nproc")) == machine.cores


def test_has_its_memory(dev: Host, machine: Machine) -> None:
    mib = int(dev.check_output("grep MemTotal /proc/meminfo").split()[1]) // 1024
    assert 0.8 * machine.memory <= mib <= machine.memory  # The kernel reserves some memory.


def test_has_its_disk(dev: Host, machine: Machine) -> None:
    mib = int(dev.check_output("df --block-size=1M --output=size /").split()[1])
    assert 0.8 * machine.disk <= mib <= machine.disk  # The file system and any boot partitions take some space.
