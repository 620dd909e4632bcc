"""Pulumi.yaml, and the Python environment in which it has Pulumi run the program."""

import sys
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from agentvm import process
from agentvm.errors import InputError
from agentvm.project.layout import Project
from agentvm.spec.document import read_yaml

# A link to the environment that agentvm runs in. As `.venv` it would be in the way of the user's own, and a
# `uv sync` in the project would follow it and uninstall agentvm.
OWN_ENVIRONMENT = ".agentvm/venv"
PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml", "Pulumi.json")  # In Pulumi's order of preference.


class _Backend(BaseModel):
    url: str | None = None


class _Options(BaseModel):
    virtualenv: str | None = None


class _Runtime(BaseModel):
    options: _Options | None = None


class Program(BaseModel):
    name: str
    runtime: _Runtime | str
    backend: _Backend | None = None
    stack_directory: str = Field(".", alias="stackConfigDir")

    @property
    def backend_url(self) -> str | None:
        return (self.backend and self.backend.url) or None

    @property
    def virtualenv(self) -> str | None:
        return None if isinstance(self.runtime, str) or not self.runtime.options else self.runtime.options.virtualenv


def read(project: Project) -> Program:
    path = project.root / "Pulumi.yaml"
    try:
        program = Program.model_validate(read_yaml(path.read_bytes()))
    except (InputError, ValidationError):
        raise InputError(f"{path} is damaged, or lacks `name` or `runtime`", "restore it from git") from None
    if project.root / program.stack_directory != project.root / "stacks":
        # Pulumi would run the program with other settings than those that agentvm has checked.
        raise InputError(
            f"{path} has Pulumi look for stack files elsewhere than in stacks/",
            "write `stackConfigDir: stacks` in it; if it is another program's, give agentvm a directory of its own",
        )
    return program


def provide_environment(project: Project) -> None:
    """Link the environment that Pulumi.yaml names to agentvm's, unless it is one of the user's own."""
    if not (named := read(project).virtualenv):
        return
    path = project.private("venv") if named == OWN_ENVIRONMENT else project.root / named
    if path.resolve() == Path(sys.prefix).resolve():
        return
    if not path.exists() or (path.is_symlink() and (named == OWN_ENVIRONMENT or _is_our_link(path))):
        path.unlink(missing_ok=True)
        path.symlink_to(sys.prefix)
    elif (version := _agentvm_version_in(path)) != (own := metadata.version("agentvm")):
        raise InputError(
            f"Pulumi.yaml has the program run in {path}, which has {f'agentvm {version}' if version else 'no agentvm'}",
            f"write `virtualenv: {OWN_ENVIRONMENT}` there, to use agentvm's own; or install agentvm {own} in yours",
        )


def unlink_environment(project: Project) -> None:
    for link in (project.private("venv"), project.root / ".venv"):
        if link.is_symlink() and _is_our_link(link):
            link.unlink()


def _is_our_link(link: Path) -> bool:
    """One that leads to agentvm, or nowhere, is this installation's or an earlier one's."""
    return not link.exists() or link.samefile(sys.prefix) or bool(_agentvm_version_in(link))


def _agentvm_version_in(environment: Path) -> str | None:
    if not (python := environment / "bin" / "python").exists():
        return None
    question = "import importlib.metadata as installed; print(installed.version('agentvm'))"
    return process.run([python, "-I", "-c", question], check=False).stdout.decode().strip() or None
