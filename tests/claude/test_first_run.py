"""A new guest reaches Claude Code's prompt with no question asked."""

import pytest

from tests.claude.box import BYPASS, WORK
from tests.support.home import Guest

pytestmark = pytest.mark.claude

# The screen is drawn with cursor movements between words, so each is one word.
DIALOGS = {"onboarding": "colorblind", "trust": "Trust", "bypass": "responsibility", "key": "custom"}
ANSWER = "pineapple"


@pytest.fixture
def new(box, tmp_path):
    Guest(box, tmp_path).configure()
    box.env |= dict(line.split("=") for line in box.path("/etc/environment").read_text().split())
    box.run("git", "init", "app")
    return box


def first_seen(box, *flags, **where):
    box.api.script(answer=ANSWER)
    terminal = box.spawn("claude", *flags, "hello", **where)
    return [*DIALOGS, "answer"][terminal.expect([*DIALOGS.values(), ANSWER])]


@pytest.mark.parametrize(("cwd", "flags"), [(WORK, []), (f"{WORK}/app", [BYPASS])])
def test_the_first_thing_is_the_answer(new, cwd, flags):
    assert first_seen(new, *flags, cwd=cwd) == "answer"


def test_a_guest_with_no_credential_is_at_the_prompt_and_told_how_to_sign_in(new):
    terminal = new.spawn("claude", env={"ANTHROPIC_AUTH_TOKEN": None, "ANTHROPIC_BASE_URL": None})
    assert terminal.expect(["/login", *DIALOGS.values()]) == 0


def test_each_dialog_is_back_without_what_spares_it(new):
    assert first_seen(new, cwd=f"{WORK}/app", env={"CLAUDE_CODE_SANDBOXED": None}) == "trust"
    assert first_seen(new, env={"ANTHROPIC_AUTH_TOKEN": None, "ANTHROPIC_API_KEY": "made-up"}) == "key"
    new.path("/etc/claude-code/managed-settings.d/10-first-run.json").unlink()
    assert first_seen(new, BYPASS) == "bypass"
    (new.home / ".claude.json").write_text("{}")
    assert first_seen(new) == "onboarding"
