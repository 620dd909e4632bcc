"""Builds a guest's guardrails: the guard (a hook that vets tool calls) and each agent's settings, which call it."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from agentvm import data, guard
from agentvm.agents import AGENTS
from agentvm.agents.agent import GuestView, Link
from agentvm.guest import payload
from agentvm.guest.ssh.connection import Ssh
from agentvm.project import pins

_PARSER_PINS = "parser.json"


def managed_files(agents: Iterable[str], guest: GuestView) -> dict[str, bytes | Link]:
    return {path: content for name in agents for path, content in AGENTS[name].managed_files(guest).items()}


def guardrail_files(agents: Iterable[str], guest: GuestView) -> dict[str, bytes]:
    """Return the guard hook's files, except its shell parser, so that a Pulumi preview need not download the parser."""
    files = {**_program_files(), "links": b""}
    for path, content in sorted(managed_files(agents, guest).items()):
        if isinstance(content, Link):
            files["links"] += f"{path} {content.target} {'yes' if content.is_wanted else 'no'}\n".encode()
        else:
            files[f"root{path}"] = content
    return {f"guardrails/{name}": content for name, content in files.items()}


def with_parser(content: payload.Payload, ssh: Ssh) -> payload.Payload:
    """Add the guard's shell parser to the payload. This computer downloads its wheels, as the guest may be offline."""
    if f"guardrails/{_PARSER_PINS}" not in content:
        return content
    python = ssh.run(["readlink", "-f", "/usr/bin/python3"]).stdout
    return {**content, **parser_files(python.decode(errors="replace").strip().rpartition(".")[2])}


def parser_files(minor_version: str) -> dict[str, bytes]:
    """Return the shell parser's wheels for a Python version. If there are none, the guest gets no guard hook."""
    wheels = pins.read(data.CLOUD_INIT / "guest" / "guardrails" / _PARSER_PINS)
    names = {"binding": f"tree-sitter-cp3{minor_version}", "grammar": "tree-sitter-bash-abi3"}
    if names["binding"] not in wheels:
        return {}
    return {f"guardrails/{part}.whl": pins.cached(wheels[name]).read_bytes() for part, name in names.items()}


@cache  # Every guest of a stack gets the same program.
def _program_files() -> payload.Payload:
    sources = {f"agentvm/guard/{path.name}": path.read_bytes() for path in Path(guard.__file__).parent.glob("*.py")}
    sources |= {"agentvm/__init__.py": b"", "__main__.py": sources["agentvm/guard/__main__.py"]}
    files = {f"program/{name}": text for name, text in sources.items()}
    return files | {"digest": payload.digest(files | payload.shipped("guest/guardrails")).encode()}
