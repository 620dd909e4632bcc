"""Installing agentvm from a wheel or a git URL, and using it outside the checkout."""

import json
import shutil
import subprocess
import zipfile

import pytest

from tests.support import installed
from tests.support.paths import ROOT


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return installed.build_wheel(tmp_path_factory.mktemp("wheel"))


def test_wheel_has_one_top_level_name(wheel):
    names = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {name for name in names if not name.endswith(".dist-info")} == {"agentvm"}


def test_wheel_has_the_templates_of_the_page_of_runs(wheel):
    templates = {str(path.relative_to(ROOT)) for path in (ROOT / "agentvm/work/page/templates").iterdir()}
    assert templates <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_new_project_previews_outside_the_checkout(wheel, tmp_path, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    command = installed.install(wheel if source == "wheel" else f"git+file://{ROOT}", tmp_path / "environment")
    project = tmp_path / "demo"
    subprocess.run([command, "init", project], check=True)
    shutil.copy(ROOT / "pins.json", project)
    (project / "stacks/Pulumi.local.yaml").write_text(
        "config:\n  agentvm:host: {uplink: false}\n  agentvm:guests: {agent: {}}\n"
    )
    preview = 'eval "$("$0" env)" && pulumi preview --json'
    steps = json.loads(subprocess.run(["sh", "-c", preview, command], cwd=project, capture_output=True).stdout)["steps"]
    kinds = {step["urn"].split("::")[2].rpartition(":")[2] for step in steps}
    assert {"GuestTemplate", "Bake", "AgentVm", "GuestFirewall", "Start", "Configure", "Base"} <= kinds

    subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
    untracked = subprocess.run(["git", "ls-files", "-o", "--exclude-standard"], cwd=project, capture_output=True)
    assert set(untracked.stdout.decode().split()) == {
        ".gitignore",
        "Pulumi.yaml",
        "__main__.py",
        "pins.json",
        "stacks/Pulumi.local.yaml",
        "stacks/agentvm.schema.json",
        ".github/workflows/agentvm.yml",
    }
