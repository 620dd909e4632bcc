"""A scripted Responses API."""

import itertools
import json

from tests.support.standins import anthropic
from tests.support.standins.scripts import BaseApi, BaseScript, Refusal

__all__ = ["Api", "Call", "Refusal", "Script", "api_on", "offered_tools", "patch", "shell", "text_of"]

PATH = "/v1/responses"

_numbers = itertools.count()


class Call:
    """A tool call for the model to make, with `arguments` or with one free text. Its `result` is the reported text.

    If the request offers no such tool but has `exec`, as for Codex's default model, the call is made from JavaScript.
    """

    def __init__(self, tool, text=None, /, **arguments):
        self.id, self.tool, self.input = f"call_{next(_numbers)}", tool, arguments if text is None else text
        self.result = None

    def __repr__(self):
        return f"{self.tool}({self.input!r}) -> {self.result!r}"

    def item(self, offered):
        tool, given = self.tool, self.input
        if tool not in offered and "exec" in offered:
            tool, given = "exec", f"text(await tools.{tool}({json.dumps(given)}));"
        item = {"id": f"fc_{next(_numbers)}", "call_id": self.id, "name": tool, "status": "completed"}
        item |= {"namespace": offered[tool]} if offered.get(tool) else {}
        if isinstance(given, str):
            return item | {"type": "custom_tool_call", "input": given}
        return item | {"type": "function_call", "arguments": json.dumps(given)}


def shell(command, **arguments):
    return Call("exec_command", cmd=command, **arguments)


def patch(*lines):
    return Call("apply_patch", "\n".join(["*** Begin Patch", *lines, "*** End Patch"]))


class Script(BaseScript):
    shell = staticmethod(shell)

    def reported(self, request):
        outputs = [item for item in _items(request) if item.get("type", "").endswith("call_output")]
        return {item["call_id"]: _text(item["output"]) for item in outputs}

    def calling(self, calls, request):
        return self._stream([call.item(offered_tools(request)) for call in calls])

    def error(self, refusal):
        return {"error": {"type": refusal.kind, "code": refusal.kind, "message": refusal.message, "param": None}}

    def answering(self):
        content = [{"type": "output_text", "text": self.answer, "annotations": []}]
        return self._stream(
            [{"type": "message", "id": f"msg_{next(_numbers)}", "role": "assistant", "content": content}]
        )

    def _stream(self, items):
        response = {"id": f"resp_{next(_numbers)}", "object": "response", "created_at": 0, "model": "scripted"}
        events = [("created", {"response": response | {"status": "in_progress", "output": []}})]
        for index, item in enumerate(items):
            empty = {key: type(item[key])() for key in ("content", "arguments", "input") if key in item}
            events.append(("output_item.added", {"output_index": index, "item": item | empty}))
            place = {"output_index": index, "item_id": item["id"]}
            if item["type"] == "message":
                events.append(("output_text.delta", place | {"content_index": 0, "delta": self.answer}))
            elif item["type"] == "function_call":
                events.append(("function_call_arguments.delta", place | {"delta": item["arguments"]}))
            events.append(("output_item.done", {"output_index": index, "item": item}))
        usage = {"total_tokens": self.usage["input_tokens"] + self.usage["output_tokens"], **self.usage}
        events.append(("completed", {"response": response | {"status": "completed", "output": items, "usage": usage}}))
        numbered = [{"type": f"response.{kind}", "sequence_number": n, **data} for n, (kind, data) in enumerate(events)]
        body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in numbered)
        return 200, {"Content-Type": "text/event-stream"}, body.encode()


class Api(BaseApi):
    kind = Script

    def is_call(self, request):
        return (request.method, request.path) == ("POST", PATH)

    def offers_tools(self, request):
        return offered_tools(request)

    def said(self, request):
        return text_of(request, "user") + json.dumps([item for item in _items(request) if "recipient" in item])


def api_on(listener):
    """`listener` is a bound TCP socket, in any namespace."""
    return anthropic.api_on(listener, Api)


def offered_tools(request):
    """Return the namespace of each tool, by the tool's name, or by its type if OpenAI hosts it. Most have None."""
    tools = [tool for part in (json.loads(request.body), *_items(request)) for tool in part.get("tools") or []]
    grouped = {tool["name"]: group["name"] for group in tools for tool in group.get("tools", [])}
    return {tool.get("name", tool["type"]): None for tool in tools if "tools" not in tool} | grouped


def text_of(request, role):
    """Return all the text that the request gives in this role, such as "user" or "developer"."""
    return "\n".join(_text(item.get("content", "")) for item in _items(request) if item.get("role") == role)


def _items(request):
    given = json.loads(request.body)["input"]
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
