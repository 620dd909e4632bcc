"""What a reviewer sees under plain `pulumi preview --diff` on the local host. tests/previews/ has the expected text."""

import hashlib
import json

import pytest
import yaml

from tests.faults.workstation import UP
from tests.support.previews import assert_golden, without_progress

pytestmark = pytest.mark.faults

# Each edit to `agentvm:guests`, and the most lines that its preview may have.
EDITS = {
    "preset": (lambda guests: guests["agent"].update(allow=["default", "github"]), 40),
    "memory": (lambda guests: guests["agent"].update(memory="1GiB"), 50),
    "hole": (lambda guests: guests["agent"].update(holes=["10.9.8.7:5432"]), 90),
    "new-guest": (lambda guests: guests.update(second={}), 220),
}


def preview(workstation):
    words = ("preview", "--diff", "--stack", "lab", "--non-interactive", "--color", "never")
    return workstation.start(*words, program="pulumi").succeeds().output


def contents(*directories):
    files = (path for directory in directories for path in directory.rglob("*") if not path.is_symlink())
    return {path: path.is_file() and hashlib.sha256(path.read_bytes()).digest() for path in files}


@pytest.fixture
def edit_guests(running):
    """Yield a function that applies an edit to the stack file's guests. The file is restored afterwards."""
    original = running.files.file.read_text()

    def edit(change):
        document = yaml.safe_load(original)
        change(document["config"]["agentvm:guests"])
        running.files.file.write_text(yaml.safe_dump(document))

    yield edit
    running.files.file.write_text(original)


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_shows_briefly(running, edit_guests, name):
    change, most_lines = EDITS[name]
    edit_guests(change)
    output = preview(running)
    assert len(without_progress(output).splitlines()) <= most_lines
    assert_golden(f"local-{name}", output)


def test_after_allow_the_preview_is_empty_and_taking_the_name_out_of_the_file_shows(running, edit_guests):
    running.run("allow", "docs.example.org", "*.example.net")
    assert_golden("local-nothing", preview(running))

    edit_guests(lambda guests: None)
    assert_golden("local-name-removed", preview(running))
    running.run(*UP)
    assert "docs.example.org@agent" not in (running.guest.root / "gateway.tar").read_text(errors="replace")


def test_a_refresh_keeps_the_api_key_encrypted_and_changes_nothing(running, edit_guests):
    key = "sk-ant-api03-made-up-for-this-test"
    edit_guests(lambda guests: guests["agent"].update(api_key=True))
    running.deployment.engine().set_secret("agentvm:anthropic_api_key", key)
    running.run(*UP)
    running.start("refresh", "--yes", "--skip-preview", "--stack", "lab", program="pulumi").succeeds()
    state = json.dumps(running.deployment.engine().state())
    assert '"secret_values": {' in state
    assert key not in state
    assert '"authority_key": {' in state
    assert "PRIVATE KEY" not in state
    assert_golden("local-nothing", preview(running))

    edit_guests(lambda guests: None)
    running.run(*UP)


def test_a_preview_before_the_first_up_writes_and_fetches_nothing(workstation):
    (workstation.project / "pins.json").unlink()
    workstation.deployment.engine().select()
    places = (workstation.project, workstation.root / "state", workstation.cache, workstation.root / "tmp")
    before = contents(*places)
    output = preview(workstation)
    assert contents(*places) == before
    assert "pins.json lacks claude-" in output
    assert "agentvm:LocalVm: (create)" in output
