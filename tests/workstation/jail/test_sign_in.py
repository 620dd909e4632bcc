import json

import pytest

from agentvm.workstation.jail.sign_in import SignIn


def tokens(number):
    return {"accessToken": f"a{number}", "refreshToken": f"r{number}", "expiresAt": number}


def put(path, value):
    path.unlink(missing_ok=True)
    if value is not None:
        path.write_text(json.dumps({"claudeAiOauth": value}))


def held(path):
    return json.loads(path.read_text()).get("claudeAiOauth") if path.exists() else None


@pytest.fixture
def sign_in(tmp_path):
    sign_in = SignIn(tmp_path / "users", tmp_path / "jails", tmp_path / "agreed")
    put(sign_in.users, tokens(5))
    sign_in.reconcile()
    return sign_in


@pytest.mark.parametrize(
    ("users", "jails", "both"),
    [
        (tokens(5), tokens(6), tokens(6)),
        (tokens(2), tokens(5), tokens(2)),
        (tokens(6), tokens(7), tokens(7)),
        (tokens(7), tokens(6), tokens(7)),
        (None, tokens(5), None),
        (None, tokens(6), None),
        (tokens(5), None, tokens(5)),
        (tokens(5), tokens(6) | {"refreshToken": ""}, tokens(5)),
        (tokens(5), tokens(6) | {"more": "x" * 20000}, tokens(5)),
    ],
)
def test_both_end_with_the_live_one(sign_in, users, jails, both):
    put(sign_in.users, users)
    put(sign_in.jails, jails)
    sign_in.reconcile()
    assert (held(sign_in.users), held(sign_in.jails)) == (both, both)


def test_a_link_left_by_the_jail_is_not_followed(sign_in, tmp_path):
    put(tmp_path / "other", tokens(9))
    sign_in.jails.unlink()
    sign_in.jails.symlink_to(tmp_path / "other")
    sign_in.reconcile()
    assert (held(sign_in.users), held(tmp_path / "other")) == (tokens(5), tokens(9))


def test_a_half_written_file_of_the_users_is_left_alone(sign_in):
    sign_in.users.write_text('{"claudeAi')
    sign_in.reconcile()
    assert (sign_in.users.read_text(), held(sign_in.jails)) == ('{"claudeAi', tokens(5))
