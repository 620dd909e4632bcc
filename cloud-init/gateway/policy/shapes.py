"""Rules that accept a JSON value only if it has a known shape. Each provider's rules are built from these."""

from collections.abc import Callable

Rule = Callable[[object], None]

_REFERENCES: dict[object, tuple[str, ...]] = {
    **dict.fromkeys(("$ref", "$dynamicRef", "$recursiveRef"), ("#",)),
    "$schema": ("https://json-schema.org/", "http://json-schema.org/"),
}


class NotSafeError(Exception):
    def __init__(self, *place: str | int) -> None:
        self.place = list(place)


def plain(value: object) -> None:
    """Accept any value but an object or a list."""
    if isinstance(value, dict | list):
        raise NotSafeError


def data(value: object) -> None:
    """Accept any value. This is for fields that only a model reads."""


def schema(value: object) -> None:
    """Accept a JSON Schema that refers to nothing outside itself."""
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in inner:
        if isinstance(item, str) and key in _REFERENCES and not item.startswith(_REFERENCES[key]):
            raise NotSafeError(key)
        _check_at(key, schema, item)


def fields(names: str = "", /, **rules: Rule) -> Rule:
    """Make a rule for an object with only the keys in `rules` and `names`. Keys in `names` take only scalar values."""
    rules = dict.fromkeys(names.split(), plain) | rules

    def check(value: object) -> None:
        if not isinstance(value, dict):
            raise NotSafeError
        for key, item in value.items():
            if key not in rules:
                raise NotSafeError(key)
            if item is not None:
                _check_at(key, rules[key], item)

    return check


def typed(rules: dict[str, Rule], default: str = "") -> Rule:
    """Make a rule for an object whose `type` field chooses which of these rules applies."""

    def check(value: object) -> None:
        if not isinstance(value, dict):
            raise NotSafeError
        kind = value.get("type") or default
        if not isinstance(kind, str) or kind not in rules:
            raise NotSafeError(f"type={kind}")
        rules[kind](value)

    return check


def many(rule: Rule) -> Rule:
    """Make a rule for a list whose items pass `rule`. A scalar passes too, since message content may be a string."""

    def check(value: object) -> None:
        if isinstance(value, dict):
            raise NotSafeError
        for index, item in enumerate(value) if isinstance(value, list) else ():
            _check_at(index, rule, item)

    return check


def plain_or(rule: Rule) -> Rule:
    return lambda value: rule(value) if isinstance(value, dict | list) else None


def text_map(value: object) -> None:
    """Accept an object with any keys and only scalar values."""
    if not isinstance(value, dict):
        raise NotSafeError
    for key, item in value.items():
        _check_at(key, plain, item)


def only_if(is_safe: Callable[[object], bool]) -> Rule:
    def check(value: object) -> None:
        if not is_safe(value):
            raise NotSafeError

    return check


def having(key: str, rule: Rule) -> Rule:
    """Make a rule for an object that passes `rule`, and in which `key` is neither left out nor null."""

    def check(value: object) -> None:
        rule(value)
        if not isinstance(value, dict) or value.get(key) is None:
            raise NotSafeError(key)

    return check


def same_rule_for(kinds: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(kinds.split(), rule)


def _check_at(place: str | int, rule: Rule, value: object) -> None:
    try:
        rule(value)
    except NotSafeError as error:
        error.place.insert(0, place)
        raise
