"""A new guest reaches Claude Code's prompt with no question asked."""

import pytest

from agentvm.agents import DEFAULT
from tests.claude.box import BYPASS, WORK
from tests.claude.guest import view_of
from tests.support.home import Guest

pytestmark = pytest.mark.claude

# Each dialog is recognized by a single word, because Claude Code puts cursor movements between words.
DIALOGS = {"onboarding": "colorblind", "trust": "Trust", "bypass": "responsibility", "key": "custom"}
ANSWER = "pineapple"
FIRST_RUN = "/etc/claude-code/managed-settings.d/10-first-run.json"


@pytest.fixture
def new_guest(box, tmp_path):
    Guest(box, tmp_path).configure()
    box.env |= dict(line.split("=") for line in box.path("/etc/environment").read_text().split())
    box.write(FIRST_RUN, DEFAULT.managed_files(view_of())[FIRST_RUN])
    box.run("git", "init", "app")
    return box


def first_seen(box, *flags, **where):
    box.api.script(answer=ANSWER)
    terminal = box.spawn("claude", *flags, "hello", **where)
    return [*DIALOGS, "answer"][terminal.expect([*DIALOGS.values(), ANSWER])]


@pytest.mark.parametrize(("cwd", "flags"), [(WORK, []), (f"{WORK}/app", [BYPASS])])
def test_no_dialog_appears_before_the_answer(new_guest, cwd, flags):
    assert first_seen(new_guest, *flags, cwd=cwd) == "answer"


def test_a_guest_with_no_credential_is_at_the_prompt_and_told_how_to_sign_in(new_guest):
    terminal = new_guest.spawn("claude", env={"ANTHROPIC_AUTH_TOKEN": None, "ANTHROPIC_BASE_URL": None})
    assert terminal.expect(["/login", *DIALOGS.values()]) == 0


def test_each_dialog_appears_without_the_setting_that_suppresses_it(new_guest):
    assert first_seen(new_guest, cwd=f"{WORK}/app", env={"CLAUDE_CODE_SANDBOXED": None}) == "trust"
    assert first_seen(new_guest, env={"ANTHROPIC_AUTH_TOKEN": None, "ANTHROPIC_API_KEY": "made-up"}) == "key"
    new_guest.path(FIRST_RUN).unlink()
    assert first_seen(new_guest, BYPASS) == "bypass"
    (new_guest.home / ".claude.json").write_text("{}")
    assert first_seen(new_guest) == "onboarding"
