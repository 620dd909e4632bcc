import pytest

from tests.claude.box import HOME
from tests.guardrails.jail.workstation import Workstation


@pytest.fixture
def box(tmp_path):
    claude = tmp_path / "claude"
    claude.write_text('#!/bin/sh\nexec "$@"\n')
    claude.chmod(0o755)
    with Workstation(tmp_path, claude) as box:
        box.write(f"{HOME}/.ssh/id_ed25519", "made up")
        yield box
