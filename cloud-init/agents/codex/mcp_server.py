"""Fills in the ${NAME} and ${NAME:-default} of a declared MCP server, which Codex does not do.

Given a server's name, it starts the server's program or, if the server has a URL, prints its headers.
"""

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
    if server["url"]:
        print(json.dumps({header: expand(text) for header, text in server["headers"].items()}))
        return
    command = [expand(word) for word in server["command"]]
    os.execvpe(command[0], command, os.environ | {key: expand(text) for key, text in server["env"].items()})


if __name__ == "__main__":
    main(sys.argv[1])
