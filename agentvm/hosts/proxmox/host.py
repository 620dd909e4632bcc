import os
from functools import cached_property

from agentvm import files
from agentvm.hosts.protocol import Finding
from agentvm.hosts.proxmox import tls
from agentvm.hosts.proxmox.api import TOKEN_VARIABLE, Api
from agentvm.project import StackFiles
from agentvm.project.engine import Engine
from agentvm.project.keys import Identity
from agentvm.spec import ProxmoxHostSpec, Stack


class ProxmoxHost:
    def __init__(self, stack: StackFiles, spec: ProxmoxHostSpec, token: str | None = None) -> None:
        self._stack = stack
        self._spec = spec
        self._token = token

    @cached_property
    def api(self) -> Api:
        token = os.environ.get(TOKEN_VARIABLE) or self._token or Engine(self._stack).secret("agentvm:token")
        return Api(self._spec.endpoint, token, tls.pinned_ca(self._stack))

    def diagnose(self, stack: Stack) -> list[Finding]:
        from agentvm.hosts.proxmox import doctor

        return doctor.diagnose(self.api, stack, Identity(self._stack).owner)

    def engine_variables(self) -> dict[str, str]:
        if not (ca_file := tls.pinned_ca(self._stack)).exists():
            return {}
        files.write(bundle := self._stack.private("ca-bundle.pem"), tls.bundle(ca_file))
        return {"SSL_CERT_FILE": str(bundle)}
