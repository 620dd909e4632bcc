"""The inputs from which the template disk image is built, and the digest that identifies them."""

import hashlib

from pydantic import field_validator

from agentvm.spec import values as v
from agentvm.spec.section import Section
from agentvm.spec.stack import Download


class CloudConfig(Section):
    """The owner's cloud-config."""

    file: str  # Its path in the project, for messages. It is left out of the digest, so a rename bakes nothing.
    text: str
    scripts: str  # A digest of the files that run it, which only a stack with a cloud-config depends on.


class AgentRelease(Download):
    version: str
    program: str  # Its path in the package.


class Recipe(Section):
    stock: Download | None = None  # The stock cloud image. None if the host builds its base image itself.
    disk: v.Disk
    packages: tuple[str, ...]
    setup: str
    # Format version 1 stored its one agent in these two, which are part of its images' digests.
    claude_version: str | None = None
    claude: Download | None = None
    scripts: str  # A digest of the files that are run or installed while the template is built.
    # A new field must default to None, which is left out of the digest, so that existing digests do not change.
    node: Download | None = None
    patched: str | None = None  # When `agentvm update` last asked for OS updates. A new time changes the digest.
    cloud_config: CloudConfig | None = None
    tools: dict[str, Download] | None = None  # uv and the toolchains, by their names in pins.json.
    agents: dict[str, AgentRelease] | None = None

    @field_validator("tools", "agents")
    @classmethod
    def _sort(cls, downloads: dict[str, Download] | None) -> dict[str, Download] | None:
        """The digest depends on their order, which Pulumi does not keep."""
        return downloads and dict(sorted(downloads.items()))

    @property
    def agent_versions(self) -> dict[str, str]:
        stored = {"claude": self.claude_version} if self.claude_version else {}
        return stored | {name: release.version for name, release in (self.agents or {}).items()}

    @property
    def digest(self) -> str:
        inputs = self.model_dump_json(exclude_none=True, exclude={"cloud_config": {"file"}})
        return hashlib.sha256(inputs.encode()).hexdigest()[:16]
