"""Runs cloud-init/probe.py, which sends test traffic, as root in a machine."""

import json
from typing import Any

from agentvm import data
from agentvm.errors import UnreachableError
from agentvm.guest.ssh.connection import Ssh
from agentvm.text import tail

Attempt = dict[str, Any]


def probe_command(verb: str, attempts: list[Attempt]) -> list[str]:
    return ["sudo", "python3", "-I", "-S", "-c", (data.CLOUD_INIT / "probe.py").read_text(), verb, json.dumps(attempts)]


def run_probe(ssh: Ssh, verb: str, attempts: list[Attempt]) -> list[Any]:
    result = ssh.run(probe_command(verb, attempts))
    if result.returncode:
        raise UnreachableError(f"the probe did not run in {ssh.alias}: {tail(result.stderr)}", "run `agentvm status`")
    return list(json.loads(result.stdout))
