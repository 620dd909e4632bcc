"""A stack's connection to its node. The token is looked up, and the node contacted, only on first use."""

import os
from functools import cached_property

from agentvm.engine.cli import TOKEN_VARIABLE, Engine
from agentvm.errors import InputError
from agentvm.hosts.proxmox.api import TOKEN_FIX, Api
from agentvm.hosts.proxmox.bridges import Bridges
from agentvm.hosts.proxmox.datacenter import Datacenter
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.route import Route
from agentvm.hosts.proxmox.trust import destinations
from agentvm.project import StackFiles
from agentvm.project.keys import Identity
from agentvm.project.layout import load_stack
from agentvm.spec import ProxmoxHostSpec


class Connection:
    def __init__(self, stack: StackFiles, spec: ProxmoxHostSpec, token: str | None = None) -> None:
        self.stack = stack
        self.spec = spec
        self._token = token

    @cached_property
    def api(self) -> Api:
        return destinations.client(self.stack, self.spec.endpoint, self.find_token())

    @cached_property
    def node(self) -> Node:
        return Node(self.api, self.spec, Identity(self.stack).owner)

    @property
    def datacenter(self) -> Datacenter:
        return Datacenter(self.api, self.spec)

    @property
    def bridges(self) -> Bridges:
        return Bridges(self.node)

    @cached_property
    def route(self) -> Route:
        # Read the jump host from the stack file: in a refresh, the inputs that Pulumi stored may name an old one.
        return Route(load_stack(self.stack.file).network)

    def find_token(self) -> str:
        if token := os.environ.get(TOKEN_VARIABLE) or self._token or self.stack.kept_token():
            return token
        if self.stack.joined:
            raise InputError("this computer has no API token for Proxmox", "run `agentvm join`")
        if not (token := Engine(self.stack).stored_token()):
            raise InputError("there is no API token for Proxmox", TOKEN_FIX)
        return token

    def require_trusted_endpoint(self) -> None:
        """Raise unless Pulumi's Proxmox plugin may send the API token to the stack's endpoint."""
        token = os.environ.get(TOKEN_VARIABLE) or self.stack.kept_token()
        destinations.require(self.stack, self.spec.endpoint, token)
