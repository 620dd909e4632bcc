"""Each stored format: its sample opens whole, with or without its version, and a newer one is refused and kept.

The samples are never changed. A new version of a format gets a new directory beside version-1/.
"""

import json
import os
from pathlib import Path

import pytest

from agentvm import formats
from agentvm.errors import InputError
from agentvm.guardrails import harden
from agentvm.hosts.local import LocalHost, integrity, qemu
from agentvm.hosts.local.warm import WarmBase
from agentvm.hosts.proxmox import installation
from agentvm.project import pins, shared
from agentvm.spec import guest_machine
from agentvm.work.code.ledger import Ledger
from agentvm.work.deploy_keys import record as deploy_keys
from agentvm.work.runs.record import Records
from tests.support import stacks

SAMPLES = Path(__file__).with_name("version-1")
STACK = (SAMPLES / "stack.yaml").read_text()


@pytest.fixture
def stack(tmp_path, monkeypatch):
    for name in ("XDG_STATE_HOME", "XDG_CACHE_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    return stacks.project(tmp_path, lab=STACK).stack()


def dumped(model):
    return model.model_dump(mode="json")


def host_of(stack):
    return LocalHost(stack, stack.load().host), guest_machine(stack.load(), "agent")


def stored_rules(stack):
    host, machine = host_of(stack)
    return dumped(host.firewall.stored(machine.address))


def origin(stack):
    host, machine = host_of(stack)
    return {"recipe": host.vm(machine).image()}


def ledger_page(stack):
    page = Ledger.for_guest(stack, "agent")._entries()["app"]
    return dumped(page) | {"commits": sorted(page.commits)}


def sharing(stack):
    (project,) = shared.projects_sharing(Path("/home/owner/app/src"))
    return {"project": str(project), "directories": ["/home/owner/app"]}


def sizes(stack):
    with (disk := stack.private("image", qemu.DISK)).open("wb") as file:
        file.truncate(size := json.loads((SAMPLES / "sizes.json").read_text())["sizes"][qemu.DISK])
    return {"sizes": {disk.name: None if integrity.damaged(disk.parent) else size}}


# For each format: a function that gives the file's path, and one that reads it back through the product.
FORMATS = {
    "computers": (lambda s: s.roster_file, lambda s: dumped(s.roster())),
    "deploy-keys": (lambda s: s.private("deploy-keys", "agent.json"), lambda s: dumped(deploy_keys.read(s, "agent"))),
    "firewall": (lambda s: s.private("firewall", "198.19.1.2.json"), stored_rules),
    "harden": (lambda s: harden._record_path(), lambda s: dumped(harden.read_record())),
    "ledger": (lambda s: s.private("code", "agent", "app.json"), ledger_page),
    "origin": (lambda s: s.private("vms", "agent", "origin.json"), origin),
    "patches": (
        lambda s: pins.patches_file(s.project),
        lambda s: {"requested": pins.patches_requested(s.project).replace("+00:00", "Z")},
    ),
    "pins": (lambda s: pins.path_of(s.project), lambda s: {n: dumped(pin) for n, pin in pins.load(s.project).items()}),
    "record": (lambda s: s.private("runs", "run", "record.json"), lambda s: dumped(Records(s).load("run"))),
    "shared": (lambda s: shared.records_directory() / "entry.json", sharing),
    "sizes": (lambda s: s.private("image", "sizes.json"), sizes),
    "warm": (lambda s: s.private("warm.json"), lambda s: WarmBase(s.private())._read_record()),
}


def write_sample(stack, name, version):
    sample = json.loads((SAMPLES / f"{name}.json").read_text())
    assert sample.pop("version") == 1
    (path := FORMATS[name][0](stack)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(sample | ({"version": version} if version else {})))
    return path, sample


def includes(found, sample):
    """Return whether `found` has everything in `sample`. A later release may add keys with defaults."""
    if isinstance(sample, dict):
        return all(key in found and includes(found[key], value) for key, value in sample.items())
    if isinstance(sample, list):
        return len(found) == len(sample) and all(map(includes, found, sample))
    return found == sample


def test_every_sample_is_tried():
    assert {path.stem for path in SAMPLES.iterdir()} == {*FORMATS, "stack", "datacenter"}


@pytest.mark.parametrize("version", [1, None])
@pytest.mark.parametrize("name", FORMATS)
def test_a_sample_opens_whole(stack, name, version):
    _, sample = write_sample(stack, name, version)
    assert includes(FORMATS[name][1](stack), sample)


@pytest.mark.parametrize("name", ["computers", "patches", "pins"])
def test_a_file_that_users_commit_may_have_a_bom_and_crlf(stack, name):
    path, sample = write_sample(stack, name, 1)
    path.write_bytes(f"{path.read_text()}\r\n".encode("utf-8-sig"))
    assert includes(FORMATS[name][1](stack), sample)


@pytest.mark.parametrize("name", FORMATS)
def test_a_newer_format_is_refused(stack, name):
    path, _ = write_sample(stack, name, 2)
    with pytest.raises(InputError, match=f"{path.name}.* newer agentvm"):
        FORMATS[name][1](stack)


def test_a_newer_format_is_not_overwritten(stack):
    def edit_keys():
        with deploy_keys.editing(stack, "agent"):
            pass

    writers = {
        "deploy-keys": edit_keys,
        "firewall": lambda: LocalHost.vm(*host_of(stack)).destroy(),
        "ledger": lambda: Ledger.for_guest(stack, "agent").record_commits(None, "app", []),
        "pins": lambda: pins.pinned(stack.project, "other", list),
        "warm": lambda: WarmBase(stack.private()).keep([], ""),
    }
    for name, write in writers.items():
        path, _ = write_sample(stack, name, 2)
        before = path.read_bytes()
        assert "newer agentvm" in stacks.refusal(write)
        assert path.read_bytes() == before


def test_the_datacenter_firewall_record_is_read(stack):
    (note := stack.private("datacenter.json")).parent.mkdir(parents=True)
    note.write_bytes((SAMPLES / "datacenter.json").read_bytes())
    assert "--policy_in DROP" in str(installation._firewall_steps(stack, stacks.lan().host))


def test_the_stacks_version_is_optional_and_checked_first():
    assert stacks.read(STACK) == stacks.read(STACK.replace("  agentvm:version: 1\n", ""))
    newer = STACK.replace("version: 1", "version: 2\n  agentvm:novelty: {}") + "novelty: 1\n"
    assert "agentvm:version: the stack is from a newer agentvm" in stacks.refusal(stacks.read, newer)
    for nonsense in ("0", "one", "[1]", "-1", "1.5"):
        assert "write 1" in stacks.refusal(stacks.read, STACK.replace("version: 1", f"version: {nonsense}"))


def test_a_directory_gets_a_version_and_a_newer_one_is_left_alone(stack):
    host, _ = host_of(stack)
    cache = Path(os.environ["XDG_CACHE_HOME"], "agentvm")
    for directory, use in ((cache, lambda: host.images.bake_lock), (stack.project.private(), stack.private)):
        use()
        assert (directory / "version").read_text() == f"{formats.VERSION}\n"
        (directory / "version").write_text("2\n")
        assert f"{directory} is from a newer agentvm" in stacks.refusal(use)
        assert (directory / "version").read_text() == "2\n"
