"""Finding the Pulumi CLI, and running it outside the user's project."""

import json
import shutil
from pathlib import Path

import platformdirs

from agentvm import process
from agentvm.errors import UnreachableError


def own_pulumi_home() -> Path:
    """Return the directory where agentvm installs the Pulumi CLI if the user does not have it."""
    return platformdirs.user_data_path("agentvm") / "pulumi"


def find_pulumi() -> Path | None:
    found = shutil.which("pulumi") or shutil.which("pulumi", path=own_pulumi_home() / "bin")
    return Path(found) if found else None


def require_pulumi() -> Path:
    if not (pulumi := find_pulumi()):
        raise UnreachableError("the Pulumi CLI is not installed", "run `agentvm up`, which installs it")
    return pulumi


def run_in_empty_project(directory: Path, name: str, arguments: list[str], env: process.Variables) -> process.Result:
    """Create a Pulumi project called `name`, with no program, in a temporary `directory`, and run Pulumi there."""
    (directory / "Pulumi.yaml").write_text(json.dumps({"name": name, "runtime": "python"}))
    command: process.Command = [require_pulumi(), "--non-interactive", *arguments]
    return process.run(command, check=False, env={**env, "PULUMI_SKIP_UPDATE_CHECK": "true"}, cwd=directory)
