"""A scripted Messages API."""

import http.server
import itertools
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.standins.internet import Request
from tests.support.standins.scripts import BaseApi, BaseScript
from tests.support.standins.scripts import Refusal as Refusal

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


class Script(BaseScript):
    shell = staticmethod(bash)

    def reported(self, request):
        blocks = (block for block in _blocks(request) if block["type"] == "tool_result")
        return {b["tool_use_id"]: Result(_text(b.get("content", "")), bool(b.get("is_error"))) for b in blocks}

    def calling(self, calls, _):
        return self._stream([_tool_use(call) for call in calls], "tool_use")

    def error(self, refusal):
        return {"type": "error", "error": {"type": refusal.kind, "message": refusal.message}}

    def answering(self):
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


class Api(BaseApi):
    kind = Script

    def is_call(self, request):
        return request.path.partition("?")[0].endswith("/v1/messages")

    def offers_tools(self, request):
        return json.loads(request.body).get("tools")

    def said(self, request):
        return _text(_blocks(request))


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
