"""Reading Pulumi.yaml, and providing the Python environment in which Pulumi runs the project's program."""

import sys
from importlib import metadata
from pathlib import Path

from pydantic import AliasPath, BaseModel, Field, ValidationError

from agentvm import process
from agentvm.errors import InputError
from agentvm.project.layout import Project
from agentvm.spec.document import read_yaml

# This path links to agentvm's virtual environment. It is not named `.venv`, because the user may already have one,
# and because `uv sync` in the project would follow a `.venv` link and uninstall agentvm.
OWN_ENVIRONMENT = ".agentvm/venv"
PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml", "Pulumi.json")  # Pulumi uses the first of these that exists.


class Program(BaseModel):
    name: str
    runtime: dict[str, object] | str
    virtualenv: str | None = Field(None, validation_alias=AliasPath("runtime", "options", "virtualenv"))
    backend_url: str | None = Field(None, validation_alias=AliasPath("backend", "url"))
    stack_directory: str = Field(".", alias="stackConfigDir")


def read(project: Project) -> Program:
    path = project.root / "Pulumi.yaml"
    try:
        program = Program.model_validate(read_yaml(path.read_bytes()))
    except (InputError, ValidationError):
        raise InputError(f"{path} is damaged, or lacks `name` or `runtime`", "restore it from git") from None
    if project.root / program.stack_directory != project.root / "stacks":
        # agentvm checks only the files in stacks/, so Pulumi must not read its settings from anywhere else.
        raise InputError(
            f"{path} has Pulumi look for stack files elsewhere than in stacks/",
            "write `stackConfigDir: stacks` in it; if it is another program's, give agentvm a directory of its own",
        )
    return program


def provide_environment(project: Project) -> None:
    """Make Pulumi.yaml's `virtualenv` a link to agentvm's own. If the user has one there, check its agentvm version."""
    if not (configured := read(project).virtualenv):
        return
    path = project.private("venv") if configured == OWN_ENVIRONMENT else project.root / configured
    if path.resolve() == Path(sys.prefix).resolve():
        return
    if not path.exists() or (path.is_symlink() and (configured == OWN_ENVIRONMENT or _is_agentvm_link(path))):
        path.unlink(missing_ok=True)
        path.symlink_to(sys.prefix)
        return
    version, own = _agentvm_version_in(path), metadata.version("agentvm")
    if version != own:
        installed = f"agentvm {version}" if version else "no agentvm"
        raise InputError(
            f"Pulumi.yaml has the program run in {path}, which has {installed}",
            f"write `virtualenv: {OWN_ENVIRONMENT}` there, to use agentvm's own; or install agentvm {own} in yours",
        )


def unlink_environment(project: Project) -> None:
    """Delete the links to agentvm's environment that `provide_environment` made."""
    for link in (project.private("venv"), project.root / ".venv"):
        if link.is_symlink() and _is_agentvm_link(link):
            link.unlink()


def _is_agentvm_link(link: Path) -> bool:
    """Return whether agentvm made this link: it is dangling, or leads to an environment that has agentvm."""
    return not link.exists() or link.samefile(sys.prefix) or bool(_agentvm_version_in(link))


def _agentvm_version_in(environment: Path) -> str | None:
    if not (python := environment / "bin" / "python").exists():
        return None
    script = "import importlib.metadata as installed; print(installed.version('agentvm'))"
    return process.run([python, "-I", "-c", script], check=False).stdout.decode().strip() or None
