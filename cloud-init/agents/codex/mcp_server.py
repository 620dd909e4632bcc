"""Starts the declared MCP server of this name, with each ${NAME} and ${NAME:-default} filled in. Codex does not."""

import json
import os
import re
import sys
from pathlib import Path


def expand(text: str) -> str:
    def value(found: re.Match[str]) -> str:
        if (result := os.environ.get(found[1], found[2])) is None:
            sys.exit(f"this server needs the variable {found[1]}: give it to the guest under `env` or `secrets`")
        return result

    return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", value, text)


def main(name: str) -> None:
    server = json.loads(Path(__file__).with_name("agentvm-mcp.json").read_bytes())[name]
    command = [expand(word) for word in server["command"]]
    os.execvpe(command[0], command, os.environ | {key: expand(text) for key, text in server["env"].items()})


if __name__ == "__main__":
    main(sys.argv[1])
