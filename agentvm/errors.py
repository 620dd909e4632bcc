"""What can go wrong. Each error names its cause and its fix, and maps to one exit status."""

from typing import ClassVar


class AgentvmError(Exception):
    exit_status: ClassVar[int]

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}\nfix: {self.fix}"


class FailedError(AgentvmError):
    """A check or a step ran, and did not succeed."""

    exit_status = 1


class InputError(AgentvmError):
    """The stack, an argument or a file is wrong."""

    exit_status = 2


class UnreachableError(AgentvmError):
    """Something could not be reached, so nothing is known about it."""

    exit_status = 3
