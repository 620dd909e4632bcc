"""The short-lived setup token, which turns the datacenter firewall on, and adds or removes the stack's bridge.

It is read from the environment alone, so it is in neither the stack's file nor Pulumi's state.
"""

import os

from agentvm.errors import InputError
from agentvm.hosts.proxmox.access import roles
from agentvm.hosts.proxmox.api import TOKEN_PATTERN, Api, ApiError
from agentvm.hosts.proxmox.trust import destinations

VARIABLE = "AGENTVM_SETUP_TOKEN"
USER = "agentvm-setup@pve"
TOKEN_NAME = "setup"
EXPORT_HINT = f"# Then, on this computer, within the hour: export {VARIABLE}=<the value that the last line printed>"


def commands(existing_roles: set[str] | None = None) -> list[str]:
    """Return the commands by which root on the node creates the token. They first delete any earlier one."""
    return [
        f"pveum user delete {USER}",
        f"pveum user add {USER} --expire $(date -d '1 hour' +%s)",
        *roles.define_commands([roles.SETUP], existing_roles or ()),
        *(roles.grant_command(path, roles.SETUP, USER) for path in ("/", "/nodes")),
        f"pveum user token add {USER} {TOKEN_NAME} --privsep 0",
    ]


def find(api: Api, path: str) -> Api | None:
    """Return a client that has Sys.Modify on the path: `api` if it does, else one for the setup token, else None."""
    if "Sys.Modify" in roles.privileges_on(api, path):
        return api
    if not (given := os.environ.get(VARIABLE, "").strip()):
        return None
    token = given if "!" in given else f"{USER}!{TOKEN_NAME}={given}"
    if not TOKEN_PATTERN.fullmatch(token):
        raise InputError(f"{VARIABLE} is not a token", "set it to the `value` that `pveum user token add` printed")
    destination = destinations.Destination.from_pin(api.endpoint, api.ca_file)
    # One setup token serves every node of a cluster, and those have the same CA.
    if not any(map(destination.has_the_ca_of, destinations.allowed_for(token) or [destination])):
        return None
    setup_api = Api(api.endpoint, token, api.ca_file)
    setup_api.on_first_success = lambda: destinations.allow_token(token, destination)
    try:
        return setup_api if "Sys.Modify" in roles.privileges_on(setup_api, path) else None
    except ApiError as error:
        if error.status != 401:
            raise
        return None


def require(api: Api, path: str, purpose: str) -> Api:
    """Return a client that has Sys.Modify on the path, or raise with the commands that make a setup token."""
    if found := find(api, path):
        return found
    lines = ["run as root on the node:", *commands(roles.existing_names(api)), EXPORT_HINT]
    raise InputError(f"{purpose} takes Sys.Modify on {path}, and {why_unavailable()}", "\n".join(lines))


def why_unavailable() -> str:
    if os.environ.get(VARIABLE, "").strip():
        return f"the setup token in {VARIABLE} has expired, is mistyped, is another node's, or lacks Sys.Modify"
    return f"there is no setup token in {VARIABLE}"
