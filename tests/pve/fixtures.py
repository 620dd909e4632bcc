"""Import `pve` into a conftest.py to use it.

Options for `serve` go in by `@pytest.mark.parametrize("pve", [{"zfs": True}], indirect=True)`.
"""

import pytest

from tests.pve.server import serve

FIREWALL_PERIOD = 0.2


@pytest.fixture
def pve(request):
    with serve(**{"firewall_period": FIREWALL_PERIOD, **getattr(request, "param", {})}) as cluster:
        yield cluster
