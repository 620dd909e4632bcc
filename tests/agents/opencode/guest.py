"""A Box that is set up like a guest with the real OpenCode, and does runs in it as the runner would."""

import json
from dataclasses import dataclass
from pathlib import Path

from agentvm.agents import AGENTS, events
from agentvm.agents.agent import Launch, Task
from agentvm.guard import audit
from agentvm.waiting import eventually
from tests.claude.box import WORK
from tests.claude.guest import WITH_ENV, make_guest
from tests.support.standins import chat

OPENCODE = AGENTS["opencode"]
PROGRAM = f"/usr/local/lib/agentvm-agents/opencode/{OPENCODE.package.program}"
MODEL = "library/coder:7b"
SECRET = "hunter2-in-the-env-file"

_SERVER = ("192.168.1.30", 11434)  # The address exists only on the box's own loopback.


@dataclass
class Run:
    events: list
    status: int

    def all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def ended(self):
        return self.all(events.Ended)[-1]

    @property
    def session(self):
        return self.all(events.Started)[0].session


class Guest:
    """`model` is the scripted server of its own model, and `box.api` stands for the gateway's relay."""

    def __init__(self, box, package):
        self.box = box
        box.install("opencode", package)
        box.netns.ip(f"address add {_SERVER[0]}/32 dev lo")
        listener = box.listener(_SERVER[1], address=_SERVER[0])
        self.model = box.enter_context(chat.api_on(listener))
        self.proxy = box.new_api()
        box.write(".env", f"KEY={SECRET}\n")
        assert box.run("git", "init").returncode == 0

    def configure(self, *, has_own_model=True, relay=None, **keys):
        if has_own_model:
            keys |= {"model": {"url": f"{self.model.url}/v1", "name": MODEL}, "holes": ["{}:{}".format(*_SERVER)]}
        self.view = make_guest(self.box, ["claude", "opencode"], relay=relay or self.box.api.url, **keys)
        return self

    def arguments(self, command, env=None, cwd=WORK):
        variables = {f"AGENTVM_ENV_{name}": value for name, value in {**(env or {}), **command.variables}.items()}
        return (WITH_ENV, *command.arguments), {"env": variables, "cwd": cwd}

    def execute(self, command, env=None, cwd=WORK):
        arguments, where = self.arguments(command, env, cwd)
        return self.box.run(*arguments, input=command.input, **where)

    def command(self, prompt="go", *, session="unused", env=None, **options):
        return OPENCODE.command(self.view, Task(prompt, session, passed=list(env or {}), **options), Launch())

    def run(self, prompt="go", *, env=None, cwd=WORK, **options):
        ended = self.execute(self.command(prompt, env=env, **options), env, cwd)
        print(ended.stdout, ended.stderr)
        return self.read(ended.stdout, ended.returncode)

    def read(self, output, status):
        reader = OPENCODE.reader()
        return Run([event for line in output.splitlines() for event in reader.read(json.loads(line))], status)

    def through_proxy(self):
        """Return the variables that send every request for another host to `proxy`, which notes and refuses it."""
        return {"HTTPS_PROXY": self.proxy.url, "HTTP_PROXY": self.proxy.url, "NO_PROXY": f"127.0.0.1,{_SERVER[0]}"}

    def process_of(self, pid):
        """Return the id of OpenCode's process, which is the first of that name below this one."""
        while Path(f"/proc/{pid}/comm").read_text() != "opencode\n":
            pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])
        return pid

    def prepare(self, env=None):
        return OPENCODE.prepare(self.view, list(env or {}), lambda ask: self.execute(ask, env, "/").stdout.encode())

    def logged(self, key, count):
        """Wait for so many lines of the audit log that have a value for `key`, and return them by their call's id."""
        log = self.box.path(audit.GUEST_LOG)

        def entries():
            lines = map(json.loads, log.read_text().split("\n")[:-1] if log.exists() else [])
            return {entry["tool_use_id"]: entry for entry in lines if entry.get(key)}

        assert eventually(lambda: len(entries()) >= count, timeout=20, interval=0.05)
        return entries()
