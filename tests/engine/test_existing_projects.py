"""Working with files that users already have: other Pulumi projects, virtual environments and pasted URLs."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import stacks


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "theirs",
    [
        {"Pulumi.yaml": "name: shop\nruntime: nodejs\n"},
        {"Pulumi.yml": "name: shop\nruntime: nodejs\n"},
        {"Pulumi.json": '{"name": "shop", "runtime": "go"}'},
        {"Pulumi.yaml": "name: shop\nruntime: python\n", "__main__.py": "import shop  # Later: AgentVm\n"},
    ],
    ids=["Pulumi.yaml", "Pulumi.yml", "Pulumi.json", "their stack files are elsewhere"],
)
def test_init_leaves_another_pulumi_project_as_it_is(empty, theirs):
    for name, content in theirs.items():
        (empty.root / name).write_text(content)
    before = contents(empty.root)
    assert "directory of its own" in empty.refusal("init")
    assert contents(empty.root) == before


def test_init_adds_to_a_gitignore_that_is_a_link(empty, tmp_path):
    (tmp_path / "shared").write_text("*.log\n")
    (empty.root / ".gitignore").symlink_to(tmp_path / "shared")
    empty.run("init")
    assert (empty.root / ".gitignore").is_symlink()


def make_venv(path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)


@pytest.mark.system
@pytest.mark.parametrize("is_link", [False, True])
def test_a_venv_of_their_own_is_neither_used_nor_replaced(released, tmp_path, is_link):
    make_venv(theirs := tmp_path / "theirs" if is_link else released.root / ".venv")
    if is_link:
        (released.root / ".venv").symlink_to(theirs)

    assert "which has no agentvm\nfix: write `virtualenv: .agentvm/venv`" in released.refusal("env")

    released.edit("Pulumi.yaml", "virtualenv: .venv", "virtualenv: .agentvm/venv")
    released.run("env")
    assert (released.root / ".agentvm/venv").resolve() == Path(sys.prefix).resolve()
    assert (released.root / ".venv").resolve() == theirs


@pytest.mark.parametrize(
    ("pasted", "endpoint"),
    [
        ("https://192.0.2.10:8006/#v1:0:18", "https://192.0.2.10:8006"),
        ("https://192.0.2.10:8006/#v1:0:=qemu%2F100:4:::::::", "https://192.0.2.10:8006"),
        ("https://pve.example/#v1:0:18", "https://pve.example:443"),
        ("https://pve.example:8006/?console=shell&xtermjs=1&node=pve", "https://pve.example:8006"),
        ("https://pve.example:8006/pve-docs/index.html", "https://pve.example:8006"),
    ],
)
def test_the_stack_file_takes_an_endpoint_from_the_browser(pasted, endpoint):
    assert stacks.lan({"host.endpoint": pasted}).host.endpoint == endpoint


def test_a_pasted_endpoint_that_breaks_the_yaml_is_explained():
    pasted = "config:\n  agentvm:host:\n    endpoint: https://192.0.2.10:8006/#v1:0:18:4:::::::\n    node: pve\n"
    assert "delete the endpoint's `#v1:...`" in stacks.refusal(stacks.read, pasted)
