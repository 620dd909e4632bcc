"""Checks that a request to the Messages API cannot carry data to anybody but Anthropic.

The API fetches images and documents by URL, calls MCP servers, searches the web and runs code, and it keeps gaining
such features. So this module lists the request fields known to do none of that, and refuses all others. The list comes
from the types in Anthropic's SDK and from what Claude Code sends.

Standard input is a file that holds the request body. The output is `safe`, or a one-word verdict and a reason.
"""

import codecs
import json
import resource
import sys
from collections.abc import Callable

SAFE = "safe"
MEMORY = 224 << 20  # The gateway has 512 MiB, and checks one request at a time.

Rule = Callable[[object], None]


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


def _check_at(place: str | int, rule: Rule, value: object) -> None:
    try:
        rule(value)
    except NotSafeError as error:
        error.place.insert(0, place)
        raise


def _block(names: str = "", /, **rules: Rule) -> Rule:
    return fields(f"type {names}", cache_control=_CACHE, **rules)


def _same_rule_for(kinds: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(kinds.split(), rule)


_REFERENCES: dict[object, tuple[str, ...]] = {
    **dict.fromkeys(("$ref", "$dynamicRef", "$recursiveRef"), ("#",)),
    "$schema": ("https://json-schema.org/", "http://json-schema.org/"),
}
_CACHE = fields("type ttl scope")
_AMOUNT = plain_or(fields("type value"))
_FORMAT = typed({"json_schema": fields("type", schema=schema)})
_OUTPUT = fields("effort", format=_FORMAT, task_budget=fields("type total remaining"))
_THINKING = fields("type budget_tokens display", block_binding=fields("prefix_mismatch_behavior"))

# The allowed tools. Most run in the guest. `advisor` (another model) and tool search run entirely at Anthropic.
_ANY_TOOL = "name defer_loading strict"
_EXAMPLES: dict[str, Rule] = {"input_examples": data, "allowed_callers": many(plain)}
_TOOL = typed(
    {
        "custom": _block(f"{_ANY_TOOL} description eager_input_streaming", input_schema=schema, **_EXAMPLES),
        **_same_rule_for(
            "bash_20241022 bash_20250124 memory_20250818 text_editor_20241022 text_editor_20250124"
            " text_editor_20250429 text_editor_20250728 computer_20241022 computer_20250124 computer_20251124"
            " wait_20261101 tool_search_tool_regex tool_search_tool_regex_20251119 tool_search_tool_bm25"
            " tool_search_tool_bm25_20251119",
            _block(
                f"{_ANY_TOOL} max_characters display_height_px display_width_px display_number enable_zoom"
                " max_wait_seconds",
                **_EXAMPLES,
            ),
        ),
        "advisor_20260301": _block(f"{_ANY_TOOL} model max_tokens max_uses", caching=_CACHE),
    },
    default="custom",
)
_TOOL_CHANGE = _block(
    tool=typed({"tool_reference": fields("type name"), "tool_definition": fields("type", definition=_TOOL)})
)
_TOOL_CHANGES = _same_rule_for("tool_addition tool_removal", _TOOL_CHANGE)

_CITATION = fields(
    "type cited_text document_index document_title start_char_index end_char_index start_page_number end_page_number"
    " start_block_index end_block_index search_result_index source title"
)
_CITED = "char_location page_location content_block_location search_result_location"
_INLINE = fields("type media_type data")
_TEXT = {"text": _block("text", citations=many(typed(_same_rule_for(_CITED, _CITATION))))}
_IMAGE = {"image": _block(source=typed({"base64": _INLINE}), transformations=fields("oversized_image"))}
_SOURCE = typed({"base64": _INLINE, "text": _INLINE, "content": fields("type", content=many(typed(_TEXT | _IMAGE)))})
_REFERENCE = {"tool_reference": _block("tool_name")}
_MATERIAL = {
    **_TEXT,
    **_IMAGE,
    "document": _block("title context", source=_SOURCE, citations=fields("enabled")),
    "search_result": _block("source title", content=many(typed(_TEXT)), citations=fields("enabled")),
}
_CALLER = typed({"direct": fields("type")})


def _harmless_server_tool(name: object) -> None:
    # The API runs any unfinished server-side tool call that it finds in the messages, so allow only harmless tools.
    if name not in ("advisor", "tool_search_tool_regex", "tool_search_tool_bm25"):
        raise NotSafeError


_CONTENT = {
    **_MATERIAL,
    **_TOOL_CHANGES,
    "thinking": _block("thinking signature"),
    "redacted_thinking": _block("data"),
    "tool_use": _block("id name toolset_name", input=data, caller=_CALLER),
    "tool_result": _block("tool_use_id is_error status toolset_name", content=many(typed(_MATERIAL | _REFERENCE))),
    "server_tool_use": _block("id", name=_harmless_server_tool, input=data, caller=_CALLER),
    "advisor_tool_result": _block("tool_use_id", content=fields("type text encrypted_content stop_reason error_code")),
    "tool_search_tool_result": _block(
        "tool_use_id", content=fields("type error_code error_message", tool_references=many(typed(_REFERENCE)))
    ),
    "compaction": _block("content encrypted_content signature", tool_changes=many(typed(_TOOL_CHANGES))),
    "fallback": _block(trigger=data, **_same_rule_for("from to", fields("model"))),
}
_EDIT = fields(
    "type instructions pause_after_compaction",
    **_same_rule_for("keep trigger clear_at_least", _AMOUNT),
    **_same_rule_for("clear_tool_inputs exclude_tools", many(plain)),
)
_REQUEST = fields(
    "model max_tokens stream temperature top_k top_p service_tier speed inference_geo",
    messages=many(fields("role clear_at", content=many(typed(_CONTENT)), output_config=_OUTPUT)),
    system=many(typed(_TEXT)),
    tools=many(_TOOL),
    tool_choice=fields("type name disable_parallel_tool_use"),
    stop_sequences=many(plain),
    metadata=fields("user_id"),
    thinking=_THINKING,
    cache_control=_CACHE,
    output_config=_OUTPUT,
    output_format=_FORMAT,
    context_management=fields(
        edits=many(typed(_same_rule_for("clear_thinking_20251015 clear_tool_uses_20250919 compact_20260112", _EDIT)))
    ),
    compaction=fields("type instructions"),
    diagnostics=fields("previous_message_id"),
    fallbacks=many(fields("model max_tokens speed", output_config=_OUTPUT, thinking=_THINKING)),
    fallback_credit_token=plain_or(fields("token mode")),
    # In auto mode, Claude Code sends this context to the model that judges whether its tool calls are safe.
    safeguards=many(typed({"dangerous_tool_use": fields("type", classifier_context=data)})),
)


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


def check_request() -> str:
    try:
        _REQUEST(_read_request())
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
    print(check_request())
