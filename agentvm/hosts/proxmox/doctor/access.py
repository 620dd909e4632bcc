"""Checks that the node answers, is a supported version, and gives the token enough privileges."""

from collections.abc import Iterator

from agentvm.errors import InputError
from agentvm.finding import Finding
from agentvm.hosts.proxmox.access import roles, setup_token
from agentvm.hosts.proxmox.access.privileges import may_rescue, remedy
from agentvm.hosts.proxmox.doctor.context import Context
from agentvm.hosts.proxmox.trust import ca, keychain

MAJOR_VERSION = 9


def check_connection(context: Context) -> Iterator[Finding]:
    api = context.api
    try:
        api.get("/version")
    except InputError:
        # Retry, trusting the server's own certificate. Only a wrong name or date then fails, with a clearer error.
        ca.verify(api.endpoint, ca.server_certificate(api.endpoint))
        raise
    anchor = api.ca_file.name if api.ca_file and api.ca_file.exists() else "the system's roots"
    yield Finding("connection", "ok", f"{api.endpoint} as {api.token_id}, verified by {anchor}")


def check_plugin_trust(context: Context) -> list[Finding]:
    return keychain.diagnose(context.api.endpoint, context.api.ca_file)


def check_version(context: Context) -> Iterator[Finding]:
    number = str(context.api.get(f"/nodes/{context.host.node}/version")["version"])
    detail, major = f"Proxmox VE {number}", int(number.partition(".")[0])
    if major < MAJOR_VERSION:
        yield Finding("version", "problem", f"{detail} is too old", f"upgrade the node to {MAJOR_VERSION}")
    elif major > MAJOR_VERSION:
        fix = "look for a newer agentvm, and check the guests with `agentvm verify`"
        yield Finding("version", "warning", f"{detail}, and agentvm was written for {MAJOR_VERSION}", fix)
    else:
        yield Finding("version", "ok", detail)


def check_node(context: Context) -> Iterator[Finding]:
    name = context.host.node
    states = {entry["node"]: entry.get("status") for entry in context.api.get("/nodes")}
    if name not in states:
        yield Finding("node", "problem", f"there is no node {name}", f"set host.node to {' or '.join(sorted(states))}")
    elif states[name] == "offline":
        yield Finding("node", "problem", f"{name} is offline", "start it, or change host.node")
    else:
        yield Finding("node", "ok", f"{name} is online")


def check_privileges(context: Context) -> Iterator[Finding]:
    if context.gaps:
        fix = remedy(context.api, context.gaps, context.host.files)
        detail = f"the token lacks {'; '.join(map(str, context.gaps))}"
        if any(gap.role == roles.SETUP for gap in context.gaps):
            detail += f". Sys.Modify is needed only once, and {setup_token.why_unavailable()}"
        yield Finding("privileges", "problem", detail, fix)
        return
    detail = "the token has all that the stack needs"
    if barred := [name for name, guest in context.stack.guests.items() if not may_rescue(context.api, guest.id)]:
        detail += f"; `exec --rescue` on {', '.join(barred)} needs one more right, and says how to grant it"
    yield Finding("privileges", "ok", detail)


def check_quorum(context: Context) -> Iterator[Finding]:
    if any(member.get("quorate") == 0 for member in context.cluster.members):
        yield Finding("quorum", "problem", "the cluster has no quorum, so it is read-only", "start its other nodes")
