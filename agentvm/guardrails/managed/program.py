"""The copy of the hook that is installed beside the managed settings, where the agent cannot change it."""

import os
import sys
from pathlib import Path

import tree_sitter
import tree_sitter_bash

from agentvm import guard
from agentvm.guard import policy
from agentvm.guardrails.managed import hook, repository, variables


def managed_directory() -> Path:
    """Return the directory of Claude Code's managed settings. The tests move it, so as never to touch the real one."""
    usual = policy.MANAGED_DIRECTORIES["darwin" if sys.platform == "darwin" else "linux"]
    return Path(os.environ.get("AGENTVM_MANAGED_DIRECTORY") or usual)


def directory() -> Path:
    return managed_directory() / "agentvm"


def python() -> list[str]:
    """Return the command for Python without its virtualenv, which may be in a project, or any variable's say."""
    program = Path(sys.base_prefix, "bin", f"python{sys.version_info.major}.{sys.version_info.minor}")
    return [str(program), "-IS"]


def command() -> list[str]:
    return [*python(), str(directory())]


def uninstalled_command() -> list[str]:
    """Return the command for the hook in agentvm's own installation, for settings that are installed by hand."""
    return [sys.executable, "-I", "-m", hook.__name__]


def files() -> dict[str, bytes]:
    """Return the content of each file of the copy, by its path in the copy's directory."""
    content = {f"{package}/__init__.py": b"" for package in ("agentvm", "agentvm/guardrails", _path(__package__ or ""))}
    for module in (repository, variables):
        content[f"{_path(module.__name__)}.py"] = Path(module.__file__ or "").read_bytes()
    for package in (guard, tree_sitter, tree_sitter_bash):
        content |= {f"{_path(package.__name__)}/{name}": data for name, data in read(Path(package.__path__[0])).items()}
    return content | {"__main__.py": Path(hook.__file__).read_bytes()}


def read(root: Path) -> dict[str, bytes]:
    """Return the content of each file under a directory, except for compiled Python."""
    paths = [path.relative_to(root) for path in sorted(root.rglob("*")) if path.is_file()]
    return {str(path): (root / path).read_bytes() for path in paths if "__pycache__" not in path.parts}


def _path(module: str) -> str:
    return module.replace(".", "/")
