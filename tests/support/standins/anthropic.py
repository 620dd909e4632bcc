"""A scripted Messages API."""

import http.server
import itertools
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.support.standins.internet import Head, Request

_numbers = itertools.count()


@dataclass
class Result:
    text: str
    is_error: bool


class Call:
    """A tool call for the model to make. Once Claude Code has reported on it, it has a `result`."""

    def __init__(self, tool, /, **arguments):
        self.id, self.tool, self.arguments = f"toolu_{next(_numbers)}", tool, arguments
        self.result = None

    def __repr__(self):
        return f"{self.tool}({self.arguments}) -> {self.result}"


def bash(command, **arguments):
    return Call("Bash", command=command, **arguments)


@dataclass
class Refusal:
    """An error in place of a reply, so many `times`; None is for ever."""

    status: int
    kind: str = "api_error"
    message: str = "scripted"
    headers: dict = field(default_factory=dict)
    times: int | None = None


class Script:
    """One conversation: each step in turn, and then the answer.

    A step is a shell command, a Call, a list of Calls to make at once, a Refusal, or a function that is given the
    request and returns nothing, to wait or look around at that point.
    """

    def __init__(self, steps, answer, usage=None):
        self.steps = [bash(step) if isinstance(step, str) else step for step in steps]
        self.steps = [[step] if isinstance(step, Call) else step for step in self.steps]
        self.calls = [call for step in self.steps if isinstance(step, list) for call in step]
        self.answer, self.usage = answer, usage or {"input_tokens": 1, "output_tokens": 1}

    @property
    def results(self):
        return [call.result for call in self.calls]

    def reply(self, request):
        """The status, the headers and the body."""
        reported = {b["tool_use_id"]: b for b in _blocks(request) if b["type"] == "tool_result"}
        for call in self.calls:
            if block := reported.get(call.id):
                call.result = Result(_text(block.get("content", "")), bool(block.get("is_error")))
        done = [n for n, step in enumerate(self.steps, 1) if isinstance(step, list) and step[0].id in reported]
        for step in self.steps[max(done, default=0) :]:
            if isinstance(step, list):
                return self._stream([_tool_use(call) for call in step], "tool_use")
            if callable(step):
                step(request)
            elif step.times != 0:
                step.times = step.times and step.times - 1
                error = {"type": "error", "error": {"type": step.kind, "message": step.message}}
                return step.status, {"Content-Type": "application/json", **step.headers}, json.dumps(error).encode()
        return self._stream([({"type": "text", "text": ""}, {"type": "text_delta", "text": self.answer})], "end_turn")

    def _stream(self, blocks, stop_reason):
        message = {"id": f"msg_{next(_numbers)}", "type": "message", "role": "assistant", "model": "scripted"}
        events = [("message_start", {"message": message | {"content": [], "usage": self.usage}})]
        for index, (block, delta) in enumerate(blocks):
            events.append(("content_block_start", {"index": index, "content_block": block}))
            events.append(("content_block_delta", {"index": index, "delta": delta}))
            events.append(("content_block_stop", {"index": index}))
        events += [
            ("message_delta", {"delta": {"stop_reason": stop_reason}, "usage": self.usage}),
            ("message_stop", {}),
        ]
        body = "".join(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n" for kind, fields in events)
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
    """Plays scripts on a socket of the caller's, and notes all `requests`."""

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
        if not request.path.partition("?")[0].endswith("/v1/messages"):
            return 404, {}, b""
        if not json.loads(request.body).get("tools"):  # An aside, such as for the session's title.
            return Script([], "aside").reply(request)
        said = _text(_blocks(request))
        by_fit = sorted(self._scripts, key=lambda entry: not entry[0])
        return next(script for prompt, script in by_fit if prompt in said).reply(request)


@contextmanager
def api_on(listener, kind=Api):
    """`listener` is a bound TCP socket, in any namespace."""
    server = http.server.ThreadingHTTPServer(listener.getsockname(), _Handler, bind_and_activate=False)
    server.socket.close()
    server.socket, server.api = listener, kind("http://{}:{}".format(*listener.getsockname()))
    listener.listen()
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield server.api
    finally:
        server.shutdown()
        listener.close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.server.server_address[0], self.command, headers.get("host"), self.path, headers, body)
        status, headers, body = self.server.api.reply(request)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_CONNECT = do_POST  # noqa: N815

    def log_message(self, *_):
        pass


def _tool_use(call):
    block = {"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}
    return block, {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}


def _blocks(request):
    contents = [message["content"] for message in json.loads(request.body)["messages"] if message["role"] == "user"]
    return [block for c in contents for block in ([{"type": "text", "text": c}] if isinstance(c, str) else c)]


def _text(content):
    return content if isinstance(content, str) else "\n".join(block.get("text", "") for block in content)
