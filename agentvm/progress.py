"""Word of long work. Standard error is what both a terminal and Pulumi's display show."""

import sys


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
