"""Each package here is one stack, whose guests boot once and are shared by its tests.

Any test can be run alone, since whatever it needs is a fixture. Tests that delete or stop a guest come last.
"""

from contextlib import contextmanager

import pytest

from agentvm.agents import AGENTS
from tests.support import installed
from tests.vm import cache
from tests.vm.site import Site


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    """From a built wheel, so that whatever passes here passes outside the checkout."""
    directory = tmp_path_factory.mktemp("installed")
    return installed.install(installed.build_wheel(directory), directory / "environment")


@pytest.fixture(scope="session")
def new_site(command, tmp_path_factory):
    """Opens a project whose images are in the lasting cache."""

    @contextmanager
    def opened(name="demo", state="state"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(cache.directory()))
            patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state") / state))
            site = Site(command, tmp_path_factory.mktemp("project") / name)
            site.set("template.agents", list(AGENTS))  # So that both stacks need the same base.
            # A bake holds the cache's lock. With the base built apart from it, the two stacks bake side by side.
            site.base = site.base_image()
            try:
                yield site
            finally:
                site.agentvm("down", "--force", status=None)
                site.deployment.host.close_network()

    return opened
