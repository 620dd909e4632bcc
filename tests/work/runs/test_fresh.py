"""Which sign-in `run --fresh` carries over. tests/work/test_deploy_keys.py has the sealing itself."""

import json
import shutil

import pytest

from agentvm import files
from agentvm.guest import after_rollback

CREDENTIALS = ".claude/.credentials.json"


def sign_in(account):
    return json.dumps({"claudeAiOauth": {"accessToken": account}})


@pytest.fixture
def fresh(desk, rollbacks):
    """Return a function that does `run --fresh`, and returns the guest's account and the command's stderr."""
    guest = desk.agent

    def run():
        ended = desk.cli("run", "--fresh", "--force", "--repo", desk.app, "commit two")
        assert ended.status == 0, ended
        path = guest.home / CREDENTIALS
        return json.loads(path.read_text())["claudeAiOauth"]["accessToken"] if path.exists() else None, ended.err

    files.write(guest.root / "etc/agentvm/seal", "made up")
    return run


def test_the_owners_sign_in_comes_back_and_not_one_that_a_job_planted(desk, fresh):
    files.write(desk.agent.home / CREDENTIALS, sign_in("owner"))
    desk.run(f"echo '{sign_in('stranger')}' > ~/{CREDENTIALS}; commit two")
    assert fresh()[0] == "owner"
    # A process that the last job left running could do this.
    files.write(desk.agent.home / CREDENTIALS, sign_in("stranger"))
    assert fresh()[0] == "owner"


def test_a_sign_in_is_not_kept_if_a_job_from_anywhere_came_before_it(desk, fresh):
    (desk.agent.root / "var/lib/agentvm-jobs").mkdir(parents=True)
    files.write(desk.agent.home / CREDENTIALS, sign_in("stranger"))
    account, said = fresh()
    assert account is None
    assert "agent's sign-in is not kept" in said

    after_rollback.reverted(desk.lab.deployment(), desk.lab.machine(), "base")
    after_rollback.forget(desk.lab.deployment(), desk.lab.machine())
    shutil.rmtree(desk.agent.root / "var")
    files.write(desk.agent.home / CREDENTIALS, sign_in("owner"))
    assert fresh()[0] == "owner"
