import json

from tests.claude.box import HOME

USERS = {
    f"{HOME}/.claude/.credentials.json": {
        "claudeAiOauth": {"accessToken": "users", "refreshToken": "users", "expiresAt": 1}
    },
    f"{HOME}/.claude.json": {"theme": "dark", "oauthAccount": {"emailAddress": "users"}, "primaryApiKey": "users"},
}
JAILS = {"claudeAiOauth": {"accessToken": "jails", "refreshToken": "jails", "expiresAt": 2}}
SHOW = "cd ~/.claude; cat .credentials.json .claude.json"


def test_the_jail_has_its_own_and_can_neither_change_nor_read_the_users(box):
    files = {box.write(name, content): content for name, content in USERS.items()}
    account = json.dumps({"oauthAccount": "its own"})
    first = box.jail(f"{SHOW}; echo '{json.dumps(JAILS)}' > .credentials.json; echo '{account}' > .claude.json")
    assert {file: json.loads(file.read_text()) for file in files} == files
    assert "dark" in first.stdout
    assert "users" not in first.stdout
    later = box.jail(SHOW).stdout
    assert json.dumps(JAILS) in later
    assert "its own" in later
    assert "users" not in later


def test_the_copy_that_an_older_release_left_is_taken_out(box):
    box.jail("true")
    (state,) = box.path(f"{HOME}/.local/state/agentvm/jail/projects").iterdir()
    (state / "sign-in").write_text("a digest")
    for name, content in USERS.items():
        (state / "claude" / name.rpartition("/")[2]).write_text(json.dumps(content | {"mcpOAuth": "stays"}))
    ended = box.jail(SHOW)
    assert "users" not in ended.stdout
    assert ended.stdout.count("stays") == 2
    assert "/login" in ended.stderr
    assert "/login" not in box.jail("true").stderr
