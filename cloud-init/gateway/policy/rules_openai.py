"""What a request to OpenAI's Responses API may have, so that it carries data to nobody else and leaves none stored.

The API's hosted tools search the web, call MCP servers and run code. It also fetches images and files by URL, and reads
what the account has stored. So this module lists the request fields known to do none of that, and refuses all others.
The list comes from the types in OpenAI's SDK and from what the agents send.
"""

import re

from shapes import Rule, data, fields, having, many, only_if, plain, same_rule_for, schema, text_map, typed

QUERIES = ("",)
# OpenAI-Organization and OpenAI-Project are not here, as they choose the account that a request runs in.
HEADERS = re.compile(
    r"originator|session-id|thread-id|x-openai-subagent|x-openai-internal-codex-responses-lite"
    r"|x-codex-(exclude|exclude-stream-fields|installation-id|parent-thread-id|turn-metadata|turn-state|window-id)"
)
FEATURES_HEADER = "x-codex-beta-features"
FEATURES = re.compile("remote_compaction_v2")
ADVICE = (
    "It relays no request that could have the API fetch, call or store anything, so `store` has to be false, and web"
    " search, other hosted tools, and images or files by URL or id do not work here"
)

_INLINE = only_if(lambda value: isinstance(value, str) and value.startswith("data:"))
# The search and deep research models use the web without being given a tool.
_MODEL = only_if(lambda value: isinstance(value, str) and "search" not in value.lower())
_REASONING = fields("effort summary generate_summary context mode")
_TEXT_OPTIONS = fields(
    "verbosity",
    format=typed(same_rule_for("text json_object json_schema", fields("type name description strict", schema=schema))),
)

# The allowed tools run in the guest, except that OpenAI may run a search among the tools of the request.
_ANY_TOOL = "type name description defer_loading"
_OWN_TOOLS = {
    "function": fields(f"{_ANY_TOOL} strict", parameters=schema, output_schema=schema, allowed_callers=many(plain)),
    "custom": fields(_ANY_TOOL, format=fields("type syntax definition"), allowed_callers=many(plain)),
}
_TOOLS = many(
    typed(
        {
            **_OWN_TOOLS,
            **same_rule_for("local_shell apply_patch", fields("type")),
            "namespace": fields("type name description", tools=many(typed(_OWN_TOOLS))),
            "tool_search": fields("type description execution", parameters=schema),
        }
    )
)
_CHOSEN_TOOL = typed(same_rule_for("function custom apply_patch", fields("type name")))


def _tool_choice(value: object) -> None:
    (plain if isinstance(value, str) else _CHOSEN_TOOL)(value)


def _part(names: str, /, **rules: Rule) -> Rule:
    return fields(f"type {names}", prompt_cache_breakpoint=fields("mode ttl"), **rules)


_CONTENT = many(
    typed(
        {
            **same_rule_for("input_text summary_text reasoning_text text", _part("text")),
            # Only hosted tools leave annotations, so their list is empty.
            "output_text": _part("text", annotations=many(typed({})), logprobs=data),
            "refusal": _part("refusal"),
            "encrypted_content": _part("encrypted_content"),
            "input_image": _part("detail", image_url=_INLINE),
            "input_audio": _part("format", audio_url=_INLINE),
            "input_file": _part("detail filename", file_data=_INLINE),
        }
    )
)
# Codex's notes on where an item came from.
_ORIGIN = fields(
    "turn_id create_time cell_id tool_calls_complete",
    **same_rule_for("content_item_kinds content_item_metadata executed_tool_calls", data),
)


def _item(names: str = "", /, **rules: Rule) -> Rule:
    names = f"type id status encrypted_content {names}"
    return fields(names, internal_chat_message_metadata_passthrough=_ORIGIN, **rules)


_CALL = "call_id name namespace"
_CALLER = typed({"direct": fields("type")})
_ITEM = typed(
    {
        # Without a role, the API would take it for a reference to a stored item.
        "message": having("role", _item("role phase", content=_CONTENT)),
        "agent_message": _item("author recipient", content=_CONTENT),
        "reasoning": _item(summary=_CONTENT, content=_CONTENT),
        "function_call": _item(f"{_CALL} arguments", encrypted_function_args=many(plain), caller=_CALLER),
        "custom_tool_call": _item(f"{_CALL} input", caller=_CALLER),
        "local_shell_call": _item(
            "call_id", action=fields("type timeout_ms user working_directory", command=many(plain), env=text_map)
        ),
        "apply_patch_call": _item("call_id", operation=fields("type path diff"), caller=_CALLER),
        **same_rule_for(
            "function_call_output custom_tool_call_output local_shell_call_output apply_patch_call_output",
            _item(_CALL, output=_CONTENT, caller=_CALLER),
        ),
        "tool_search_call": _item("call_id execution", arguments=data),
        "tool_search_output": _item("call_id execution", tools=_TOOLS),
        "additional_tools": _item("role", tools=_TOOLS),
        "configuration_update": _item(reasoning=_REASONING, text=_TEXT_OPTIONS),
        **same_rule_for("compaction context_compaction compaction_trigger", _item()),
    },
    default="message",
)
_FALSE = only_if(lambda value: value is False)
# The API stores a response unless it is told not to.
REQUEST = having(
    "store",
    fields(
        "instructions stream temperature top_p top_logprobs max_output_tokens max_tool_calls parallel_tool_calls"
        " truncation service_tier prompt_cache_key prompt_cache_retention safety_identifier user",
        model=_MODEL,
        store=_FALSE,
        background=_FALSE,
        input=many(_ITEM),
        tools=_TOOLS,
        tool_choice=_tool_choice,
        reasoning=_REASONING,
        text=_TEXT_OPTIONS,
        include=many(only_if(lambda value: value in ("reasoning.encrypted_content", "message.output_text.logprobs"))),
        context_management=many(typed({"compaction": fields("type compact_threshold")})),
        prompt_cache_options=fields("mode ttl"),
        stream_options=fields("include_obfuscation reasoning_summary_delivery"),
        metadata=text_map,
        client_metadata=text_map,
    ),
)
