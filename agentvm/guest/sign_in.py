"""Stores a guest's encrypted Claude Code sign-in from before its first job, for `run --fresh` to restore."""

from pathlib import Path

from agentvm.project import StackFiles


def sign_in_path(stack: StackFiles, guest: str) -> Path:
    """Return the file with the guest's saved sign-in. It is empty if there was none from before the first job."""
    return stack.private("sign-ins", guest)


def forget_sign_in(stack: StackFiles, guest: str) -> None:
    """Delete the saved sign-in of a guest that is new or back at `base`, so that the owner can sign in again."""
    sign_in_path(stack, guest).unlink(missing_ok=True)
