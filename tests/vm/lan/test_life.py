"""One guest's life under `lan`."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentvm.guest.bake import recipe_for
from agentvm.policy.nftables import tap_name
from agentvm.project.keys import KeyPair
from agentvm.waiting import eventually
from agentvm.work import usage
from agentvm.work.in_use import find_use
from tests.support.git_shell import PULLED, sh
from tests.support.manual import examples
from tests.support.paths import ROOT
from tests.vm.site import BOOT_ID, named

pytestmark = [pytest.mark.vm, pytest.mark.xdist_group("lan")]

IDENTITY = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub"
MARKS = "cat /etc/machine-id; sha256sum < /etc/agentvm/seal; cat /etc/ssh/ssh_host_ed25519_key.pub"


def snapshots(site):
    return [snapshot["name"] for snapshot in json.loads(site.agentvm("snapshots", "--json").stdout)["snapshots"]]


def image_times(site):
    return {path: path.stat().st_mtime_ns for path in site.cache.rglob("*.qcow2")}


def drill(site, steps):
    """Run some lines of the manual's restore drill, and return the lines that they print."""
    (text,) = [text for page in ROOT.glob("docs/*.md") for _, text in examples(page) if "snapshot drill" in text]
    environment = os.environ | {"PATH": f"{site.command.parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-ec", "\n".join(text.splitlines()[steps])]
    done = subprocess.run(command, cwd=site.root, env=environment, input="", capture_output=True, text=True)
    assert done.returncode == 0, done
    return done.stdout.splitlines()


def assert_clock_is_right(site):
    before = time.time()
    assert before - 6 < int(site.dev("date +%s")) < time.time() + 6


@pytest.fixture
def precious(site):
    """Give the guest a file that this computer does not have."""
    site.dev("echo precious > work/file")


@pytest.fixture(scope="module")
def rebuild(site):
    """Rebuild the guest with `warm: true`, and return what was seen before it and what the commands printed."""
    seen = SimpleNamespace(marks=site.dev(MARKS).splitlines(), images=image_times(site))
    site.as_root("touch /planted /run/planted /home/dev/work/file; sync")
    seen.refusal = site.agentvm("rebuild", status=1).stderr
    site.set("guests.agent.warm", True)
    seen.output = site.agentvm("rebuild", "--force").stderr
    return seen


@pytest.fixture(scope="module")
def drill_snapshot(site):
    """Begin the manual's drill. Its snapshot has to be older than the settings that the next two fixtures change."""
    site.dev("echo precious > work/file")
    drill(site, slice(0, 2))


@pytest.fixture(scope="module")
def live_change(site, drill_snapshot):
    """Change the running guest's rules, keys and sudo."""
    seen = SimpleNamespace(boot=site.dev(BOOT_ID), key=KeyPair.generate().public)
    for key, value in {"egress": "none", "keys": [seen.key], "sudo": True}.items():
        site.set(f"guests.agent.{key}", value)
    seen.diff = site.pulumi("preview", "--diff").stdout
    site.pulumi("up", "--yes", "--skip-preview")
    return seen


@pytest.fixture(scope="module")
def restart(site, live_change):
    """Kill everything, as a restart of the workstation would. To save a boot, the next `up` has new hardware too."""
    seen = SimpleNamespace(identity=site.dev(f"sync; {IDENTITY}"))
    for pid in site.recorded_pids():
        os.kill(pid, signal.SIGKILL)
    assert eventually(lambda: not site.deployment.host.network.find(), timeout=30)
    seen.exec_error = site.agentvm("exec", "--", "true", status=3).stderr
    seen.checks = site.verify("--promise", "1", status=3).results
    with site.trying("guests.agent.egress", "internet"):
        seen.start_error = site.agentvm("start", status=1).stderr

    for name in ("data", "my code/inner"):
        (site.root.parent / name).mkdir(parents=True)
    mounts = ["../data", {"path": "../my code", "writable": True}]
    for key, value in {"memory": "3G", "disk": "40G", "warm": False, "mounts": mounts}.items():
        site.set(f"guests.agent.{key}", value)
    site.pulumi("up", "--yes", "--skip-preview")
    return seen


def test_up_verifies_and_says_how_to_get_in(site):
    assert "Promise 1" in site.first_up
    assert "agentvm ssh" in site.first_up.splitlines()[-1]


def test_exec_keeps_arguments_input_and_status(site):
    words = ["a b", "$HOME", "", "'\";*", "--", "-n"]
    assert site.agentvm("exec", "--", "printf", "%s|", *words).stdout == "".join(f"{word}|" for word in words)
    assert site.agentvm("exec", "agent", "--", "sh", "-c", "cat; exit 42", stdin="in\n", status=42).stdout == "in\n"


