"""A scripted Messages API."""

import json

from tests.standins.internet import Head


def scripted(*commands, answer):
    """A site that asks for each shell command in turn, and then answers."""

    def serve(request):
        blocks = [block for message in json.loads(request.body)["messages"] for block in message["content"]]
        step = sum(isinstance(block, dict) and block["type"] == "tool_result" for block in blocks)
        if step < len(commands):
            block = {"type": "tool_use", "id": f"toolu_{step}", "name": "Bash", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": commands[step]})}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": answer}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{step}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
        stop = {"stop_reason": "tool_use" if step < len(commands) else "end_turn"}
        yield Head(content_type="text/event-stream")
        for kind, fields in {
            "message_start": {"message": message | {"usage": usage}},
            "content_block_start": {"index": 0, "content_block": block},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": stop, "usage": usage},
            "message_stop": {},
        }.items():
            yield f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()

    return serve
