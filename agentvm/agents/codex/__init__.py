"""OpenAI's Codex."""

from agentvm.agents.agent import Package, Places
from agentvm.agents.providers import OPENAI


class Codex:
    name, title = "codex", "Codex"
    outcome_kinds: tuple[str, ...] = ("thread.started", "turn.completed", "turn.failed")
    package = Package(
        "@openai/codex", "0.177.4", "vendor/x86_64-unknown-linux-musl/bin/codex", version_suffix="-linux-x64"
    )
    providers, takes_own_model = (OPENAI,), False
    credentials = (OPENAI.variable, "CODEX_API_KEY")
    places = Places(conversation=(".codex/sessions",), sign_in=(".codex/auth.json",))
