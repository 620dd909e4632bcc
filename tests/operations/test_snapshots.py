"""The snapshot commands on the fake Proxmox, and on a real QEMU whose disk has no system. SSH is a stub."""

import json
import os
import re
import tarfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentvm import process
from agentvm.errors import FailedError, UnreachableError
from agentvm.guest import after_rollback, clock
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.hosts.local import agent, integrity, qemu
from agentvm.hosts.local.disk import _info
from agentvm.hosts.proxmox import snapshots
from agentvm.hosts.proxmox.hardware import parse_properties
from agentvm.hosts.proxmox.host import ProxmoxHost
from agentvm.operations import power
from agentvm.operations.snapshots import take_automatic
from agentvm.project import edit
from tests.hosts.local.lab import Lab
from tests.support import stacks
from tests.support.pve import tokens
from tests.support.pve.project import GATEWAY, GUEST, SSH, leave_work

RECIPE = "0123456789abcdef"
ZFS = pytest.mark.parametrize("pve", [{"zfs": True}], indirect=True)


@pytest.fixture
def proxmox(cli, lab, pve, monkeypatch):
    """A running guest with its `base`, and the token that the manual gives."""
    vm = lab.plant_guest(f"recipe-{RECIPE}")
    vm.api.put(f"{vm.path}/config", agent=1)
    tokens.confine(lab, monkeypatch)
    site = _start_with_base(lab.deployment(), vm=vm)
    yield site
    assert pve.ran_unfiltered == []
    assert [event for event in pve.power_events if event.event == "start" and not event.settled] == []
    assert [request for request in pve.log if request.status == 403] == []


