"""OpenCode, which can use the models of several providers, or one of the owner's own."""

from agentvm.agents.agent import Package, Places
from agentvm.agents.providers import ANTHROPIC, OPENAI


class OpenCode:
    name, title = "opencode", "OpenCode"
    outcome_kinds: tuple[str, ...] = ("text", "step_finish", "error")
    # The baseline build also runs on the processors without AVX2 that some mini PCs have.
    package = Package("opencode-linux-x64-baseline", "1.19.5", "bin/opencode")
    providers, takes_own_model = (ANTHROPIC, OPENAI), True
    credentials = (ANTHROPIC.variable, OPENAI.variable)
    places = Places(conversation=(), sign_in=(".local/share/opencode/auth.json",))
