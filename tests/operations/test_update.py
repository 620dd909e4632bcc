"""`update` without Pulumi. tests/plugin/test_update.py tests it with Pulumi."""

import json
import time

import pytest

from agentvm.agents import DEFAULT
from agentvm.guest.bake import recipe_for
from agentvm.guest.deployment import Deployment
from agentvm.operations import rebuild, update
from agentvm.project import pins
from agentvm.work.runs.queue import Queue
from tests.support.pve.project import BUILDER, GATEWAY


def digest():
    deployment = Deployment.open()
    return recipe_for(deployment.files.project, deployment.stack.template, deployment.host).digest


def project_files(lab):
    return {path: path.read_bytes() for path in (*lab.root.glob("*.json"), lab.files.file)}


def plant_image(lab, days):
    tags = f"{lab.deployment().host.node.tag};image;recipe-{digest()}"
    made = f"creation-qemu=10.0.2,ctime={time.time() - days * 86400 - 60:.0f}" if days is not None else ""
    vm = lab.pve.plant_vm(BUILDER, "agentvm-image", tags=tags, meta=made)
    lab.pve.client().nodes(lab.pve.node).qemu(vm.vmid).template.post()


@pytest.fixture
def pinned(cli, lab, published):
    lab.template |= {"image": "debian-13", "node": 22}
    lab.save()
    lab.files.file.write_text("# Mine.\n" + lab.files.file.read_text())
    published.image("20260101-9")
    published.node("22.9.0")
    digest()
    return lab


def test_newer_versions_are_shown_as_a_diff_and_then_recorded(cli, pinned, published):
    before, old = project_files(pinned), digest()
    published.image("20260101-10")
    published.node("22.10.0")
    published.claude("10.0.0")
    planned = json.loads(cli("update", "--dry-run", "--json").out)
    assert [each["new"] for each in planned["newer"]] == ["20260101-10", "10.0.0", "22.10.0"]
    assert "+++ b/pins.json" in planned["diff"]
    assert "+    claude: 10.0.0" in planned["diff"]
    assert planned["diff"] in cli("update", "--dry-run").out
    assert project_files(pinned) == before

    assert planned["diff"] in cli("update").out
    published.pages.clear()
    assert digest() != old
    assert list(pins.load(pinned.files.project)) == ["claude-10.0.0", "debian-13", "node-22"]
    assert pinned.files.file.read_text().startswith("# Mine.\n")


def test_uv_and_the_toolchains_are_updated_too(cli, pinned, published):
    pinned.template |= {"toolchains": ["rust", "java"]}
    pinned.save()
    published.rust("1.9.0")
    published.maven("3.9.9")
    old = digest()
    published.rust("1.10.0")
    published.maven("3.9.8")
    published.uv("10.0.0")
    assert "Rust: 1.9.0 -> 1.10.0" in cli("update").out
    recorded = pins.load(pinned.files.project)
    assert "/uv-10.0.0-" in recorded["uv"].url
    assert "/3.9.9/" in recorded["maven"].url
    assert digest() != old


def test_nothing_goes_back_and_the_users_own_choices_stay(cli, pinned, published):
    before = project_files(pinned)
    published.image("20251231-10")
    published.node("22.8.0")
    published.claude("1.0.0")
    assert "No newer version is published." in cli("update").out
    published.claude("10.0.0")
    assert "No newer version is published." in cli("update", "--no-claude").out
    assert project_files(pinned) == before


def test_a_publisher_that_fails_changes_nothing(cli, pinned, published):
    before = project_files(pinned)
    published.image("20260201-1")
    published.pages[f"/npm/{DEFAULT.package.name}/latest"] = "<h1>Sign in to this network</h1>"
    assert cli("update").status == 3
    assert project_files(pinned) == before


def test_another_stack_keeps_its_pin(cli, pinned, published):
    pinned.files.file.with_name("Pulumi.other.yaml").write_bytes(pinned.files.file.read_bytes())
    published.claude("10.0.0")
    assert cli("update", "--stack", "lab").status == 0
    assert sum(name.startswith("claude-") for name in pins.load(pinned.files.project)) == 2


def test_patches_make_a_new_recipe_of_the_same_versions(cli, pinned):
    old = digest()
    assert "+++ b/patches.json" in cli("update", "--patches").out
    assert digest() != old


@pytest.mark.parametrize(
    ("days", "patches", "result"), [(0, False, "ok"), (7, True, "ok"), (31, True, "warning"), (None, True, "warning")]
)
def test_an_old_template_is_warned_of_and_patched(cli, lab, published, days, patches, result):
    assert update.diagnose(lab.deployment()) == []
    plant_image(lab, days)
    assert [finding.result for finding in update.diagnose(lab.deployment())] == [result]
    assert json.loads(cli("update", "--dry-run", "--json").out)["patches"] is patches


def test_status_marks_outdated_guests_and_asks_no_publisher(cli, lab, published):
    def outdated():
        lab.save()
        return json.loads(cli("status", "--json").out)["guests"][0]["outdated"]

    published.pages.clear()
    assert outdated() is None
    lab.plant_guest(f"recipe-{digest()}")
    assert outdated() is False
    lab.template["packages"] = ["jq"]
    assert outdated() is True
    assert "until `agentvm rebuild agent`" in cli("status").out
    lab.template["claude"] = "10.0.0"
    assert outdated() is None


def test_the_gateway_waits_for_runs_and_for_guests_that_cannot_be_asked(lab, pve, monkeypatch, capfd):
    rebuilt, going = [], ["abc123"]
    monkeypatch.setattr(rebuild, "rebuild_gateway", lambda _, gateway, verbose: rebuilt.append(gateway.id))
    lab.isolate().plant_guest("recipe-00", name="gateway", running=True)
    lab.plant_guest(running=True)
    deployment = lab.deployment()

    (lab.root / "bin/ssh").write_text(lab.ssh_script.replace('"now": 0', "no report"))
    update.renew_gateway(deployment)
    assert "agent could not be asked" in capfd.readouterr().err
    monkeypatch.setattr(Queue, "active", lambda _: going)
    update.renew_gateway(deployment)
    assert rebuilt == []
    assert update.is_gateway_due(deployment) is True
    update.renew_gateway(deployment, despite_runs=True)
    going.clear()
    update.renew_gateway(deployment)
    assert rebuilt == [GATEWAY, GATEWAY]
    assert update.is_gateway_due(deployment) is False


def test_each_agent_of_the_template_moves_unless_it_is_held(cli, lab, published):
    lab.template |= {"agents": ["claude", "codex"]}
    lab.save()
    old = digest()
    for agent in ("claude", "codex", "opencode"):
        published.agent(agent, "10.0.0")

    def newer(*options):
        return [each["what"] for each in json.loads(cli("update", "--dry-run", "--json", *options).out)["newer"]]

    assert newer() == ["Claude Code", "Codex"]
    assert newer("--no-agents") == []
    cli("update", "--no-claude")
    assert lab.files.load().template.agent_versions["codex"] == "10.0.0"
    assert [name for name in pins.load(lab.files.project) if name.startswith("codex")] == ["codex-10.0.0"]
    assert digest() != old
