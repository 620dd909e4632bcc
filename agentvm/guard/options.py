"""A command's arguments, read as getopt and git read them."""

from collections.abc import Sequence


class Options:
    """`valued` names the options that take a value. With `first`, the options end at the first operand."""

    def __init__(self, arguments: Sequence[str], valued: str = "", *, first: bool = False) -> None:
        self.given: list[tuple[str, str]] = []
        self.operands: list[str] = []
        takes_value, rest = valued.split(), iter(arguments)
        for word in rest:
            if word == "--":
                self.operands += rest
            elif word.startswith("--") or word in takes_value:
                name, equals, value = word.partition("=")
                self.given.append((name, next(rest, "") if name in takes_value and not equals else value))
            elif word.startswith("-") and word != "-":
                for after, letter in enumerate(word[1:], 2):
                    if f"-{letter}" in takes_value:
                        self.given.append((f"-{letter}", word[after:] or next(rest, "")))
                        break
                    self.given.append((f"-{letter}", ""))
            else:
                self.operands += [word, *rest] if first else [word]

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    def values(self, names: str) -> list[str]:
        """A long option may be cut short."""
        return [
            value
            for given, value in self.given
            if any(name == given or (given.startswith("--") and name.startswith(given)) for name in names.split())
        ]
