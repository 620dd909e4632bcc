"""The errors that deny a tool call. The agent reads their messages, so each message says what to do instead."""

import re

# When the guard simulates a command, this character stands for text that only running the command would reveal.
UNKNOWN = "\ue000"
# In a simulated command, this character stands for the value of a secret environment variable.
SECRET = "\ue004"
# These stand for unknown text of which one thing is known.
CHANGED_FILES = f"{UNKNOWN}\ue005"  # The names of files that may hold uncommitted work, as git lists them.
EVERY_FILE = f"{UNKNOWN}\ue006"  # After a directory's name: the files at any depth below it.
TOKEN = f"{UNKNOWN}\ue007"  # A variable's value that programs may be given, but that the agent may not see.
ENVIRONMENT = f"{UNKNOWN}\ue008"  # All environment variables, with their values.
ANY_UNKNOWN = f"[{UNKNOWN}\ue005-\ue008]+"  # A regular expression for any of the above.


class DeniedError(Exception):
    def __init__(self, rule: str, reason: str) -> None:
        super().__init__(re.sub(ANY_UNKNOWN, "...", reason))
        self.rule = rule


class UncheckableError(DeniedError):
    def __init__(self, cause: str) -> None:
        super().__init__("unchecked", f"{cause}, so the call cannot be checked. Simplify it, or split it into several.")
