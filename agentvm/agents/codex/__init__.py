"""OpenAI's Codex."""

import secrets
import tomllib
from collections.abc import Collection, Mapping

import tomli_w

from agentvm.agents import first_request
from agentvm.agents.agent import UNATTENDED, Ask, Command, Extensions, GuestView, Launch, Link, Package, Places, Task
from agentvm.agents.codex import servers, settings
from agentvm.agents.codex.events import CodexReader
from agentvm.agents.providers import OPENAI, Provider
from agentvm.errors import FailedError, InputError

_HEADLESS = ("exec", "--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox")
# start.py removes these too, but the loader would have acted on them by then.
_NO_LIBRARIES = dict.fromkeys(("LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH"), "")
_TO_GET_A_KEY = f"give the guest `api_key: [{OPENAI.name}]`, or pass `--env {OPENAI.variable}`"


class Codex:
    name, title = "codex", "Codex"
    package = Package(
        "@openai/codex", "0.177.4", "vendor/x86_64-unknown-linux-musl/bin/codex", version_suffix="-linux-x64"
    )
    providers: tuple[Provider, ...] = (OPENAI,)
    takes_own_model = False
    credentials: tuple[str, ...] = settings.KEY_VARIABLES
    places = Places(
        conversation=(".codex/sessions",),
        sign_in=(".codex/auth.json", ".codex/.credentials.json"),
        logs=(".codex/*.sqlite*", ".codex/*.jsonl", ".codex/log", ".codex/shell_snapshots"),
    )
    extensions = Extensions((".codex",), r"\.codex/hooks\.json", lambda *_: ["the hooks"])
    outcome_kinds: tuple[str, ...] = ("thread.started", "turn.completed", "turn.failed")

    def managed_files(self, guest: GuestView) -> Mapping[str, bytes | Link]:
        return settings.managed_files(guest)

    def variables(self, guest: GuestView) -> Mapping[str, str]:
        return {}  # Its files say it all.

    def require_possible(self, guest: GuestView, task: Task) -> None:
        if task.max_turns is not None:
            raise InputError("Codex cannot hold a limit on turns, as it does not count them", "pass `--max-turns none`")
        if task.max_cost is not None:
            raise InputError("Codex cannot hold a limit on cost, as it reports none", "pass `--max-cost none`")
        _provider_option(guest, task.passed)

    def prepare(self, guest: GuestView, passed: Collection[str], ask: Ask) -> Launch:
        options = [_provider_option(guest, passed), "--ephemeral", "--disable=unbounded_connection_retries"]
        _require_guard_hook(guest, ask)
        home = f"/tmp/agentvm-codex-{secrets.token_hex(8)}"  # As with a job, nothing in dev's own has a say.
        variables = {"CODEX_HOME": home, settings.PROOF_VARIABLE: f"{home}/proof"}
        ask(Command(["mkdir", "-m", "700", home]))
        try:
            output = ask(
                Command(
                    ["codex", *_HEADLESS, *options, "-"], "Answer with one word, and use no tool: ready?", variables
                )
            )
            proof = ask(Command(["cat", f"{home}/proof"]))
        finally:
            ask(Command(["rm", "-rf", home]))
        to_sign_in = f"check the key: the one from `--env`, or else the stack's `{OPENAI.secret}`"
        first_request.require_answer(
            self,
            guest.name,
            output,
            to_sign_in=to_sign_in,
            to_reach=f"with `--env`, the guest's list needs `{OPENAI.name}`",
        )
        if not proof:
            raise _unguarded(guest)
        obstacles = {name: servers.obstacle(server) for name, server in sorted(guest.servers.items())}
        notes = [f"Codex runs without the MCP server {name}: {why}." for name, why in obstacles.items() if why]
        return Launch(variables=_NO_LIBRARIES, notes=notes)

    def command(self, guest: GuestView, task: Task, launch: Launch) -> Command:
        options = [_provider_option(guest, task.passed), _setting("developer_instructions", UNATTENDED)]
        options += [f"--model={task.model}"] if task.model else []
        # Nobody is there to say that the repository's settings and hooks are trusted.
        options += ["--trust", "--dangerously-bypass-hook-trust"] if guest.extensions else []
        # Without --cd, it would go back to the directory that the conversation began in.
        session = ["--cd=.", "resume", "--", task.session] if task.resumes else []
        return Command([*settings.START, *_HEADLESS, *launch.options, *options, *session, "-"], task.prompt)

    def reader(self) -> CodexReader:
        return CodexReader()


def _setting(key: str, value: str) -> str:
    return f"--config={tomli_w.dumps({key: value}).strip()}"


def _provider_option(guest: GuestView, passed: Collection[str]) -> str:
    if not (provider := settings.provider(guest, passed)):
        raise InputError(f"Codex has no API key in {guest.name}, and a run cannot use a ChatGPT sign-in", _TO_GET_A_KEY)
    return _setting("model_provider", provider)


def _require_guard_hook(guest: GuestView, ask: Ask) -> None:
    try:
        hooks = tomllib.loads(ask(Command(["cat", settings.REQUIREMENTS_FILE])).decode())["hooks"]["PreToolUse"]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _unguarded(guest) from None
    if hooks != settings.guard_hooks(sudo=guest.sudo)["PreToolUse"]:
        raise _unguarded(guest)


def _unguarded(guest: GuestView) -> FailedError:
    fix = f"run `agentvm up`; if that does not help, run `agentvm rebuild {guest.name}`"
    return FailedError(f"Codex would not call the guard in {guest.name}", fix)
