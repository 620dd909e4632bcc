"""The errors that deny a tool call. The agent reads their messages, so each message says what to do instead."""

# When the guard simulates a command, this character stands for text that only running the command would reveal.
UNKNOWN = "\ue000"
# In a simulated command, this character stands for the value of a secret environment variable.
SECRET = "\ue004"


class DeniedError(Exception):
    def __init__(self, rule: str, reason: str) -> None:
        super().__init__(reason.replace(UNKNOWN, "..."))
        self.rule = rule


class UncheckableError(DeniedError):
    def __init__(self, cause: str) -> None:
        super().__init__("unchecked", f"{cause}, so the call cannot be checked. Simplify it, or split it into several.")
