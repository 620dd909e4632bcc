"""A scripted chat-completions API, such as Ollama, llama.cpp and vLLM serve."""

import itertools
import json

from tests.support.standins import anthropic
from tests.support.standins.anthropic import Refusal
from tests.support.standins.internet import Head

__all__ = ["Api", "Call", "Refusal", "Script", "api_on", "bash", "offered_tools", "scripted", "text_of"]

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


class Script:
    """One conversation: each step in turn, and then the answer.

    A step is a command for OpenCode's shell, a Call, a list of Calls to make at once, a Refusal, or a function that is
    given the request and returns nothing, to wait or look around at that point.
    """

    def __init__(self, steps, answer, usage=None):
        self.steps = [bash(step) if isinstance(step, str) else step for step in steps]
        self.steps = [[step] if isinstance(step, Call) else step for step in self.steps]
        self.calls = [call for step in self.steps if isinstance(step, list) for call in step]
        self.answer, self.usage = answer, usage or {"prompt_tokens": 1, "completion_tokens": 1}

    @property
    def results(self):
        return [call.result for call in self.calls]

    def reply(self, request):
        """The status, the headers and the body."""
        reported = {each["tool_call_id"]: _text(each["content"]) for each in _messages(request, "tool")}
        for call in self.calls:
            call.result = reported.get(call.id, call.result)
        done = [n for n, step in enumerate(self.steps, 1) if isinstance(step, list) and step[0].id in reported]
        for step in self.steps[max(done, default=0) :]:
            if isinstance(step, list):
                return self._stream({"tool_calls": list(itertools.starmap(_tool_call, enumerate(step)))}, "tool_calls")
            if callable(step):
                step(request)
            elif step.times != 0:
                step.times = step.times and step.times - 1
                error = {"error": {"type": step.kind, "message": step.message}}
                return step.status, {"Content-Type": "application/json", **step.headers}, json.dumps(error).encode()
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


def scripted(*steps, answer):
    """A site of the stand-in internet that plays one script."""
    script = Script(steps, answer)

    def serve(request):
        status, headers, body = (script if offered_tools(request) else Script([], "aside")).reply(request)
        yield Head(status, headers["Content-Type"])
        yield body

    return serve


class Api:
    """Plays scripts on a socket of the caller's, and notes all `requests`. Its `url` has no /v1."""

    def __init__(self, url):
        self.url, self.requests, self._scripts = url, [], []
        self.aside = Script([], "aside")  # For a request that offers no tools, such as for the session's title.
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
        if not offered_tools(request):
            return self.aside.reply(request)
        said = text_of(request, "user")
        by_fit = sorted(self._scripts, key=lambda entry: not entry[0])
        return next(script for prompt, script in by_fit if prompt in said).reply(request)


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
