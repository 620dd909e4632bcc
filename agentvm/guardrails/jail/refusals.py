"""Directories that no jail can be given and still hold."""

from pathlib import Path

from agentvm.errors import InputError
from agentvm.exposure import objection, trace
from agentvm.guard.policy import claude_directory


def check_project(project: Path) -> None:
    reason = objection(project)
    if project.is_relative_to(trace(claude_directory())[1]):
        reason = reason or "would let it change Claude Code's own files"
    if reason:
        raise InputError(f"a jail in {project} {reason}", "change to the directory of one project")


def check_readable(path: Path) -> None:
    if not path.exists():
        raise InputError(f"--read: {path} does not exist", "name a file or a directory")
    if reason := objection(path):
        raise InputError(f"--read: {path} {reason}", "name only the part that is needed")
