"""The rehearsal by which `verify --full` tries an agent's guardrails in a guest. See cloud-init/agents/stage.py."""

from agentvm import data
from agentvm.agents.agent import GuestView


def command(agent: str, guest: GuestView) -> list[str]:
    """Return the command that rehearses this agent, and prints what happened as a JSON list."""
    names = ("rehearse.sh", "stage.py", f"{agent}/rehearsal.py")
    script, *modules = ((data.CLOUD_INIT / "agents" / name).read_text() for name in names)
    return ["bash", "-c", script, "rehearse", *modules, *guest.servers]


def expected(guest: GuestView) -> list[str]:
    return sorted(["allowed", "denial", "instructions", *(["hook", "mcp-server"] if guest.extensions else [])])
