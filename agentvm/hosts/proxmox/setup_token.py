"""The second token, which expires. It turns the datacenter firewall on, and adds or removes the stack's bridge.

It is read from the environment alone, so it is in neither the stack's file nor Pulumi's state.
"""

import os
import re

from agentvm.errors import InputError
from agentvm.hosts.proxmox import destinations, roles
from agentvm.hosts.proxmox.api import Api, ApiError

VARIABLE = "AGENTVM_SETUP_TOKEN"
USER = "agentvm-setup@pve"
TOKEN_NAME = "setup"
HANDOVER = f"# Then, on this computer, within the hour: export {VARIABLE}=<the value that the last line printed>"


def commands(existing_roles: set[str] | None = None) -> list[str]:
    """Return the lines for root on the node. They can be run again: the first removes what an earlier run made."""
    return [
        f"pveum user delete {USER}",
        f"pveum user add {USER} --expire $(date -d '1 hour' +%s)",
        *roles.definitions([roles.SETUP], existing_roles or ()),
        *(roles.granting(path, roles.SETUP, USER) for path in ("/", "/nodes")),
        f"pveum user token add {USER} {TOKEN_NAME} --privsep 0",
    ]


def find(api: Api, path: str) -> Api | None:
    """Return a client that has Sys.Modify on the path: the lasting token's if that has it, else the setup token's."""
    if "Sys.Modify" in roles.held(api, path):
        return api
    if not (given := os.environ.get(VARIABLE, "").strip()):
        return None
    token = given if "!" in given else f"{USER}!{TOKEN_NAME}={given}"
    if not re.fullmatch(r"[^\s!=]+@[\w.-]+![\w.-]+=[!-~]+", token, re.ASCII):
        raise InputError(f"{VARIABLE} is not a token", "set it to the `value` that `pveum user token add` printed")
    if not destinations.may_go(token, destination := destinations.Destination.of(api.endpoint, api.ca_file)):
        return None
    second = Api(api.endpoint, token, api.ca_file)
    second.on_first_answer = lambda: destinations.allow_token(token, destination)
    try:
        return second if "Sys.Modify" in roles.held(second, path) else None
    except ApiError as error:
        if error.status != 401:
            raise
        return None


def require(api: Api, path: str, purpose: str) -> Api:
    if found := find(api, path):
        return found
    lines = ["run as root on the node:", *commands(roles.defined(api)), HANDOVER]
    raise InputError(f"{purpose} takes Sys.Modify on {path}, and {absence()}", "\n".join(lines))


def absence() -> str:
    if os.environ.get(VARIABLE, "").strip():
        return f"the setup token in {VARIABLE} has expired, is mistyped, is another node's, or lacks that"
    return f"there is no setup token in {VARIABLE}"
