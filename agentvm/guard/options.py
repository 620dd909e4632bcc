"""A parser that splits a command's arguments into options and operands, as getopt and git do."""

from collections.abc import Sequence


class ParsedArguments:
    """A parsed argument list. `value_options` is a space-separated list of the options that take a value."""

    def __init__(self, arguments: Sequence[str], value_options: str = "", *, stop_at_operand: bool = False) -> None:
        self.given: list[tuple[str, str]] = []
        self.operands: list[str] = []
        takes_value, rest = value_options.split(), iter(arguments)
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
                self.operands += [word, *rest] if stop_at_operand else [word]

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    def values(self, names: str) -> list[str]:
        """Return the values given for any of the space-separated option names. Long options may be abbreviated."""
        return [
            value
            for given, value in self.given
            if any(name == given or (given.startswith("--") and name.startswith(given)) for name in names.split())
        ]
