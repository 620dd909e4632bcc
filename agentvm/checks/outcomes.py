"""What a check can say beyond passing and failing."""

from collections.abc import Callable

import pytest

# The key, among a check's properties, of why its pass rests on the rules and not on an observer.
PROVED = "proved"

Proved = Callable[[str], None]


class LeftOut(pytest.skip.Exception):  # type: ignore[name-defined,misc]
    """The check does not apply. A plain skip is for one that applies and could not tell."""
