from concurrent.futures import ThreadPoolExecutor

import pytest

from agentvm import process
from agentvm.project import Project, StackFiles
from agentvm.project.keys import Identity
from tests.support.stacks import refusal


@pytest.fixture
def stack(tmp_path):
    return StackFiles(Project(tmp_path), "local")


def owner_and_keys(stack):
    identity = Identity(stack)
    return identity.owner, identity.login_key(), identity.host_key("agent")


def test_steps_that_start_together_get_one_identity(stack):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(owner_and_keys, [stack] * 4)) == {owner_and_keys(stack)}


def test_stacks_and_guests_share_no_key(stack):
    other = StackFiles(stack.project, "other")
    assert len({*owner_and_keys(stack), *owner_and_keys(other), Identity(stack).host_key("second")}) == 7


def test_openssh_takes_the_login_key(stack):
    identity = Identity(stack)
    assert identity.login_key_file.stat().st_mode & 0o777 == 0o600
    public = process.run(["ssh-keygen", "-y", "-f", identity.login_key_file]).stdout
    assert public.decode().strip() == identity.login_key().public


def test_a_damaged_or_lost_key_is_never_replaced(stack):
    path = Identity(stack).login_key_file
    path.write_text(path.read_text()[:100])
    assert "login is damaged" in refusal(Identity(stack).login_key)
    path.unlink()
    assert "login is missing" in refusal(Identity(stack).login_key)
