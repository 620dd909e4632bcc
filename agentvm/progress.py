"""Progress messages for the user. They go to standard error, which both a terminal and Pulumi's display show."""

import sys


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
