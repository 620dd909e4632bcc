"""The real Codex in a Box, driven as a run drives it."""

import json
import socket
import ssl
from contextlib import suppress

import tomli_w
import trustme

from agentvm.agents import AGENTS
from agentvm.agents.agent import Launch, Task
from agentvm.guard import audit
from agentvm.waiting import eventually
from tests.claude.box import WORK
from tests.claude.guest import WITH_ENV, make_guest
from tests.support.standins import openai

CODEX = AGENTS["codex"]


class CodexBox:
    def __init__(self, box, package):
        box.install("codex", package)
        self.box, self.view = box, None
        self.api = box.enter_context(openai.api_on(box.listener()))

    def make_guest(self, **keys):
        """Install the guardrails of a guest whose relay is the scripted API."""
        self.view = make_guest(self.box, ["codex"], relay=self.api.url, **{"api_key": ["openai"], **keys})

    def write_toml(self, name, table):
        self.box.write(name, tomli_w.dumps(table))

    def openai(self):
        """Start and return a scripted API that the box reaches as api.openai.com, on its own loopback."""
        ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert("api.openai.com").configure_cert(context)
        self.box.write("/etc/hosts", "127.0.0.1 localhost api.openai.com\n")
        self.box.write("/etc/ca.pem", ca.cert_pem.bytes())
        self.box.env["SSL_CERT_FILE"] = "/etc/ca.pem"
        self.box.netns.sysctl("net.ipv4.ip_unprivileged_port_start=0")
        return self.box.enter_context(openai.api_on(context.wrap_socket(self.box.listener(443), server_side=True)))

    def watch_lookups(self):
        """Return a function that gives the DNS queries since it was last called. They get no answer."""
        self.box.write("/etc/resolv.conf", "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n")
        server = self.box.enter_context(self.box.netns.open_socket(socket.AF_INET, socket.SOCK_DGRAM))
        server.bind(("127.0.0.1", 53))
        server.setblocking(False)

        def queries():
            seen = []
            with suppress(BlockingIOError):
                while True:
                    seen.append(server.recv(512))
            return seen

        return queries

    def prepare(self):
        def ask(command):
            ended = self.box.run(WITH_ENV, *command.arguments, input=command.input, env=command.variables, cwd="/")
            return ended.stdout.encode()

        return CODEX.prepare(self.view, (), ask)

    def command(self, **task):
        return CODEX.command(self.view, Task(**{"prompt": "go", "session": "unused", **task}), Launch())

    def run(self, *, env=None, cwd=WORK, **task):
        """Run a task, and return its events."""
        command = self.command(**task)
        self.ended = self.box.run(*command.arguments, input=command.input, env=env, cwd=cwd)
        reader = CODEX.reader()
        return [event for line in self.ended.stdout.splitlines() for event in reader.read(json.loads(line))]

    def play(self, *steps, **how):
        """Run a task in which the model makes these calls, and return the result of each."""
        script = self.api.script(*steps)
        self.run(**how)
        assert None not in script.results, self.ended.stdout + self.ended.stderr
        return script.results

    def by_hand(self, *options, env=None):
        """Run `codex exec` as a person would under `agentvm exec`."""
        # The pipe stays open until all that Codex has started is over, so that the box does not end first.
        through = ["bash", "-o", "pipefail", "-c", '"$@" 3>&1 | cat', "bash", *([WITH_ENV] if self.view else [])]
        unattended = ["--skip-git-repo-check", "--dangerously-bypass-hook-trust"]
        ended = self.box.run(*through, "codex", "exec", *unattended, *options, "go", env=env)
        assert ended.returncode == 0, ended.stderr

    def logged(self, key, count):
        """Wait for so many lines of the audit log that have a value for `key`, and return them."""
        log = self.box.path(audit.GUEST_LOG)

        def entries():
            lines = log.read_text().split("\n")[:-1] if log.exists() else []
            return [entry for entry in map(json.loads, lines) if entry.get(key)]

        assert eventually(lambda: len(entries()) >= count, timeout=20, interval=0.05), entries()
        return entries()