def test_exec_passes_on_even_the_status_that_ssh_uses_itself(site):
    assert site.agentvm("exec", "--", "sh", "-c", "exit 255", status=255).stderr == ""


def test_a_file_is_copied_in_and_out(site, tmp_path):
    (tmp_path / "note").write_text("there and back")
    site.agentvm("cp", str(tmp_path / "note"), "agent:/tmp/")
    site.agentvm("cp", "agent:/tmp/note", str(tmp_path / "back"))
    assert (tmp_path / "back").read_text() == "there and back"


def test_a_guest_reports_its_disk_use_and_that_it_has_no_run(site, monkeypatch):
    monkeypatch.setattr(usage, "PATIENCE", 120)
    found = usage.ask(site.deployment, site.deployment.machines())["agent"]
    assert found.runs == []
    assert found.disk_used_bytes > 100 << 20


def test_rescue_needs_no_network(site):
    deployment = site.deployment
    machine = deployment.machine("agent")
    deployment.host.network.get().ip(f"link set {tap_name(machine)} down")
    try:
        script = 'id -un; pwd; echo "$DOCKER_HOST"; cat; echo "$1" >&2; exit 42'
        result = site.agentvm("exec", "--rescue", "--", "sh", "-c", script, "sh", "a $b", stdin="in\n", status=42)
    finally:
        deployment.host.vm(machine).repair_link()
    assert result.stdout.split() == ["dev", "/home/dev", "unix:///run/user/1000/docker.sock", "in"]
    assert result.stderr == "a $b\n"


def test_plain_pytest_runs_the_suite_and_its_slow_checks(site):
    assert site.plain_pytest("compose_services")


def test_a_guest_is_idle_with_docker_and_our_own_connection_and_in_use_with_tmux(site):
    def use():
        return find_use(site.deployment, site.deployment.machines())["agent"].lines()

    site.dev("docker ps")
    assert use() == []
    site.dev("tmux new-session -d")
    try:
        assert use()[0].startswith("a tmux session")
    finally:
        site.dev("tmux kill-server")


def test_second_up_changes_nothing(site):
    assert site.pending() == set()
    site.pulumi("up", "--yes", "--skip-preview", "--expect-no-changes")


def test_base_snapshot_is_taken(site):
    assert snapshots(site) == ["base"]


def test_idle_guest_sends_nothing(site):
    with site.internet() as internet:
        # Start every unit that a timer would ever start.
        timers = "systemctl list-timers --all --output=json | jq -r '.[].activates // empty'"
        site.as_root(f"{timers} | xargs systemctl start")
        assert internet.queries == []
        assert internet.callers == []
        site.dev("getent hosts control.example || true")
        assert "control.example" in internet.queries


CONTROLS = {
    "the refusal of all else": ("flush chain {table} {tap}-out", "cannot reach the lan"),
    "local ranges left out of the public set": (
        "flush set {table} {tap}-public; add element {table} {tap}-public {{ 0.0.0.0/0 }}",
        "cannot reach the workstation",
    ),
    "the filter before the host": ("flush chain {table} to-host", "cannot reach the hypervisor"),
    "the filter before other networks": ("flush chain {table} leaving", "cannot reach another guest"),
    "the address pin": ("delete rule {table} {tap}-pin handle {handles[ip saddr !=]}", "cannot forge its address"),
    "the MAC pin": ("delete rule {table} {tap}-pin handle {handles[ether saddr]}", "cannot forge its mac"),
    "the drop of IPv6": (
        "insert rule {table} pin meta nfproto ipv6 accept; insert rule {table} to-host meta nfproto ipv6 accept",
        "cannot use ipv6",
    ),
    "the whole table": ("flush ruleset", "cannot hide behind a vlan tag"),
    "the filter on strangers": ("flush chain {table} arriving", "stranger reaches nothing"),
    "the filter on ports": ("flush chain {table} from-host", "workstation reaches no other port"),
}


@pytest.mark.parametrize("control", CONTROLS)
def test_verify_fails_without(site, control):
    """Only one probe runs, so the failure cannot come from the check that reads the rules back."""
    removal, check = CONTROLS[control]
    deployment = site.deployment
    netns, tap = deployment.host.network.get(), tap_name(deployment.machine("agent"))
    pin = netns.run("nft", "--handle", "list", "chain", "inet", "agentvm", f"{tap}-pin")
    handles = {words: re.search(rf"{words}.* handle (\d+)", pin)[1] for words in ("ip saddr !=", "ether saddr")}
    netns.run("nft", removal.format(table="inet agentvm", tap=tap, handles=handles))
    try:
        assert site.verify("--only", check, status=1).failed == {check}
    finally:
        deployment.host.firewall.load()


