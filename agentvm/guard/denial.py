"""The errors that deny a tool call. The agent reads their messages, so each message says what to do instead."""

# This character is a placeholder for text that cannot be known without running the command.
UNKNOWN = "\ue000"
# This character is a placeholder for the value of a secret environment variable.
SECRET = "\ue004"


class DeniedError(Exception):
    def __init__(self, rule: str, reason: str) -> None:
        super().__init__(reason.replace(UNKNOWN, "..."))
        self.rule = rule


class UncheckableError(DeniedError):
    def __init__(self, cause: str) -> None:
        super().__init__("unchecked", f"{cause}, so the call cannot be checked. Simplify it, or split it into several.")
