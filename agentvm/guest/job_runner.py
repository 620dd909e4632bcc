"""The files of a guest's job runner, which is in cloud-init/guest/jobs/.

The runner is root, and starts each job as a user of its own, so a job cannot change its limits or transcript. Root
opens no file of a job's. The workstation replaces a guest's runner if it differs, so a fix needs no `up`.
"""

from agentvm.agents import AGENTS
from agentvm.agents.agent import json_file
from agentvm.guest import payload


def files() -> dict[str, bytes]:
    """Return the runner's program, with what it has to know about the agents. agentvm_agents.py reads that."""
    places = [agent.places for agent in AGENTS.values()]
    facts = {
        # What is on the PATH may be only a launcher, and older images have the program itself there.
        "programs": [
            path
            for name, agent in AGENTS.items()
            for path in (f"usr/local/bin/{name}", f"usr/local/lib/agentvm-agents/{name}/{agent.package.program}")
        ],
        "outcome_kinds": [kind for agent in AGENTS.values() for kind in agent.outcome_kinds],
        "private": [path for each in places for path in (*each.sign_in, *each.conversation)],
        "masked": [path for each in places for path in (*each.conversation, *each.logs)],
        "unmasked": [path for each in places for path in (*each.sign_in, *each.settings)],
    }
    return payload.shipped("guest/jobs") | {"agentvm_agents.json": json_file(facts)}
