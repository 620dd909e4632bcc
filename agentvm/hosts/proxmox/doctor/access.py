"""Whether the node can be talked to at all."""

from collections.abc import Iterator

from agentvm.errors import InputError
from agentvm.finding import Finding
from agentvm.hosts.proxmox import ca, keychain, roles, setup_token
from agentvm.hosts.proxmox.doctor.case import Case
from agentvm.hosts.proxmox.privileges import may_rescue, remedy

MAJOR_VERSION = 9


def connection(case: Case) -> Iterator[Finding]:
    api = case.cluster.api
    try:
        api.get("/version")
    except InputError:
        # Trusting the certificate itself leaves only its names and dates to fail on, and `verify` says more of those.
        ca.verify(api.endpoint, ca.presented(api.endpoint))
        raise
    anchor = api.ca_file.name if api.ca_file and api.ca_file.exists() else "the system's roots"
    yield Finding("connection", "ok", f"{api.endpoint} as {api.token_id}, verified by {anchor}")


def plugin_trust(case: Case) -> list[Finding]:
    return keychain.diagnose(case.cluster.api.endpoint, case.cluster.api.ca_file)


def version(case: Case) -> Iterator[Finding]:
    number = str(case.cluster.api.get(f"/nodes/{case.host.node}/version")["version"])
    detail, major = f"Proxmox VE {number}", int(number.partition(".")[0])
    if major < MAJOR_VERSION:
        yield Finding("version", "problem", f"{detail} is too old", f"upgrade the node to {MAJOR_VERSION}")
    elif major > MAJOR_VERSION:
        fix = "look for a newer agentvm, and heed `agentvm verify`"
        yield Finding("version", "warning", f"{detail}, and agentvm was written for {MAJOR_VERSION}", fix)
    else:
        yield Finding("version", "ok", detail)


def node(case: Case) -> Iterator[Finding]:
    name = case.host.node
    states = {entry["node"]: entry.get("status") for entry in case.cluster.api.get("/nodes")}
    if name not in states:
        yield Finding("node", "problem", f"there is no node {name}", f"set host.node to {' or '.join(sorted(states))}")
    elif states[name] == "offline":
        yield Finding("node", "problem", f"{name} is offline", "start it, or change host.node")
    else:
        yield Finding("node", "ok", f"{name} is online")


def privileges(case: Case) -> Iterator[Finding]:
    if case.gaps:
        fix = remedy(case.cluster.api, case.gaps, case.host.files)
        detail = f"the token lacks {'; '.join(map(str, case.gaps))}"
        if any(gap.role == roles.SETUP for gap in case.gaps):
            detail += f". Sys.Modify is needed only once, and {setup_token.absence()}"
        yield Finding("privileges", "problem", detail, fix)
        return
    detail = "the token has all that the stack needs"
    if barred := [name for name, guest in case.stack.guests.items() if not may_rescue(case.cluster.api, guest.id)]:
        detail += f"; `exec --rescue` on {', '.join(barred)} needs one more right, and says how to grant it"
    yield Finding("privileges", "ok", detail)


def quorum(case: Case) -> Iterator[Finding]:
    if any(member.get("quorate") == 0 for member in case.cluster.members):
        yield Finding("quorum", "problem", "the cluster has no quorum, so it is read-only", "start its other nodes")
