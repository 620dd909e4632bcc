from tests.pve.fixtures import lab, pve  # noqa: F401
