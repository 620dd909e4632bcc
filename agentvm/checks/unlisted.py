"""Root in the guest asks for a name that nobody has ever listed, while the gateway's way out is watched."""

import json
import secrets
from contextlib import closing
from dataclasses import dataclass

import pytest

from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import Entry
from agentvm.guest.probe import probe_command, run_probe
from agentvm.guest.ssh.connection import ADMIN
from agentvm.spec import Machine, slots
from agentvm.waiting import eventually


@dataclass(frozen=True)
class Attempt:
    left_the_gateway: bool
    verdicts: dict[str, str]  # From the gateway's log, by kind.
    nameless_verdict: str
    http_reply: str


def ask_for_unlisted_name(deployment: Deployment, machine: Machine) -> Attempt:
    gateway, guest = deployment.ask_gateway(), deployment.connect(machine, ADMIN)
    gateway.ssh.open()
    word, control = secrets.token_hex(8), secrets.token_hex(8)
    name = f"{word}.example"

    order = {"nic": machine.entrance.mac, "words": [word, control]}
    with closing(gateway.ssh.lines(probe_command("watch", [order]))) as watcher:
        if not next(watcher, ""):
            pytest.skip("the observer in the gateway did not start")
        curl = ["sudo", "curl", "--silent", "--insecure", "--max-time", "30"]
        reply = guest.run([*curl, f"https://{slots.SERVICE}/", f"https://{name}/", f"http://{name}/"]).stdout
        # The control: a word that does leave is seen. The gateway's own firewall then stops it.
        router = str(machine.entrance.router)
        run_probe(gateway.ssh, "call", [{"address": router, "transport": "udp", "port": 9, "text": control}])
        (seen,) = json.loads(next(watcher, "[[]]"))
    if word not in seen and control not in seen:
        pytest.skip("the observer in the gateway saw nothing, not even its control")

    entries: list[Entry] = []

    def logged() -> bool:
        entries[:] = gateway.log(machine.name, denied=False, count=2000)
        return sum(entry.name == name for entry in entries) == 2

    if not eventually(logged, timeout=15, interval=1) and word not in seen:
        pytest.skip("the attempts never reached the gateway's proxy")
    nameless = [entry.verdict for entry in entries if entry.kind == "https" and entry.name == "-"]
    verdicts = {entry.kind: entry.verdict for entry in entries if entry.name == name}
    return Attempt(word in seen, verdicts, nameless[-1] if nameless else "", reply.decode(errors="replace"))
