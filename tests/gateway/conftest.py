import shutil

import pytest

from agentvm import process
from agentvm.agents.providers import ANTHROPIC
from tests.support.gateway import Bench


@pytest.fixture(scope="module")
def running():
    for program in ("haproxy", "dnsmasq"):
        if not shutil.which(program, path=process.search_path()):
            pytest.skip(f"{program} is not installed; `make test-system` installs it")
    with Bench() as bench:
        bench.build()
        yield bench


@pytest.fixture
def bench(running):
    for name in ("listed.example", "a.b.wild.example", "wild.example", "theirs.example", "unlisted.example"):
        running.internet.site(name)
    for seen in (running.internet.queries, running.internet.requests, running.internet.callers):
        seen.clear()
    return running


@pytest.fixture
def anthropic(bench):
    bench.internet.sites.pop(ANTHROPIC.host, None)
    bench.internet.site(ANTHROPIC.host)
