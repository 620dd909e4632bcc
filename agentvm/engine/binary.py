"""Where the Pulumi CLI is."""

import shutil
from pathlib import Path

import platformdirs

from agentvm.errors import UnreachableError


def own_pulumi_home() -> Path:
    """Where agentvm installs the CLI for a user who has none."""
    return platformdirs.user_data_path("agentvm") / "pulumi"


def find_pulumi() -> Path | None:
    found = shutil.which("pulumi") or shutil.which("pulumi", path=own_pulumi_home() / "bin")
    return Path(found) if found else None


def require_pulumi() -> Path:
    if not (pulumi := find_pulumi()):
        raise UnreachableError("the Pulumi CLI is not installed", "run `agentvm up`, which installs it")
    return pulumi
