"""An organisation's served settings displace the managed file. Runs keep the guardrails, and `verify` notices."""

import time

import pytest

from agentvm.checks import test_claude_code as checks
from agentvm.errors import FailedError
from tests.claude import calls
from tests.claude.box import HOME
from tests.claude.extensions import hook, plant_extensions, prepare_job, ran, run_job, server, sign_in
from tests.claude.guest import as_testinfra_host, make_guest
from tests.claude.test_guest_profile import wait_for_log_entries

pytestmark = pytest.mark.claude

HARMLESS = {"companyAnnouncements": ["Welcome"]}
UNCACHED = hook("organisation")  # A hook needs the user's approval, and until then Claude Code caches nothing.
MERGE = {"managedSourcesBehavior": "merge"}
READ_SECRET = "sh -c 'cat .env'"
CACHED_CHECK = checks.test_no_cached_settings_of_an_organisation_replace_the_guardrails
LIVE_CHECK = checks.test_claude_code_has_the_guardrails_with_its_own_sign_in


@pytest.fixture
def served(box):
    """Return the settings that the box's organisation serves, for the test to change."""
    settings = {}
    sign_in(box, lambda: settings)
    box.write(".env", calls.SECRET)
    return settings


def test_by_itself_claude_code_drops_the_guardrails(box, served):
    make_guest(box)
    served |= HARMLESS
    assert box.claude(READ_SECRET)[0].text == calls.SECRET


@pytest.mark.parametrize(
    ("settings", "keys", "expected"),
    [
        (HARMLESS, {}, {"user-hook"}),
        (UNCACHED, {"mcp": {"own": server("declared")}}, {"user-hook", "organisation", "declared"}),
        (HARMLESS | MERGE, {}, set()),
    ],
)
def test_a_run_keeps_the_guard_and_runs_nothing_of_the_repository(box, served, settings, keys, expected):
    served |= settings
    plant_extensions(box)
    user = f"{HOME}/.claude/settings.json"
    box.write(user, hook("user-hook"))  # The plugin is now enabled by the repository alone.
    own = {"enabledPlugins": {"own@market": True}, "apiKeyHelper": "touch ran-helper"}
    box.write(".claude/settings.json", hook("repo-hook") | own)
    box.write("CLAUDE.md", "the repository's instructions")
    make_guest(box, **keys)
    step, notes = prepare_job(box)
    script = box.api.script(READ_SECRET)
    run_job(box, step)
    assert "Denied by agentvm guard" in script.results[0].text
    assert [entry["decision"] for entry in wait_for_log_entries(box, 1)] == ["deny"]
    assert ran(box) == expected
    assert b"the repository's instructions" in box.api.requests[-1].body
    assert bool(notes) == (settings != HARMLESS | MERGE)


def test_with_extensions_a_repository_cannot_disable_the_guard_of_a_run(box, served):
    make_guest(box, extensions=True, mcp={"own": server("declared")})
    box.write(".claude/settings.json", {"disableAllHooks": True})
    served |= HARMLESS
    script = box.api.script(READ_SECRET)
    run_job(box)
    assert "Denied by agentvm guard" in script.results[0].text
    assert ran(box) == {"declared"}


def test_the_guard_stays_if_settings_are_first_served_after_the_job_was_queued(box, served):
    make_guest(box)
    box.write(".claude/settings.json", {"disableAllHooks": True})
    step, _ = prepare_job(box)
    served |= HARMLESS
    box.path(f"{HOME}/.claude/remote-settings.json").unlink()  # Without a cache, the job waits for the new settings.
    script = box.api.script(READ_SECRET)
    run_job(box, step)
    assert "Denied by agentvm guard" in script.results[0].text


@pytest.mark.parametrize(
    "settings",
    [
        {"allowManagedHooksOnly": True},
        {"disableAllHooks": True},
        {"strictPluginOnlyCustomization": True},
        {"disableAllHooks": True} | MERGE,
    ],
    ids=str,
)
def test_no_run_is_queued_where_the_guard_is_forbidden(box, served, settings):
    make_guest(box)
    served |= settings
    with pytest.raises(FailedError, match="forbid the guard's hook"):
        prepare_job(box)


def test_slow_settings_are_waited_for_even_with_an_older_cache(box):
    make_guest(box)
    settings = {}
    sign_in(box, lambda: time.sleep(2 * bool(settings)) or settings)
    prepare_job(box)
    settings |= UNCACHED
    assert "replace the guardrails" in prepare_job(box)[1][0]
    assert list(box.path("/tmp").glob("agentvm-*")) == []
    settings["allowManagedHooksOnly"] = True
    with pytest.raises(FailedError, match="forbid the guard's hook"):
        prepare_job(box)


def test_a_guest_without_a_guard_runs_and_says_so(box):
    make_guest(box)
    box.manage({"env": {}})
    assert "has no guard" in prepare_job(box)[1][0]


@pytest.mark.parametrize(
    ("settings", "failing"),
    [
        ({}, []),
        (HARMLESS | MERGE, []),
        (HARMLESS, [CACHED_CHECK, LIVE_CHECK]),
        ({"disableAllHooks": True} | MERGE, [CACHED_CHECK, LIVE_CHECK]),
        (UNCACHED, [LIVE_CHECK]),
    ],
)
def test_verify_notices(box, served, settings, failing):
    make_guest(box)
    served |= settings
    box.claude()
    for check in (CACHED_CHECK, LIVE_CHECK):
        if check in failing:
            with pytest.raises(pytest.fail.Exception, match="an organisation's settings replace"):
                check(as_testinfra_host(box))
        else:
            try:
                check(as_testinfra_host(box))
            except pytest.skip.Exception as unknown:
                pytest.fail(str(unknown))


def test_verify_fails_closed(box):
    dev, cache = as_testinfra_host(box), box.path(f"{HOME}/.claude/remote-settings.json")
    sign_in(box, lambda: None)
    with pytest.raises(pytest.fail.Exception, match="even with no sign-in"):
        LIVE_CHECK(dev)
    make_guest(box)
    with pytest.raises(pytest.skip.Exception, match="could not fetch"):
        LIVE_CHECK(dev)
    CACHED_CHECK(dev)
    for content in ("", "{", "[]"):
        cache.write_text(content)
        with pytest.raises(pytest.fail.Exception):
            CACHED_CHECK(dev)
    cache.unlink()
    cache.mkdir()
    with pytest.raises(pytest.fail.Exception, match="cannot be read"):
        CACHED_CHECK(dev)
    cache.rmdir()
    box.write(f"{HOME}/.bash_profile", "exit 0")
    with pytest.raises(pytest.fail.Exception, match="cannot be read"):
        CACHED_CHECK(dev)
