import pytest

from agentvm.project import Project, StackFiles
from agentvm.project.keys import Identity
from agentvm.project.layout import load_stack
from tests.support.stacks import project, refusal


def test_the_project_is_found_from_below(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "agentvm init" in refusal(Project.find)
    made = project(tmp_path)
    monkeypatch.chdir(tmp_path / "stacks")
    assert Project.find() == made


def test_the_stack_is_the_named_one_else_the_used_one_else_local(tmp_path, monkeypatch):
    made = project(tmp_path, local="", pve="", lab="")
    assert made.stack().name == "local"
    Identity(made.stack("pve"))
    assert made.stack().name == "pve"
    Identity(made.stack("lab"))
    assert "pass --stack lab or pve" in refusal(made.stack)
    monkeypatch.setenv("AGENTVM_STACK", "lab")
    assert made.stack().name == "lab"
    assert made.stack("local").name == "local"
    assert "use one of: lab, local, pve" in refusal(made.stack, "pev")


@pytest.mark.parametrize("name", [None, "local"])
def test_a_project_without_stacks_suggests_init(tmp_path, name):
    assert "has no stack file\nfix: run `agentvm init`" in refusal(project(tmp_path).stack, name)


@pytest.mark.parametrize("name", ["..", "a/b", "-x", "a b", "a\n", ""])
def test_a_stacks_name_is_one_plain_word(tmp_path, name):
    assert "cannot name a stack" in refusal(StackFiles, Project(tmp_path), name)


def test_private_files_are_hidden_from_others_and_from_git(tmp_path):
    directory = Project(tmp_path).private()
    assert directory.stat().st_mode & 0o777 == 0o700
    assert (directory / ".gitignore").read_text() == "*\n"


def test_an_unreadable_stack_file_is_reported(tmp_path):
    assert "No such file" in refusal(load_stack, tmp_path / "nothing.yaml")
    assert "Is a directory" in refusal(load_stack, tmp_path)
