"""A module boots its guests once, and its tests run in order on them."""

import pytest

from tests import installed
from tests.vm.site import Site


@pytest.fixture(scope="session")
def image_cache(request, tmp_path_factory):
    """Kept between runs, so that only the first one bakes."""
    directory = request.config.cache.mkdir("images")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(directory))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield directory / "agentvm"


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    """From a built wheel, so that whatever passes here passes outside the checkout."""
    directory = tmp_path_factory.mktemp("installed")
    return installed.install(installed.build_wheel(directory), directory / "environment")


@pytest.fixture(scope="module")
def new_site(command, image_cache, tmp_path_factory):
    site = Site(command, tmp_path_factory.mktemp("project") / "demo")
    yield site
    site.agentvm("down", "--force", status=None)
    site.deployment.host.close_network()