@pytest.fixture
def local(cli, tmp_path, monkeypatch):
    guests = {"agent": {"memory": "512MiB", "cores": 1}}
    stacks.project(tmp_path, lab=stacks.text(stacks.LOCAL | {"guests": guests}))
    for directory in ("bin", "image"):
        (tmp_path / directory).mkdir()
    (tmp_path / "bin" / "ssh").write_text(SSH)
    (tmp_path / "bin" / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setattr(agent, "TIMEOUT", 0.05)
    process.run(["qemu-img", "create", "-f", "qcow2", tmp_path / "image" / qemu.DISK, "1M"])
    with ExitStack() as cleanup:
        network = cleanup.enter_context(Lab(tmp_path, guests))
        network.store("agent")
        vm = network.host.vm(network.deployment.machine("agent"))
        integrity.write(tmp_path / "image")
        vm.create(tmp_path / "image", bytes(512), RECIPE)
        yield _start_with_base(Deployment.open(), vm=vm)


def _start_with_base(deployment, **more):
    machine, host = deployment.machine("agent"), deployment.host
    host.vm(machine).snapshots.take("base")
    power.start(deployment, [machine])
    return SimpleNamespace(
        deployment=deployment,
        machine=machine,
        host=host,
        names=lambda: list(host.vm(machine).snapshots.times()),
        power=lambda: host.vm(machine).power(),
        **more,
    )


def delivered_file(name):
    with tarfile.open("agent.tar") as archive:
        return archive.extractfile(f"run/agentvm/{name}").read().decode()


def succeeds(result):
    assert result.status == 0, result.err
    return result


@pytest.mark.parametrize(
    ("host", "pve"), [("proxmox", {}), ("proxmox", {"zfs": True}), ("local", {})], indirect=["pve"], ids=str
)
def test_life_cycle(request, cli, pve, host):
    site = request.getfixturevalue(host)
    succeeds(cli("snapshot", "mine"))
    # Several of these are taken within one second, and still need distinct names.
    automatic = [take_automatic(site.deployment, site.machine) for _ in range(6)]
    assert len(set(automatic)) == 6
    assert all(re.fullmatch(r"pre-\d{8}-\d{6}(-\d)?", name) for name in automatic)
    listed = json.loads(succeeds(cli("snapshots", "--json")).out)["snapshots"]
    expected = [("base", "base"), ("mine", "named"), *((name, "automatic") for name in automatic[2:])]
    assert [(entry["name"], entry["kind"]) for entry in listed] == expected
    assert re.search(r"agent +mine +named +\d{4}-", cli("snapshots").out)

    work = leave_work(Path.cwd())
    refused = cli("rollback")
    assert refused.status == 1
    assert work in refused.err
    assert site.power() == Power.RUNNING

    edit.set_key(site.deployment.files, ("guests", "agent", "keys"), [stacks.PUBLIC_KEY])
    assert f"agent is back at {automatic[-1]}" in succeeds(cli("rollback", "--force")).out
    assert stacks.PUBLIC_KEY in delivered_file("authorized_keys")
    assert site.power() == Power.RUNNING
    assert site.deployment.faults(site.machine) == []
    assert site.host.vm(site.machine).image() == RECIPE

    succeeds(cli("snapshot", "--delete", automatic[-1]))
    site.host.vm(site.machine).stop(graceful=False)
    succeeds(cli("rollback", "agent", "mine", "--force", "--delete-newer"))
    kept = [] if pve.disk_storage == "local-zfs" else automatic[2:-1]
    assert site.names() == ["base", "mine", *kept]
    assert site.power() == Power.RUNNING


def test_local_disk_goes_back_and_keeps_todays_size(cli, local):
    def disk(order):
        local.host.vm(local.machine).stop(graceful=False)
        return process.run(["qemu-io", "-c", order, local.vm.directory / qemu.DISK], check=False).returncode

    assert disk("write -P 7 4096 512") == 0
    assert json.loads(cli("snapshot", "seven", "--json").out) == {"guest": "agent", "name": "seven", "frozen": True}
    assert disk("write -P 8 4096 512") == 0
    for name, pattern in (("base", 0), ("seven", 7)):
        succeeds(cli("rollback", name, "--force"))
        assert disk(f"read -P {pattern} 4096 512") == 0
        assert _info(local.vm.directory / qemu.DISK)["virtual-size"] == local.machine.disk << 20


@pytest.mark.parametrize("is_saved_anew", [True, False])
def test_a_warm_guests_clock_is_set_again_if_a_rollback_has_saved_its_memory(cli, local, monkeypatch, is_saved_anew):
    events = []
    edit.set_key(local.deployment.files, ("guests", "agent", "warm"), True)
    monkeypatch.setattr(type(local.vm.process), "keep_warm", lambda *_: events.append("keep") or is_saved_anew)
    monkeypatch.setattr(clock, "set_now", lambda _: events.append("set clock"))
    succeeds(cli("rollback", "base", "--force"))
    assert events == ["set clock", "keep", *["set clock"] * is_saved_anew]


@pytest.mark.parametrize("host", ["proxmox", "local"])
def test_without_a_guest_agent_the_snapshot_is_taken_with_a_warning(request, cli, pve, host):
    site = request.getfixturevalue(host)
    if host == "proxmox":
        assert json.loads(cli("snapshot", "--json").out)["frozen"]
        pve.inject("5xx", path="/agent/", times=9)
    result = cli("snapshot", "--json")
    assert json.loads(result.out)["frozen"] is False
    assert "as after a power cut" in result.err
    assert site.names()[-1].startswith("snap-")


def test_bad_input_changes_nothing(cli, proxmox, pve):
    succeeds(cli("snapshot", "mine"))
    writes = len(pve.writes)
    for words, said in [
        *((["snapshot", name], "cannot name") for name in ("", "x", "1st", "a b", "a.b", "é1", "a" * 41, "ok\n")),
        *((["snapshot", name], "reserved") for name in ("base", "Base", "pre-x", "current", "Pending", "vzdump")),
        (["snapshot", "mine"], "already has"),
        (["snapshot", "--delete"], "needs a snapshot's name"),
        (["snapshot", "--delete", "agent"], "needs a snapshot's name"),
        (["snapshot", "--delete", "base"], "never deleted"),
        (["snapshot", "--delete", "../config"], "name one of: base, mine"),
        (["rollback", ""], "name one of: base, mine"),
        (["rollback", "nope", "--force"], "name one of: base, mine"),
        (["rollback", "base", "mine"], "write NAME --guest GUEST"),
        (["rollback", "base", "--guest", "nobody"], "there is no guest"),
        (["snapshots", "nobody"], "there is no guest"),
    ]:
        result = cli(*words)
        assert result.status == 2, (words, result.err)
        assert said in result.err, (words, result.err)
    assert len(pve.writes) == writes


def test_guest_and_name_come_in_any_form_that_is_clear(cli, proxmox, lab):
    lab.guests["other"] = {"id": GUEST + 1, "address": "192.0.2.211"}
    lab.save()
    for words in (["agent", "one"], ["two", "agent"], ["three", "-g", "agent"], ["other", "--guest", "agent"]):
        succeeds(cli("snapshot", *words))
    assert proxmox.names() == ["base", "one", "two", "three", "other"]
    assert "Took the snapshot snap-" in cli("snapshot", "agent").out
    for words in ([], ["one"], ["agent", "other"], ["agent", "one", "--guest", "other"]):
        assert "write NAME --guest GUEST" in cli("rollback", *words).err
    assert "other has not been made" in cli("rollback", "other").err
    assert cli("snapshots").status == 0


def test_a_users_snapshot_with_the_automatic_prefix_is_not_pruned(proxmox):
    proxmox.host.vm(proxmox.machine).snapshots.take("pre-upgrade")
    for _ in range(5):
        take_automatic(proxmox.deployment, proxmox.machine)
    assert proxmox.names()[:2] == ["base", "pre-upgrade"]
    assert len(proxmox.names()) == 6


@pytest.mark.parametrize("storage", [{"type": "zfspool"}, {"snapshot-as-volume-chain": 1}])
def test_newer_snapshots_go_only_with_their_own_consent(cli, proxmox, pve, storage):
    pve.storages["local-lvm"] |= storage
    for name in ("alpha", "zulu", "mike"):
        cli("snapshot", name)
    writes = len(pve.writes)
    result = cli("rollback", "alpha", "--force")
    assert result.status == 1
    assert len(pve.writes) == writes
    assert "deletes the newer snapshots zulu, mike\nfix: choose a newer snapshot, or add --delete-newer" in result.err
    succeeds(cli("rollback", "alpha", "--delete-newer"))
    assert proxmox.names() == ["base", "alpha"]


def test_todays_hardware_replaces_the_snapshots(cli, proxmox, lab, pve):
    vm, config = proxmox.vm, f"{proxmox.vm.path}/config"
    vm.stop(graceful=False)
    net0, tags = vm.config()["net0"], vm.tags()
    unfiltered = net0.replace("firewall=1", "firewall=0")
    vm.api.put(config, net0=unfiltered, net1="virtio,bridge=vmbr0", onboot=1, tags="old")
    vm.api.post(f"{vm.path}/snapshot", snapname="odd")
    vm.api.put(config, net0=net0, delete="net1", tags=";".join([*tags, "new"]))
    lab.guests["agent"] |= {"cores": 4, "memory": "8GiB", "disk": "40GiB"}
    lab.save()

    succeeds(cli("rollback", "--force"))
    now = vm.config(current=True)
    assert [int(now[key]) for key in ("cores", "memory", "onboot")] == [4, 8192, 0]
    assert parse_properties(now["scsi0"])["size"] == "40G"
    assert vm.tags() == {*tags, "new"}
    assert lab.faults() == []


def test_what_would_fail_is_refused_before_anything_changes(cli, proxmox, lab, pve):
    proxmox.vm.api.post(f"{proxmox.vm.path}/snapshot", snapname="live", vmstate=True)
    writes = len(pve.writes)
    assert "live includes RAM" in cli("rollback", "--force").err
    lab.guests["agent"]["egress"] = "none"
    lab.save()
    assert "nothing was changed, as agent's firewall" in cli("rollback", "base", "--force").err
    lab.guests["agent"] |= {"egress": "internet", "home": ["~/.no-such-file"]}
    lab.save()
    assert ".no-such-file" in cli("rollback", "base", "--force").err
    assert len(pve.writes) == writes


def test_guest_stays_off_while_its_firewall_is_not_in_force(cli, proxmox, pve):
    pve.at_write(1, lambda _: pve.firewall_config("cluster")["options"].update(enable=0), path="/rollback$")
    assert cli("rollback").status == 1
    assert proxmox.power() == Power.STOPPED


@ZFS
def test_whatever_write_a_rollback_dies_at_the_next_command_finishes(cli, proxmox, lab, pve):
    lab.guests["agent"]["cores"] = 4
    lab.save()
    for write in range(1, 6):  # Stop, delete, revert, restore_hardware, start.
        cli("snapshot", f"newer{write}")
        fault = pve.inject("5xx", write=write, after=True, path=f"/{GUEST}/")
        assert cli("rollback", "base", "--delete-newer").status == 1
        assert fault.hits
        (lab.root / "agent.tar").unlink(missing_ok=True)
        assert "did not finish" in succeeds(cli("start")).err
        assert int(pve.vm(GUEST).config["cores"]) == 4
        assert delivered_file("host_key")
        assert not after_rollback.is_unfinished(proxmox.deployment, proxmox.machine)
        cli("snapshot", "--delete", f"newer{write}")
    assert fault.hits[0].path.endswith("/status/start")


def test_the_lock_that_a_failed_rollback_leaves_is_explained(cli, proxmox, pve):
    pve.inject("task", path="/rollback$", callback=lambda _: pve.snapshot_lock(GUEST, "rollback"))
    for words in (["rollback"], ["rollback", "--force"], ["start"], ["snapshot"]):
        result = cli(*words)
        assert result.status == 1
        assert f"run `qm unlock {GUEST}` there, and roll back again" in result.err
    pve.unlock(GUEST)
    succeeds(cli("rollback", "--force"))


def test_a_guest_that_stays_frozen_or_stalls_the_snapshot_is_reported(proxmox, pve, monkeypatch):
    pve.vm(GUEST).agent_frozen = True
    with pytest.raises(FailedError, match="still frozen"):
        proxmox.host.vm(proxmox.machine).snapshots.take("one")
    monkeypatch.setattr(snapshots, "TIMEOUT", 0.01)
    pve.time_scale = 60
    with pytest.raises(UnreachableError, match="stalling the freeze"):
        proxmox.host.vm(proxmox.machine).snapshots.take("two")


def test_rollback_starts_the_gateway_and_sets_a_wrong_clock(cli, lab, pve):
    lab.isolate().plant_guest(name="gateway")
    lab.plant_guest()
    lab.deployment().host.vm(lab.machine()).snapshots.take("base")
    slow = lab.ssh_script.replace("exec date +%s ;;", 'echo 1000 ;;\n*"date --set"*) echo "$*" >clock ;;')
    (lab.root / "bin" / "ssh").write_text(slow)
    succeeds(cli("rollback", "--force"))
    assert pve.vm(GATEWAY).status == "running"
    assert pve.vm(GUEST).status == "running"
    assert pve.ran_unfiltered == []
    assert re.search(r"sudo date --set=@\d{10}$", (lab.root / "clock").read_text())


def test_a_guest_from_before_the_record_has_no_image(lab):
    lab.plant_guest()
    assert ProxmoxHost(lab.files, lab.deployment().stack.host).vm(lab.machine()).image() is None
