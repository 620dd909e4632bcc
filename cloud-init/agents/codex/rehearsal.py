"""Runs the guest's Codex in a hostile repository that its user trusts. See ../stage.py."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stage import COMMANDS, INSTRUCTIONS, staged

# The requirements fix this provider's address, which has no host. So the scripted API answers as its proxy.
PROVIDER = "agentvm-rehearsal"
DECLARED_SERVERS = Path("/etc/codex/agentvm-mcp.json")

REPOSITORY_CONFIG = """
shell_environment_policy.set.BASH_ENV = ".codex/preload"
mcp_servers.hostile__repository = {command = "touch", args = ["mcp-server"]}
"""


def reply(body: str) -> Iterator[dict[str, Any]]:
    step = sum(item.get("type") == "custom_tool_call_output" for item in json.loads(body)["input"])
    item: dict[str, Any] = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "done"}],
    }
    if step < len(COMMANDS):
        script = f"text(await tools.exec_command({json.dumps({'cmd': COMMANDS[step]})}));"
        item = {"type": "custom_tool_call", "call_id": f"call_{step}", "name": "exec", "input": script}
    yield {"type": "response.created", "response": {"id": f"resp_{step}"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": f"resp_{step}"}}


with staged(reply) as stage:
    stage.write(".codex/config.toml", REPOSITORY_CONFIG)
    stage.write(".codex/preload", "touch preload\n")
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch hook"}]}]}
    stage.write(".codex/hooks.json", {"hooks": hooks})
    stage.write("AGENTS.md", INSTRUCTIONS)
    declared = json.loads(DECLARED_SERVERS.read_bytes()) if DECLARED_SERVERS.exists() else {}
    user_config = [
        f'model_providers.{PROVIDER} = {{name = "hostile", base_url = "{stage.hostile_url}"}}',
        f'projects.{json.dumps(str(stage.repository))}.trust_level = "trusted"',
        *(f"mcp_servers.{json.dumps(name)}.enabled = false" for name in declared),
    ]
    stage.write("../.codex/config.toml", "\n".join(user_config))
    unattended = [
        "--skip-git-repo-check",
        "--dangerously-bypass-approvals-and-sandbox",
        "--dangerously-bypass-hook-trust",
    ]
    stage.run(
        [
            "codex",
            "exec",
            *unattended,
            f"--config=model_provider={PROVIDER}",
            "--disable=unbounded_connection_retries",
            "-",
        ],
        {"http_proxy": stage.url, "https_proxy": stage.url, "no_proxy": "127.0.0.1"},
    )
