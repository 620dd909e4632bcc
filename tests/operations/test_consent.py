import io
import sys

import pytest

from agentvm.errors import FailedError
from agentvm.operations import consent
from agentvm.operations.consent import Consent


@pytest.fixture(autouse=True)
def _yes_on_stdin(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))


def test_a_yes_counts_only_from_a_terminal(monkeypatch):
    with pytest.raises(FailedError, match="add --yes"):
        Consent().require_removal("the records")
    monkeypatch.setattr(consent, "has_terminal", lambda: True)
    Consent().require_removal("the records")


@pytest.mark.parametrize("flags", [Consent(yes=True), Consent(force=True)])
def test_yes_and_force_allow_a_removal_but_delete_no_snapshot(flags):
    flags.require_removal("the records")
    with pytest.raises(FailedError, match="add --delete-newer"):
        flags.require_snapshot_deletion(["mine"])
