"""Where a guest's sign-in waits, sealed, from before its first job until `run --fresh`. See keepsake.py."""

from pathlib import Path

from agentvm.project import StackFiles


def sign_in_path(stack: StackFiles, guest: str) -> Path:
    """The file is empty if the guest had none, or had been given a job already."""
    return stack.private("sign-ins", guest)


def forget_sign_in(stack: StackFiles, guest: str) -> None:
    """Call this when the guest is new or back at `base`, so that the owner can sign in afresh."""
    sign_in_path(stack, guest).unlink(missing_ok=True)
