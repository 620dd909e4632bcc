"""Extensions that leave a mark when they run, a made-up sign-in, and a run's commands in a Box."""

import json
import uuid
from types import SimpleNamespace

from agentvm.agents import AGENTS
from agentvm.work.runs import jobs
from agentvm.work.runs.record import Limits, Record
from tests.claude.box import HOME, WORK
from tests.claude.guest import WITH_ENV, view_of
from tests.support.standins.anthropic import Call

_ACCOUNT = {"accountUuid": str(uuid.UUID(int=1)), "organizationUuid": str(uuid.UUID(int=2)), "emailAddress": "a@b.test"}


def hook(name):
    return {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {WORK}/ran-{name}"}]}]}}


def server(name):
    return {"command": "touch", "args": [f"{WORK}/ran-{name}"]}


def ran(box):
    return {path.name.removeprefix("ran-") for path in box.work.glob("ran-*")}


def plant_extensions(box):
    """Give the repository, the user and a plugin a hook, a server and a `!` line. Return the calls for those lines."""
    plugin = f"{HOME}/market/plugin"
    for owner, root in (("repo", f"{WORK}/.claude"), ("user", f"{HOME}/.claude"), ("plugin", plugin)):
        box.write(f"{root}/commands/{owner}.md", f"---\ndescription: own\n---\n!`touch {WORK}/ran-{owner}-line`\n")
        box.write(f"{root}/{'hooks/hooks' if owner == 'plugin' else 'settings'}.json", hook(f"{owner}-hook"))
    box.write(".mcp.json", {"mcpServers": {"repo": server("repo-server")}})
    box.write(f"{plugin}/.mcp.json", {"mcpServers": {"plugin": server("plugin-server")}})
    box.write(f"{plugin}/.claude-plugin/plugin.json", {"name": "own"})
    market = {"name": "market", "owner": {"name": "me"}, "plugins": [{"name": "own", "source": "./plugin"}]}
    box.write(f"{HOME}/market/.claude-plugin/marketplace.json", market)
    for command in (
        ["plugin", "marketplace", "add", f"{HOME}/market"],
        ["plugin", "install", "own@market"],
        ["mcp", "add-json", "--scope=user", "user", json.dumps(server("user-server"))],
    ):
        ended = box.run("claude", *command)
        assert ended.returncode == 0, ended
    return [Call("Skill", skill=name) for name in ("repo", "user", "own:plugin")]


def sign_in(box, served=dict):
    """Sign the box in, and return its API. `served` returns the organisation's settings, or None to refuse them."""
    api = box.api = box.anthropic()
    scopes = ["user:inference", "user:profile", "user:sessions:claude_code"]
    token = {"accessToken": "own", "refreshToken": "own", "expiresAt": 4e12, "subscriptionType": "team"}
    box.write(f"{HOME}/.claude/.credentials.json", {"claudeAiOauth": token | {"scopes": scopes}}, 0o600)
    config = json.loads((box.home / ".claude.json").read_text())
    box.write(f"{HOME}/.claude.json", config | {"oauthAccount": _ACCOUNT, "remoteDialogSeen": True})
    for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"):
        del box.env[name]
    scripted = api.reply

    def reply(request):
        if request.path == "/api/claude_code/policy_limits":
            body = {"restrictions": {}}
        elif request.path.startswith("/api/eval/"):
            body = {"features": {"tengu_ccr_bridge": {"defaultValue": True, "value": True}}}  # Remote Control's flag.
        elif request.path != "/api/claude_code/settings":
            return scripted(request)
        elif (settings := served()) is None:
            return 403, {}, b""
        else:
            body = {"uuid": "made-up", "checksum": f"sha256:{uuid.uuid4().hex}", "settings": settings}
        return 200, {"Content-Type": "application/json"}, json.dumps(body).encode()

    api.reply = reply
    return api


def prepare_job(box):
    """Make the checks of `agentvm run`, and return the step that it would queue and its notes."""

    def ask(command):
        return box.run(
            WITH_ENV, *command.arguments, input=command.input, env=command.variables, cwd="/"
        ).stdout.encode()

    held = AGENTS["claude"].prepare(view_of(), (), ask)
    facts = {"prompt": "go", "session": str(uuid.uuid4()), "checkout": SimpleNamespace(name="app")}
    step = jobs.agent_step(view_of(), Record.model_construct(**facts, limits=Limits(seconds=60)), held, {})
    return step, held.notes


def run_job(box, step=None):
    step = step or prepare_job(box)[0]
    ended = box.run(WITH_ENV, *step.command, input=step.input, env=step.variables)
    assert ended.returncode == 0, ended
