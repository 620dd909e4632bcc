"""The errors that users see. Each states a cause and a fix, and its class decides the command's exit status."""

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
    """A check or an operation ran and failed."""

    exit_status = 1


class InputError(AgentvmError):
    """The stack, an argument or a file is invalid."""

    exit_status = 2


class UnreachableError(AgentvmError):
    """A host, a guest or a required program could not be reached, so the outcome is unknown."""

    exit_status = 3
