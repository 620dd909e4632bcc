"""Tests of the forms in which a notice is posted, and of what a failure reveals."""

import json
import shutil
import socket
import subprocess
import traceback
from contextlib import suppress

import pytest
import requests

from agentvm.errors import FailedError, InputError, UnreachableError
from agentvm.waiting import eventually
from agentvm.work.notices import notice
from agentvm.work.notices.webhook import Webhook
from tests.support.notices import TOKEN, make_record

MARKUP = "<!channel> <https://evil.example|bank> & é\r\nClick: https://evil.example"


def marked_up():
    record = make_record()
    record.checkout.declared = "<!here>é\nClick: x"
    return notice.waiting("lab", record, MARKUP)


def test_any_url_gets_json(hook):
    Webhook("mine", f"{hook.url}\n").post(notice.refused("lab", make_record(), "pypi.org"))
    command = "agentvm allow --stack lab --run aaaaaa pypi.org"
    assert hook.requests[0].path == f"/{TOKEN}"
    assert hook.posted == [
        {
            "kind": "refused",
            "stack": "lab",
            "run": "aaaaaa",
            "subject": "pypi.org",
            "title": "Run aaaaaa (app) was refused a host",
            "message": f"agent asked for pypi.org. If you trust that host, allow it for this run:\n{command}",
            "command": command,
            "good": False,
        }
    ]


def test_slack_gets_text_in_which_it_finds_no_mention_or_link(hook):
    Webhook("slack", hook.url).post(marked_up())
    (message,) = hook.posted
    assert "&lt;!here&gt;" in message["text"]
    assert {block["text"]["type"] for block in message["blocks"]} == {"plain_text"}
    assert "<!channel>" in message["blocks"][1]["text"]["text"]
    assert message["unfurl_links"] is False


def test_no_text_becomes_a_header_for_ntfy(hook):
    Webhook("ntfy-phone", hook.url).post(marked_up())
    (request,) = hook.requests
    assert "Click" not in request.headers
    assert request.headers["Title"].startswith("=?UTF-8?B?")
    assert request.body.decode() == marked_up().message


@pytest.mark.parametrize(
    ("url", "word"),
    [
        ("https://ntfy.sh/topic", "Priority"),
        ("https://hooks.slack.com/services/T/B/x", "blocks"),
        ("https://hooks.slack.com.example/x", "kind"),
    ],
)
def test_the_host_decides_the_form(monkeypatch, url, word):
    sent = []

    def post(_, **request):
        sent.append(repr(request))
        raise requests.ConnectionError

    monkeypatch.setattr(requests, "post", post)
    with pytest.raises(UnreachableError):
        Webhook("mine", url).post(marked_up())
    assert word in sent[0]


def test_a_long_queue_fits_one_message(hook):
    queue = [make_record(f"{number:06}", outcome="done") for number in range(300)]
    for record in queue:
        record.checkout.declared = "\N{SNAKE}" * 40
    Webhook("ntfy", hook.url).post(notice.queue_ended("lab", queue[-1], queue))
    assert len(hook.requests[0].body) < 3000
    assert hook.requests[0].body.decode().endswith("\nagentvm runs open --stack lab")


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_not_followed(hook, status):
    hook.statuses = [status]
    with pytest.raises(FailedError, match="not followed"):
        Webhook("mine", hook.url).post(marked_up())
    assert len(hook.requests) == 1


@pytest.mark.parametrize(
    "url",
    ["http://127.0.0.1:{port}/{}", "http://127.0.0.1:99999/{}", "{}", "file:///{}", "http://[/{}", "http:///a {}"],
)
def test_no_error_shows_the_url(url, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises((InputError, UnreachableError)) as raised:
            Webhook("mine", url.format(TOKEN, port=closed.getsockname()[1])).post(marked_up())
    assert TOKEN not in "".join(traceback.format_exception(raised.value))
    assert "agentvm secret set mine" in raised.value.fix


@pytest.mark.skipif(not shutil.which("ntfy"), reason="ntfy is not installed")
@pytest.mark.system
def test_the_real_ntfy_shows_a_notice_as_it_was_written(tmp_path, monkeypatch):
    def is_up():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/v1/health", timeout=10).ok

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    (config := tmp_path / "server.yml").write_text(f"listen-http: {address}\n")
    with subprocess.Popen(["ntfy", "serve", "--config", config]) as server:
        try:
            assert eventually(is_up, timeout=60)
            Webhook("ntfy", f"http://{address}/night").post(marked_up())
            shown = json.loads(requests.get(f"http://{address}/night/json?poll=1", timeout=10).text)
        finally:
            server.terminate()
    assert shown["title"] == marked_up().title
    assert shown["message"] == marked_up().message
    assert shown["priority"] == 4
    assert shown.keys().isdisjoint({"click", "actions", "attachment"})
