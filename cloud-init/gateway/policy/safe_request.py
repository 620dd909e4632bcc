"""Checks the body of a model's call against the rules of the provider that the argument names.

Standard input is a file that holds the request body. The output is `safe`, or a one-word verdict and a reason.
"""

import codecs
import importlib
import json
import resource
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))  # Python's -I leaves this directory off the path.

from shapes import NotSafeError, Rule

SAFE = "safe"
MEMORY = 224 << 20  # The gateway has 512 MiB, and checks one request at a time.


def _refuse_duplicate_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has a key twice")  # We check the last value, but the API might use the first.
    return found


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _read_request() -> object:
    body = sys.stdin.buffer
    for _ in codecs.iterdecode(iter(lambda: body.read(1 << 16), b""), "utf-8"):
        pass
    body.seek(0)
    # Latin-1 saves memory: as UTF-8, one emoji would make every character take 4 bytes. The rules only compare ASCII.
    return json.loads(
        body.read().decode("latin-1"), object_pairs_hook=_refuse_duplicate_keys, parse_constant=_refuse_constant
    )


def check_request(rule: Rule) -> str:
    try:
        rule(_read_request())
    except NotSafeError as error:
        place = ".".join(str(part)[:60] for part in error.place) or "the body"
        return f"not-safe {place!a} is not among what is known to make the API contact nobody else"
    except (ValueError, RecursionError) as error:
        return f"unreadable the body is not plain JSON in UTF-8: {str(error)!a}"
    except MemoryError:
        return "too-large the body has too many values to be checked"
    return SAFE


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    print(check_request(importlib.import_module(f"rules_{sys.argv[1]}").REQUEST))
