"""A scripted chat-completions API, such as Ollama, llama.cpp and vLLM serve."""

import itertools
import json

from tests.support.standins import anthropic
from tests.support.standins.scripts import BaseApi, BaseScript, Refusal

__all__ = ["Api", "Call", "Refusal", "Script", "api_on", "bash", "offered_tools", "text_of"]

PATH = "/v1/chat/completions"

_numbers = itertools.count()


class Call:
    """A tool call for the model to make. Once the agent has reported on it, that text is its `result`."""

    def __init__(self, tool, /, **arguments):
        self.id, self.tool, self.arguments = f"call_{next(_numbers)}", tool, arguments
        self.result = None

    def __repr__(self):
        return f"{self.tool}({self.arguments}) -> {self.result!r}"


def bash(command, **arguments):
    return Call("bash", command=command, **arguments)


class Script(BaseScript):
    shell = staticmethod(bash)
    usage = {"prompt_tokens": 1, "completion_tokens": 1}  # noqa: RUF012

    def reported(self, request):
        return {each["tool_call_id"]: _text(each["content"]) for each in _messages(request, "tool")}

    def calling(self, calls, _):
        return self._stream({"tool_calls": list(itertools.starmap(_tool_call, enumerate(calls)))}, "tool_calls")

    def error(self, refusal):
        return {"error": {"type": refusal.kind, "message": refusal.message}}

    def answering(self):
        return self._stream({"content": self.answer}, "stop")

    def _stream(self, delta, finish_reason):
        head = {"id": f"chatcmpl-{next(_numbers)}", "object": "chat.completion.chunk", "model": "scripted"}
        chunks = [
            {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]},
            {"choices": [], "usage": self.usage},
        ]
        body = "".join(f"data: {data}\n\n" for data in [*(json.dumps(head | chunk) for chunk in chunks), "[DONE]"])
        return 200, {"Content-Type": "text/event-stream"}, body.encode()


class Api(BaseApi):
    kind = Script

    def is_call(self, request):
        return (request.method, request.path) == ("POST", PATH)

    def offers_tools(self, request):
        return offered_tools(request)

    def said(self, request):
        return text_of(request, "user")


def api_on(listener):
    """`listener` is a bound TCP socket, in any namespace."""
    return anthropic.api_on(listener, Api)


def offered_tools(request):
    return [tool["function"]["name"] for tool in json.loads(request.body).get("tools") or []]


def text_of(request, role):
    """Return all the text that the request gives in this role, such as "user" or "system"."""
    return "\n".join(_text(message["content"] or "") for message in _messages(request, role))


def _tool_call(index, call):
    function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
    return {"index": index, "id": call.id, "type": "function", "function": function}


def _messages(request, role):
    return [message for message in json.loads(request.body)["messages"] if message["role"] == role]


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