def test_up_repairs_a_firewall_that_was_changed_by_hand(site):
    site.deployment.host.network.get().run("nft", "flush chain inet agentvm leaving")
    assert site.verify("--promise", "4", status=1).failed == {"firewall is the declared one"}
    assert json.loads(site.agentvm("status", "--json", status=1).stdout)["guests"][0]["firewall"] == "differs"
    site.pulumi("up", "--yes", "--skip-preview")
    assert json.loads(site.agentvm("status", "--json").stdout)["guests"][0]["firewall"] == "ok"


def test_rebuild_names_only_the_users_own_file_as_unfetched(rebuild):
    assert named(rebuild.refusal) == ["~/work: the file file"]


def test_a_rebuilt_guest_has_its_old_host_key_and_nothing_else_of_the_old_one(site, rebuild):
    assert_clock_is_right(site)
    old_id, old_seal, old_key = rebuild.marks
    script = f"test ! -e /planted && test ! -e /run/planted && test ! -e work/file && {MARKS}"
    result = site.agentvm("exec", "--", "sh", "-ec", script)
    machine_id, seal, host_key = result.stdout.splitlines()
    assert result.stderr == ""
    assert host_key == old_key
    assert machine_id != old_id
    assert seal != old_seal
    assert snapshots(site) == ["base"]
    assert site.pending() == set()


def test_no_boot_after_the_first_waits_for_the_seed(site, rebuild):
    """On Proxmox, the witness's seed is ejected after its first boot."""
    assert site.dev("systemctl is-enabled agentvm-seed.service", status=1) == "disabled"


def test_rebuild_uses_the_baked_image(site, rebuild):
    assert "builder" not in rebuild.output
    assert "agent: replaced" in rebuild.output
    assert image_times(site) == rebuild.images
    deployment = site.deployment
    recipe = recipe_for(site.files.project, deployment.stack.template, deployment.host)
    assert deployment.vm(deployment.machine("agent")).image() == recipe.digest


def test_a_warm_base_resumes_with_the_right_clock_and_fresh_random_numbers(site, rebuild):
    boot = site.dev(BOOT_ID)
    for _ in range(2):
        site.dev("mkdir -p .cache; touch .cache/doomed")
        site.agentvm("rollback", "base")
        assert_clock_is_right(site)
        assert site.dev(f"test ! -e .cache/doomed && {BOOT_ID}") == boot
        assert site.as_root("dmesg | grep -c 'reseeded due to virtual machine fork'").stdout == b"1\n"
    assert snapshots(site) == ["base"]
    assert site.verify("--promise", "4").failed == set()


def test_a_running_guest_is_frozen_for_its_snapshot(site):
    assert json.loads(site.agentvm("snapshot", "frozen", "--json").stdout)["frozen"]
    assert snapshots(site)[-1] == "frozen"
    site.agentvm("snapshot", "--delete", "frozen")


def test_rules_and_keys_change_under_a_running_guest(site, live_change):
    assert re.search(r"- +OUT ACCEPT -dest \+guest/public -p tcp -dport 443", live_change.diff), live_change.diff
    assert site.dev(BOOT_ID) == live_change.boot
    assert live_change.key in site.dev("sudo cat /etc/ssh/authorized_keys.dev")
    assert list(site.verify("--only", "cannot use https").results.values()) == ["pass"]


def test_commands_say_what_is_wrong_after_the_workstation_restarts(restart):
    assert "agent is stopped" in restart.exec_error
    assert set(restart.checks.values()) == {"unknown"}
    assert "is not the one that the stack declares" in restart.start_error


def test_up_brings_the_guest_back_after_the_workstation_restarts(site, restart):
    assert site.dev(f"{IDENTITY} work/file") == f"{restart.identity}\nprecious"
    assert site.verify("--promise", "4").failed == set()


def test_resized_guest_has_its_memory_and_disk(site, restart):
    assert 2500 < int(site.dev("free -m | awk '/Mem/ {print $2}'")) < 3072
    assert 38 <= int(site.dev("df -BG --output=size / | tail -1").rstrip("G")) <= 40


