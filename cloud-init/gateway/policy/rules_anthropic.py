"""What a request to Anthropic's Messages API may have, so that it carries data to nobody else.

The API fetches images and documents by URL, calls MCP servers, searches the web and runs code, and it keeps gaining
such features. So this module lists the request fields known to do none of that, and refuses all others. The list comes
from the types in Anthropic's SDK and from what the agents send.
"""

import re

from shapes import NotSafeError, Rule, data, fields, many, plain, plain_or, same_rule_for, schema, typed

QUERIES = ("", "?beta=true")
HEADERS = re.compile(r"anthropic-version|anthropic-dangerous-direct-browser-access|x-app|x-claude-code-[a-z-]+")
FEATURES_HEADER = "anthropic-beta"
# The features that never make the API contact a third party. Each name ends in a date.
FEATURES = re.compile(
    r"(advanced-tool-use|advisor-tool|afk-mode|auto-mode-classifier|cache-diagnosis|claude-code(-side-query)?|compact"
    r"|computer-use|context-1m|context-management|dangerous-tool-use(-classifier-tool-calls)?|effort"
    r"|extended-cache-ttl|fallback-credit|fast-mode|fine-grained-tool-streaming|inline-tools|interleaved-thinking"
    r"|mid-conversation-(output-config|system|system-clear-at|tool-changes)|model-context-window-exceeded"
    r"|output-(128|300)k|pdfs|per-turn-control|prompt-caching(-scope)?|redact-thinking|server-side-fallback"
    r"|structured-outputs|task-budgets|thinking-(binding-controls|display-titles|display-updates|token-count)"
    r"|token-counting|token-efficient-tools|tool-search-tool)-\d{4}-?\d\d-?\d\d"
)
ADVICE = (
    "It relays no request that could have the API fetch or call an address, so WebSearch, MCP connectors and"
    " images or documents by URL do not work here"
)


def _block(names: str = "", /, **rules: Rule) -> Rule:
    return fields(f"type {names}", cache_control=_CACHE, **rules)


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
        **same_rule_for(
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
_TOOL_CHANGES = same_rule_for("tool_addition tool_removal", _TOOL_CHANGE)

_CITATION = fields(
    "type cited_text document_index document_title start_char_index end_char_index start_page_number end_page_number"
    " start_block_index end_block_index search_result_index source title"
)
_CITED = "char_location page_location content_block_location search_result_location"
_INLINE = fields("type media_type data")
_TEXT = {"text": _block("text", citations=many(typed(same_rule_for(_CITED, _CITATION))))}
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
    "fallback": _block(trigger=data, **same_rule_for("from to", fields("model"))),
}
_EDIT = fields(
    "type instructions pause_after_compaction",
    **same_rule_for("keep trigger clear_at_least", _AMOUNT),
    **same_rule_for("clear_tool_inputs exclude_tools", many(plain)),
)
REQUEST = fields(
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
        edits=many(typed(same_rule_for("clear_thinking_20251015 clear_tool_uses_20250919 compact_20260112", _EDIT)))
    ),
    compaction=fields("type instructions"),
    diagnostics=fields("previous_message_id"),
    fallbacks=many(fields("model max_tokens speed", output_config=_OUTPUT, thinking=_THINKING)),
    fallback_credit_token=plain_or(fields("token mode")),
    # In auto mode, Claude Code sends this context to the model that judges whether its tool calls are safe.
    safeguards=many(typed({"dangerous_tool_use": fields("type", classifier_context=data)})),
)
