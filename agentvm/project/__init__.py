"""A project's files: its stack files, its pinned downloads, and its private keys and state."""

from agentvm.project.layout import Project, StackFiles

__all__ = ["Project", "StackFiles"]