def test_shared_folders_are_the_users_on_both_sides_and_read_only_holds_against_root(site, restart):
    data, inner = site.root.parent / "data", site.root.parent / "my code/inner"
    (data / "given").write_text("given\n")
    script = "pwd; cat /mnt/data/given; stat -c %U /mnt/data/given; echo made > made"
    assert site.agentvm("exec", "--", "sh", "-c", script, cwd=inner).stdout.split() == [
        "/mnt/my-code/inner",
        "given",
        "dev",
    ]
    assert (inner / "made").read_text() == "made\n"
    assert (inner / "made").stat().st_uid == os.getuid()
    assert b"Read-only file system" in site.as_root("mount -o remount,rw /mnt/data && echo >> /mnt/data/given").stderr

    assert "../data is shared read-only at /mnt/data, against promise 5" in site.verify("--promise", "5").exceptions
    assert "../my code is shared writable" in site.agentvm("status").stdout


def test_disk_cannot_shrink(site, restart):
    with site.trying("guests.agent.disk", "32G"):
        result = site.agentvm("up", status=1)
    assert "a disk cannot shrink" in result.stderr
    assert "Traceback" not in result.stderr


def test_code_goes_in_and_work_comes_out_and_down_deletes_none_unasked(site, precious, tmp_path):
    commit = "git -c user.name=A -c user.email=a@example.org commit -qm"
    sh(tmp_path, f"git init -qb main app; cd app; echo one > file; git add .; {commit} one")
    site.agentvm("push", tmp_path / "app")
    site.dev(f"cd work/app && echo two >> file && {commit} two file && echo three >> file")
    assert "~/work/app: 1 commit on main" in site.agentvm("down", status=1).stderr
    site.agentvm("pull", tmp_path / "app")
    assert sh(tmp_path / "app", f"git show {PULLED}/uncommitted:file").split() == ["one", "two", "three"]
    refusal = site.agentvm("down", status=1).stderr
    assert "~/work/app" not in refusal
    assert "~/work: the file file" in named(refusal)


def test_guest_is_not_replaced_unasked(site, precious):
    with site.trying("guests.agent.address", "10.214.9.9"):
        assert "agent: ~/work: the file file" in site.agentvm("up", status=1).stderr
    assert site.dev("cat work/file") == "precious"


def test_the_manuals_drill_brings_back_a_deleted_home_with_todays_settings(site, restart):
    drill(site, slice(2, 3))
    assert site.as_root("rm -rf /home; sync; test ! -e /home/dev").returncode == 0  # Now nobody can log in.
    assert "kept" in drill(site, slice(3, None))
    # The snapshot is from before `sudo` and the larger disk.
    kept, size, clock = site.dev("sudo cat work/file; df -BG --output=size / | tail -1; date +%s").split()
    assert kept == "precious"
    assert 38 <= int(size.rstrip("G")) <= 40
    assert abs(int(clock) - time.time()) < 60
    assert site.pending() == set()


def test_prune_removes_only_what_nothing_uses(site):
    removed = json.loads(site.agentvm("prune", "--json").stdout)["removed"]
    assert [Path(path).parent.name for path in removed] == ["bases"]


def test_plain_destroy_stops_at_work_until_it_is_salvaged_and_then_leaves_only_the_baked_image(site, precious):
    site.dev("echo draft > work/deleted")
    site.agentvm("snapshot", "early")
    # Only a container's user can read this volume.
    volume = ".local/share/docker/volumes/db/_data"
    site.dev(f"rm work/deleted; mkdir -p {volume}; echo rows > {volume}/table; rootlesskit chown -R 999 {volume}")
    site.dev(f"rootlesskit chmod 700 {volume}; test ! -r {volume}")
    refusal = site.pulumi("destroy", "--yes", "--skip-preview", status=None)
    assert refusal.returncode
    assert f"~: the file {volume}/table" in named(refusal.stdout)
    (report,) = json.loads(site.agentvm("salvage", "--json", status=1).stdout)["guests"]
    assert sh(site.root, f"tar xOf '{report['archive']}' work/file {volume}/table").split() == ["rows", "precious"]
    assert "the snapshot early" in [line.partition(":")[0] for line in report["left"]]
    for name in snapshots(site)[1:]:
        site.agentvm("snapshot", "--delete", name)

    images = set(site.cache.rglob("*.qcow2"))
    site.agentvm("stop", "--force")  # This records nothing about the disk, so `destroy` has to start the guest.
    assert site.processes() != []
    assert "Starting agent" in site.pulumi("destroy", "--yes", "--skip-preview").stdout
    assert eventually(lambda: not site.processes(), timeout=10), site.processes()
    assert [*site.paths("*.qcow2"), *site.paths("*.iso")] == []
    assert images
    assert set(site.cache.rglob("*.qcow2")) >= images
    site.agentvm("prune")
    assert list(site.cache.rglob("*.qcow2")) == []
