"""Anthropic's Claude Code."""

from collections.abc import Collection, Mapping

from agentvm.agents import first_request
from agentvm.agents.agent import UNATTENDED, Ask, Command, Extensions, GuestView, Launch, Link, Package, Places, Task
from agentvm.agents.claude import extensions, launch, served_settings, settings
from agentvm.agents.claude.events import ClaudeReader
from agentvm.agents.providers import ANTHROPIC, PLACEHOLDER_KEY, Provider

_HEADLESS = ("claude", "--print", "--output-format", "stream-json", "--verbose", "--dangerously-skip-permissions")
# It then retries for as long as the run may last, waits out a subscription's limit, and lets subagents finish.
_PATIENT = {"CLAUDE_CODE_RETRY_WATCHDOG": "1", "CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS": "0"}


class ClaudeCode:
    name, title = "claude", "Claude Code"
    package = Package("@anthropic-ai/claude-code-linux-x64", "2.1.358", "claude")
    providers: tuple[Provider, ...] = (ANTHROPIC,)
    takes_own_model = False
    credentials: tuple[str, ...] = (ANTHROPIC.variable, "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
    places = Places(
        conversation=(".claude/projects",),
        sign_in=(".claude/.credentials.json", ".claude.json"),
        logs=(".claude", ".cache/claude-cli-nodejs", "/tmp/claude-*"),
        settings=(".claude/*.json",),
    )
    extensions = Extensions(extensions.PLACES, extensions.FILES, extensions.describe)
    outcome_kinds: tuple[str, ...] = ("init", "result")

    def managed_files(self, guest: GuestView) -> Mapping[str, bytes | Link]:
        return settings.managed_files(guest)

    def variables(self, guest: GuestView) -> Mapping[str, str]:
        relayed = {"ANTHROPIC_BASE_URL": guest.relay, "ANTHROPIC_AUTH_TOKEN": PLACEHOLDER_KEY}
        return relayed | {"CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1"} if ANTHROPIC.name in guest.keys else {}

    def require_possible(self, guest: GuestView, task: Task) -> None:
        """It holds every limit, and only the guest knows whether it is signed in."""

    def prepare(self, guest: GuestView, passed: Collection[str], ask: Ask) -> Launch:
        output = ask(launch.SIGN_IN_CHECK)
        first_request.require_answer(
            self,
            guest.name,
            output,
            to_sign_in="pass `--env CLAUDE_CODE_OAUTH_TOKEN` from `claude setup-token`, sign in under `agentvm ssh`, "
            "or give the guest `api_key: true`",
            to_reach="the guest's list needs `anthropic`",
        )
        return launch.with_guardrails(ask, guest.name, served_settings.read_answer(output))

    def command(self, guest: GuestView, task: Task, launch: Launch) -> Command:
        options = {
            "--resume" if task.resumes else "--session-id": task.session,
            "--append-system-prompt": UNATTENDED,
            "--model": task.model,
            "--max-turns": task.max_turns,
            "--max-budget-usd": task.max_cost,
        }
        given = [f"{name}={value}" for name, value in options.items() if value]
        return Command([*_HEADLESS, *launch.options, *given], task.prompt, _PATIENT)

    def reader(self) -> ClaudeReader:
        return ClaudeReader()
