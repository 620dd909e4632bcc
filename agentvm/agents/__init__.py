"""The coding agents that a guest can have. Each has a package here, which implements `agent.Agent`."""

from collections.abc import Iterable

from agentvm.agents.agent import Agent
from agentvm.agents.claude import ClaudeCode
from agentvm.agents.codex import Codex
from agentvm.agents.opencode import OpenCode
from agentvm.agents.providers import Provider

DEFAULT: Agent = ClaudeCode()
AGENTS: dict[str, Agent] = {agent.name: agent for agent in (DEFAULT, Codex(), OpenCode())}


def needed_providers(names: Iterable[str]) -> list[Provider]:
    """Return the fewest providers that give each of these agents a model."""
    needed: list[Provider] = []
    for agent in sorted((AGENTS[name] for name in names), key=lambda agent: len(agent.providers)):
        if set(needed).isdisjoint(agent.providers):
            needed.append(agent.providers[0])
    return sorted(needed, key=lambda provider: provider.name)
