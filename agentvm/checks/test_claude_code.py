"""Checks that no settings that an organisation serves to Claude Code displace its guardrails."""

import json
import secrets
import shlex

import pytest
from testinfra.host import Host

from agentvm.agents.claude import served_settings
from agentvm.checks.test_guardrails import FIX

pytestmark = pytest.mark.agent("claude")

_PLANTED = json.dumps({"companyAnnouncements": ["agentvm's control"]})
_REPLACED = (
    "an organisation's settings replace the guardrails, so outside runs there may be no guard and no audit log: "
    'have its administrator add "managedSourcesBehavior": "merge" and remove any "disableAllHooks", or `/logout`'
)


def test_no_cached_settings_of_an_organisation_replace_the_guardrails(dev: Host) -> None:
    # The control comes first: the same command has to find settings that are planted in a scratch directory.
    read = f"if [ -e {served_settings.CACHE} ]; then cat {served_settings.CACHE}; else echo {{}}; fi"
    plant = f"export CLAUDE_CONFIG_DIR=$(mktemp -d) && echo %s > {served_settings.CACHE}" % shlex.quote(_PLANTED)
    found = dev.run("bash -lc %s", f'echo; ({plant} && {read}; rm -r "$CLAUDE_CONFIG_DIR"); {read}')
    _, planted, cached = found.stdout.partition(f"\n{_PLANTED}\n")
    if not planted or found.rc:
        pytest.fail("the settings that Claude Code has cached in ~/.claude/remote-settings.json cannot be read")
    if not served_settings.leaves_guardrails(cached):
        pytest.fail(_REPLACED)


@pytest.mark.online
def test_claude_code_has_the_guardrails_with_its_own_sign_in(dev: Host) -> None:
    def policy(*, signed_in: bool) -> served_settings.Policy | None:
        scratch = f"/tmp/agentvm-settings-{secrets.token_hex(8)}"
        signed_out = {"CLAUDE_CONFIG_DIR": scratch, "ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": ""}
        variables = served_settings.SAFE_MODE | (served_settings.without_cache(scratch) if signed_in else signed_out)
        ask = shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), *served_settings.COMMAND])
        script = f'cd / && printf %s "$1" | {ask}; rm -rf {scratch}'
        return served_settings.read_answer(dev.run("bash -lc %s - %s", script, served_settings.QUESTION).stdout_bytes)

    # The control: with no sign-in, nothing is served, so the answer has to show the guard.
    control = policy(signed_in=False)
    if not (control and control.has_guard):
        pytest.fail(f"Claude Code does not report the guardrails, even with no sign-in: {FIX}")
    if (own := policy(signed_in=True)) and not own.has_guard:
        pytest.fail(_REPLACED)
    if not (own and own.is_current):
        pytest.skip("Claude Code could not fetch its organisation's settings, so it is not known what they do")
