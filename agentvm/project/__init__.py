"""A project's files: its stacks, what is pinned for review, and what stays private."""

from agentvm.project.layout import Project, StackFiles

__all__ = ["Project", "StackFiles"]
