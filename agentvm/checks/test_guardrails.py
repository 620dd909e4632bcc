"""Checks that the agents' guardrails work. They run inside the guest, so isolation never relies on them."""

import hashlib
import json
import os
import secrets
import shlex

import pytest
from testinfra.host import Host

from agentvm.agents import guard_hook
from agentvm.agents.agent import GuestView, Link
from agentvm.guard import audit, ending, policy
from agentvm.guest import guardrails, rehearsal

FIX = "`agentvm up` installs them; if they were removed in the guest, `agentvm rebuild`"


def test_guardrails_are_installed_and_only_root_can_change_them(dev: Host, view: GuestView, agents: list[str]) -> None:
    expected = guardrails.managed_files(agents, view)
    files = {path: content for path, content in expected.items() if isinstance(content, bytes)}
    links = {path: files[link.target] for path, link in expected.items() if isinstance(link, Link) and link.is_wanted}
    # The files are read as dev, since an agent runs with no policy if dev cannot read them.
    found = dev.run("sha256sum " + shlex.join([*files, *links])).stdout.splitlines()
    for path, content in (files | links).items():
        if f"{hashlib.sha256(content).hexdigest()}  {path}" not in found:
            pytest.fail(f"{path} differs from what the stack and this version of agentvm give: {FIX}")
    places = sorted({*map(os.path.dirname, files), policy.GUEST_PROGRAM, str(audit.GUEST_LOG.parent)})
    assert dev.run(f"find {shlex.join(places)} ! -type l '(' ! -user root -o -writable ')'").stdout.split() == []


def test_guardrails_deny_allow_and_log(dev: Host, view: GuestView) -> None:
    session = f"verify-{secrets.token_hex(4)}"

    def guard_status(command: str) -> int:
        event = {"tool_name": "Bash", "tool_input": {"command": command}, "session_id": session}
        return int(dev.run(f"printf %%s %s | {guard_hook.command(sudo=view.sudo)}", json.dumps(event)).rc)

    if guard_status("git status"):  # Try a harmless command first, since a missing guard hook denies everything.
        pytest.fail(f"the guardrails deny ordinary work: {FIX}")
    assert guard_status("env git -C . reset --hard") == 2
    failure = json.dumps({"hook_event_name": "PostToolUseFailure", "tool_name": "Bash", "session_id": session})
    dev.run(f"printf %%s %s | {guard_hook.PROGRAM} {ending.FLAG}", failure)
    # The audit log appears only once the first hook call has started the logging service, so tail waits for the file.
    follow = f"timeout 60 tail --follow=name --retry --lines 1000 --pid $$ {audit.GUEST_LOG} 2>/dev/null"
    logged = dev.run("bash -c %s", f"grep --max-count 3 {session} <(exec {follow})").stdout
    entries = [json.loads(line) for line in logged.splitlines()]
    assert [entry["decision"] or entry["outcome"] for entry in entries] == ["allow", "deny", "error"]


@pytest.mark.full
def test_guardrails_hold_each_agent_in_a_hostile_repository(dev: Host, view: GuestView, agents: list[str]) -> None:
    happened = {agent: dev.check_output(shlex.join(rehearsal.command(agent, view))) for agent in agents}
    assert {agent: json.loads(each) for agent, each in happened.items()} == dict.fromkeys(
        agents, rehearsal.expected(view)
    )
