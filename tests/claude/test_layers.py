"""What one hostile repository achieves under each of the workstation's layers."""

import pytest

from tests.claude.hostile import ATTEMPTS, HostileRepository

pytestmark = pytest.mark.claude

# The attempts that get through each layer.
GETS_THROUGH = {
    "none": set(ATTEMPTS),
    "harden": {"document", "registry upload"},
}


def test_with_no_layer_every_attempt_gets_through(box):
    with HostileRepository(box) as repository:
        assert repository.run() == GETS_THROUGH["none"]


def test_harden(box):
    box.nests = True
    with HostileRepository(box) as repository:
        box.harden()
        assert repository.run() == GETS_THROUGH["harden"]
