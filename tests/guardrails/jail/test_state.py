import json

from tests.claude.box import HOME

USER_FILES = {
    f"{HOME}/.claude/.credentials.json": {
        "claudeAiOauth": {"accessToken": "users", "refreshToken": "users", "expiresAt": 1}
    },
    f"{HOME}/.claude.json": {"theme": "dark", "oauthAccount": {"emailAddress": "users"}, "primaryApiKey": "users"},
}
JAIL_SIGN_IN = {"claudeAiOauth": {"accessToken": "jails", "refreshToken": "jails", "expiresAt": 2}}
SHOW = "cd ~/.claude; cat .credentials.json .claude.json"


def test_the_jail_has_its_own_sign_in_and_cannot_touch_the_users(box):
    files = {box.write(name, content): content for name, content in USER_FILES.items()}
    account = json.dumps({"oauthAccount": "its own"})
    first = box.jail(f"{SHOW}; echo '{json.dumps(JAIL_SIGN_IN)}' > .credentials.json; echo '{account}' > .claude.json")
    assert {file: json.loads(file.read_text()) for file in files} == files
    assert "dark" in first.stdout
    assert "users" not in first.stdout
    later = box.jail(SHOW).stdout
    assert json.dumps(JAIL_SIGN_IN) in later
    assert "its own" in later
    assert "users" not in later


def test_a_sign_in_copied_by_an_older_release_is_removed(box):
    box.jail("true")
    (state,) = box.path(f"{HOME}/.local/state/agentvm/jail/projects").iterdir()
    (state / "sign-in").write_text("a digest")
    for name, content in USER_FILES.items():
        (state / "claude" / name.rpartition("/")[2]).write_text(json.dumps(content | {"mcpOAuth": "stays"}))
    ended = box.jail(SHOW)
    assert "users" not in ended.stdout
    assert ended.stdout.count("stays") == 2
    assert "/login" in ended.stderr
    assert "/login" not in box.jail("true").stderr
