"""The `finish` fixture, which records a collected run without running one."""

import uuid
from datetime import UTC, datetime

import pytest

from agentvm.work.code.repository import Repository
from agentvm.work.code.summary import summarize
from agentvm.work.runs.record import Boundary, Checkout, Limits, Outcome, Record, Records
from tests.support.git_shell import sh


@pytest.fixture
def records(desk):
    return Records(desk.lab.files)


@pytest.fixture
def finish(desk, records, tmp_path_factory):
    """Run a script in a clone of the user's repository, as an agent would, and record what it committed."""

    def finish(script, *, resumes=None, start=None, sent=None, into=desk.app, **fields):
        run, clone, now = records.new_id(), tmp_path_factory.mktemp("clone"), datetime.now(UTC)
        start = start or (resumes.main_work.commit if resumes else sh(into, "git rev-parse HEAD"))
        place = {"source": str(into), "repository": into, "name": f"app-{run}", "branch": "main"}
        checkout = resumes.checkout if resumes else Checkout(commit=sent or start, **place)
        ref = f"refs/agentvm/agent/{checkout.name}/heads/main"
        sh(clone, f"git clone -q --shared --no-checkout {into} .; git checkout -q --detach {start}; {script}")
        sh(into, f"git fetch -q --no-recurse-submodules {clone} +HEAD:{ref}")
        result = sh(clone, "git rev-parse HEAD")
        summary = summarize(Repository(into), ref, result, checkout.commit)
        boundary = Boundary(image="0123abcd", policy="feed5eed", checked=now, drift=[], exceptions=[], outlets=[])
        usual = {
            "id": run,
            "guest": "agent",
            "prompt": "Add two",
            "checkout": checkout,
            "session": resumes.session if resumes else str(uuid.uuid4()),
            "resumes": resumes and resumes.id,
            "since": resumes and start,
            "limits": Limits(seconds=60),
            "boundary": boundary,
            "snapshot": "pre-run",
            "submitted": now,
            "outcome": Outcome.DONE,
            "work": [summary] if summary.commit_count else [],
            "result": result,
        }
        records.save(record := Record(**usual | fields))
        return record

    return finish
