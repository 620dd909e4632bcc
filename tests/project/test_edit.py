import pytest

from agentvm.project import scaffold
from agentvm.project.edit import set_key
from tests.stacks import local_text, project, refusal

FILE = "# Mine.\n" + local_text("""\
  agentvm:host:
    uplink: true  # For now.
  agentvm:template:
    packages:
      - "jq"
  agentvm:guests:
    agent:
""")
UPLINK = ("host", "uplink")


def stack_of(tmp_path, content):
    return project(tmp_path, local=content).stack()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_value_changes(tmp_path, newline):
    stack = stack_of(tmp_path, FILE.replace("\n", newline))
    set_key(stack, UPLINK, False)
    assert stack.file.read_bytes().decode() == FILE.replace("true ", "false").replace("\n", newline)


@pytest.mark.parametrize("host", ["", "  agentvm:host:\n", '  agentvm:host: ""\n', "  agentvm:host: {uplink: yes}\n"])
def test_a_section_in_any_form_takes_a_key(tmp_path, host):
    stack = stack_of(tmp_path, "\ufeff" + local_text(host))
    set_key(stack, UPLINK, False)
    assert stack.load().host.uplink is False


@pytest.mark.parametrize("name", "abc")
def test_guests_that_share_an_anchor_change_one_at_a_time(tmp_path, name):
    guests = "  agentvm:guests:\n    a: &a {cores: 3, sudo: yes}\n    b: *a\n    c: {<<: *a}\n"
    stack = stack_of(tmp_path, local_text(guests))
    set_key(stack, ("guests", name, "cores"), 5)
    found = {key: (guest.cores, guest.sudo) for key, guest in stack.load().guests.items()}
    assert found == dict.fromkeys("abc", (3, True)) | {name: (5, True)}


def test_a_change_that_spoils_the_stack_is_not_written(tmp_path):
    stack = stack_of(tmp_path, FILE)
    assert "ambiguous" in refusal(set_key, stack, ("guests", "agent", "memory"), 8)
    assert stack.file.read_text() == FILE


def test_a_linked_private_file_stays_so(tmp_path):
    stack = stack_of(tmp_path, FILE)
    target = stack.file.rename(tmp_path / "kept.yaml")
    target.chmod(0o600)
    stack.file.symlink_to(target)
    set_key(stack, UPLINK, False)
    assert "uplink: false" in target.read_text()
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_list_that_came_by_a_merge_changes_for_that_guest_alone(tmp_path):
    guests = "config:\n  agentvm:guests:\n    a: &a {allow: [npm]}\n    b: {<<: *a, cores: 1}\n"
    stack = stack_of(tmp_path, guests)
    set_key(stack, ("guests", "b", "allow"), ["npm", "github"])
    assert [guest.allow for guest in stack.load().guests.values()] == [("npm",), ("npm", "github")]


def test_a_file_that_only_the_editing_reader_refuses(tmp_path):
    stack = stack_of(tmp_path, FILE.replace("uplink: ", "uplink:\t"))
    assert "replace any tabs" in refusal(set_key, stack, UPLINK, False)


def test_a_new_project_only_adds_to_a_gitignore(tmp_path):
    (tmp_path / ".gitignore").write_bytes(own := b"# caf\xe9\r\n/.venv\r\nbuild")
    for name in ("one", "two"):
        scaffold.create(scaffold.new_stack(tmp_path, name), scaffold.LOCAL_STACK)
    written = (tmp_path / ".gitignore").read_bytes()
    assert (written.startswith(own + b"\n"), written.count(b"/.agentvm\n"), written.count(b"/.venv")) == (True, 1, 1)
