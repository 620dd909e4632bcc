"""Why a call may not go ahead. The model reads these, so each says what to do instead."""

# Stands in for text that only running the command would give.
UNKNOWN = "\ue000"
# Stands in for the value of a variable that holds a secret.
SECRET = "\ue004"


class DeniedError(Exception):
    def __init__(self, rule: str, reason: str) -> None:
        super().__init__(reason.replace(UNKNOWN, "..."))
        self.rule = rule


class UncheckedError(DeniedError):
    def __init__(self, cause: str) -> None:
        super().__init__("unchecked", f"{cause}, so it cannot be checked. Write it more plainly, or in several calls.")
