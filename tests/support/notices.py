"""Fixtures for tests of notices: stored runs that no guest has made, a webhook on loopback, and a desktop."""

import http.server
import json
import os
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import yaml

from agentvm import files
from agentvm.engine import secret_store
from agentvm.guest.deployment import Deployment
from agentvm.project.keys import Identity
from agentvm.work.runs.notify import Notifier
from agentvm.work.runs.record import Record, Records

TOKEN = "s3cret-t0pic"


def make_record(run="aaaaaa", **fields):
    now = datetime.now(UTC)
    facts = {
        "id": run,
        "guest": "agent",
        "prompt": "a private prompt",
        "checkout": {"source": "/src/app", "repository": "/src/app", "name": f"app-{run}", "commit": None},
        "session": run,
        "limits": {"seconds": 60},
        "boundary": {"image": None, "policy": "", "checked": now, "drift": [], "exceptions": []},
        "snapshot": "before",
        "submitted": now,
    }
    return Record.model_validate(facts | fields)


class Office:
    """A stack that has been up, with its records."""

    def __init__(self, lab):
        self.lab, self.files, self.records = lab, lab.files, Records(lab.files)
        assert Identity(lab.files).owner

    @property
    def deployment(self):
        return Deployment(self.files, self.files.load())

    def declare(self, **runs):
        """Replace the stack file's `runs` section."""
        document = yaml.safe_load(self.files.file.read_text())
        document["config"]["agentvm:runs"] = runs
        files.write(self.files.file, yaml.safe_dump(document))

    def store(self, run="aaaaaa", **fields):
        self.records.save(record := make_record(run, **fields))
        return record

    def notify(self):
        Notifier(self.deployment).notify()


@pytest.fixture
def office(lab, desktop):
    return Office(lab)


@pytest.fixture
def desktop(tmp_path, monkeypatch):
    """Replace the programs that show a notice, and return the file in which they note their arguments."""
    for name in ("notify-send", "osascript"):
        files.write(tmp_path / "desktop" / name, '#!/bin/sh\nprintf "%s\\n" "$@" >> "${0%/*}/shown"\n', 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "desktop"), prepend=os.pathsep)
    (shown := tmp_path / "desktop/shown").touch()
    return shown


class _Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        hook, body = self.server.hook, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hook.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        self.send_response(hook.statuses.pop(0) if hook.statuses else 200)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_POST  # noqa: N815

    def log_message(self, *_):
        pass


class Hook:
    """A server that notes its `requests`, and answers with each of `statuses` and then with 200."""

    def __init__(self, port):
        self.url, self.requests, self.statuses = f"http://127.0.0.1:{port}/{TOKEN}", [], []

    @property
    def posted(self):
        return [json.loads(request.body) for request in self.requests]

    @property
    def kinds(self):
        return [(notice["kind"], notice["run"]) for notice in self.posted]


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Receiver) as server:
        server.hook = Hook(server.server_address[1])
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.hook
        server.shutdown()


@pytest.fixture
def webhook(office, hook, monkeypatch):
    """Return a server that is the stack's webhook. Its secret is not encrypted, which saves seconds of Pulumi's."""
    monkeypatch.setattr(secret_store, "read", lambda _, wanted: dict.fromkeys(wanted, hook.url))
    office.declare(webhook="hook")
    return hook
