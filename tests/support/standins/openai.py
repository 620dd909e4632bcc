"""A scripted Responses API."""

import itertools
import json

from tests.support.standins import anthropic
from tests.support.standins.anthropic import Refusal
from tests.support.standins.internet import Head

__all__ = ["Api", "Call", "Refusal", "Script", "api_on", "offered_tools", "patch", "scripted", "shell", "text_of"]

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


class Script:
    """One conversation: each step in turn, and then the answer.

    A step is a command for Codex's shell, a Call, a list of Calls to make at once, a Refusal, or a function that is
    given the request and returns nothing, to wait or look around at that point.
    """

    def __init__(self, steps, answer, usage=None):
        self.steps = [shell(step) if isinstance(step, str) else step for step in steps]
        self.steps = [[step] if isinstance(step, Call) else step for step in self.steps]
        self.calls = [call for step in self.steps if isinstance(step, list) for call in step]
        self.answer, self.usage = answer, usage or {"input_tokens": 1, "output_tokens": 1}

    @property
    def results(self):
        return [call.result for call in self.calls]

    def reply(self, request):
        """The status, the headers and the body."""
        outputs = [item for item in _items(request) if item.get("type", "").endswith("call_output")]
        reported = {item["call_id"]: _text(item["output"]) for item in outputs}
        for call in self.calls:
            call.result = reported.get(call.id, call.result)
        done = [n for n, step in enumerate(self.steps, 1) if isinstance(step, list) and step[0].id in reported]
        for step in self.steps[max(done, default=0) :]:
            if isinstance(step, list):
                return self._stream([call.item(offered_tools(request)) for call in step])
            if callable(step):
                step(request)
            elif step.times != 0:
                step.times = step.times and step.times - 1
                error = {"error": {"type": step.kind, "code": step.kind, "message": step.message, "param": None}}
                return step.status, {"Content-Type": "application/json", **step.headers}, json.dumps(error).encode()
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


def scripted(*steps, answer):
    """A site of the stand-in internet that plays one script."""
    script = Script(steps, answer)

    def serve(request):
        status, headers, body = script.reply(request)
        yield Head(status, headers["Content-Type"])
        yield body

    return serve


class Api:
    """Plays scripts on a socket of the caller's, and notes all `requests`. Its `url` has no /v1."""

    def __init__(self, url):
        self.url, self.requests, self._scripts = url, [], []
        self.script()

    def script(self, *steps, answer="done", prompt="", usage=None):
        """From now on, for conversations that have `prompt` in a user's message, such as a subagent's."""
        script = Script(steps, answer, usage)
        self._scripts.insert(0, (prompt, script))
        return script

    def reply(self, request):
        self.requests.append(request)
        if (request.method, request.path) != ("POST", PATH):
            return 404, {}, b""
        if not offered_tools(request):  # An aside, such as for the session's title.
            return Script([], "aside").reply(request)
        said = text_of(request, "user") + json.dumps([item for item in _items(request) if "recipient" in item])
        by_fit = sorted(self._scripts, key=lambda entry: not entry[0])
        return next(script for prompt, script in by_fit if prompt in said).reply(request)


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
