import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from agentvm.project import scaffold, yaml_text
from agentvm.project.edit import set_key
from tests.support.stacks import local_text, project, refusal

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
    assert stack.file.read_bytes().decode() == FILE.replace("true", "false").replace("\n", newline)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_an_edit_keeps_the_bom_and_the_encoding(tmp_path, encoding):
    stack = stack_of(tmp_path, "")
    stack.file.write_bytes(f"\ufeff{FILE}".encode(encoding))
    set_key(stack, UPLINK, False)
    assert stack.file.read_bytes() == f"\ufeff{FILE}".replace("true", "false").encode(encoding)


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


@pytest.mark.parametrize(
    "guests", [{}, {"a": {"cores": 1, "sudo": True, "mounts": [{"path": "/srv/a", "writable": True}]}}]
)
def test_a_whole_section_is_replaced(tmp_path, guests):
    stack = stack_of(tmp_path, FILE)
    set_key(stack, ["guests"], guests)
    assert yaml.safe_load(stack.file.read_text())["config"]["agentvm:guests"] == guests
    assert stack.file.read_text().startswith(FILE.removesuffix("\n    agent:\n"))


def test_a_change_that_makes_the_stack_invalid_is_not_written(tmp_path):
    stack = stack_of(tmp_path, FILE)
    assert "ambiguous" in refusal(set_key, stack, ("guests", "agent", "memory"), 8)
    assert stack.file.read_text() == FILE


def test_an_edit_keeps_a_link_and_the_files_mode(tmp_path):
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


ALLOW = ("guests", "a", "allow")
NAMES = st.lists(st.sampled_from(["npm", "go", "*.example.org", "a.example"]), unique=True)
GUESTS = "config:\n  agentvm:guests:\n"


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("    a:\n      allow:\t[npm ,go]  # why\n", ["go", "pypi"], "    a:\n      allow:\t[go, pypi]  # why\n"),
        ("    a: {allow: [npm, 'go']}", ["npm"], "    a: {allow: [npm]}"),
        ("    a: {allow: [npm]}", [], "    a: {allow: []}"),
        ("    a: { cores: 1 }\n", ["*.example.org"], '    a: { cores: 1, allow: ["*.example.org"] }\n'),
        ("    a:  # new\n    b:\n", ["go"], "    a:  # new\n      allow: [go]\n    b:\n"),
        ("    a:\n      allow: npm, go\n", ["go"], "    a:\n      allow: [go]\n"),
        (
            "    a:\n      allow: # é🙂\n      -   npm  # gone\n      # kept\n    b:",
            [],
            "    a:\n      allow: [] # é🙂\n      # kept\n    b:",
        ),
        (
            "    a:\n      allow:\n      -   npm\n\n      -   go  # mine",
            ["go", "pypi"],
            "    a:\n      allow:\n\n      -   go  # mine\n      -   pypi",
        ),
        (
            "    a:\n      allow: [\n        npm,  # gone\n        go  # mine\n      ]\n",
            ["go", "pypi"],
            "    a:\n      allow: [\n        go,  # mine\n        pypi\n      ]\n",
        ),
        (
            "    a:\n      allow: &list\n        - npm\n    b: {allow: *list}\n    c: {allow: *list}\n",
            ["npm", "go"],
            "    a:\n      allow:\n        - npm\n        - go\n    b: {allow: &list [npm]}\n    c: {allow: *list}\n",
        ),
        (
            "    a: &a  # mine\n      sudo: True\n    b: *a\n",
            ["go"],
            "    a:  # mine\n      <<: &a\n        sudo: True\n      allow: [go]\n    b: *a\n",
        ),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_list_is_edited_as_it_was_written(tmp_path, before, value, after, newline):
    stack = stack_of(tmp_path, (GUESTS + before).replace("\n", newline))
    set_key(stack, ALLOW, value)
    assert stack.file.read_bytes().decode() == (GUESTS + after).replace("\n", newline)


@pytest.mark.parametrize("ending", ["|\n      make\n", "|\n      make", "|+\n      make\n\n", ">-\n      make\n# end"])
def test_a_script_that_ends_the_file_stays_the_same(tmp_path, ending):
    stack = stack_of(tmp_path, before := f"config:\n  agentvm:template:\n    setup: {ending}")
    setup = stack.load().template.setup
    set_key(stack, ("template", "claude"), "2.1.400")
    assert stack.load().template.setup == setup
    assert stack.file.read_text().replace("\n    claude: 2.1.400", "") == before


@given(
    guests=st.dictionaries(
        st.sampled_from("abc"),
        st.none() | st.fixed_dictionaries({}, optional={"cores": st.just(1), "allow": NAMES}),
        min_size=1,
    ),
    names=NAMES,
    shared=st.booleans(),
    layout=st.fixed_dictionaries(
        {
            "default_flow_style": st.sampled_from([True, False, None]),
            "indent": st.integers(2, 5),
            "width": st.sampled_from([20, 200]),
            "line_break": st.sampled_from(["\n", "\r\n"]),
            "encoding": st.sampled_from(["utf-8", "utf-16-le"]),
        }
    ),
)
def test_any_layout_takes_any_list(guests, names, shared, layout):
    guests |= {"twin": guests.get("a")} if shared else {}
    content = yaml.safe_dump({"config": guests}, **layout)
    for name in guests:
        edited = yaml.safe_load(yaml_text.with_value(content, ("config", name, "allow"), names))["config"]
        assert sorted(edited[name]["allow"]) == sorted(names)
        assert edited == guests | {name: (guests[name] or {}) | {"allow": edited[name]["allow"]}}


@pytest.mark.parametrize(("old", "new", "ours_stays"), [("# Mine.", "# Ours.", False), ("For now", "For good", True)])
def test_undoing_keeps_an_edit_that_was_made_meanwhile(tmp_path, old, new, ours_stays):
    stack = stack_of(tmp_path, FILE)
    edit = set_key(stack, UPLINK, False)
    stack.file.write_text(stack.file.read_text().replace(old, new))
    edit.undo()
    assert stack.file.read_text() == FILE.replace(old, new).replace("true", "false" if ours_stays else "true")


def test_a_new_project_only_adds_to_a_gitignore(tmp_path):
    (tmp_path / ".gitignore").write_bytes(own := b"# caf\xe9\r\n/.venv\r\nbuild")
    for name in ("one", "two"):
        scaffold.create(scaffold.new_stack(tmp_path, name), scaffold.LOCAL_STACK)
    written = (tmp_path / ".gitignore").read_bytes()
    assert written.startswith(own + b"\n")
    assert written.count(b"/.agentvm\n") == 1
    assert written.count(b"/.venv") == 1
