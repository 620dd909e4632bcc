"""All that goes into a baked image."""

import hashlib

from agentvm.spec import values as v
from agentvm.spec.stack import Download, Section


class Recipe(Section):
    stock: Download | None = None  # None where the host builds its base image itself.
    disk: v.Disk
    packages: tuple[str, ...]
    setup: str
    claude_version: str
    claude: Download
    scripts: str  # A digest of the files that the bake runs and installs.
    # Later fields default to None, which is left out of the digest.
    node: Download | None = None
    patched: str | None = None  # When `update` last asked for the distribution's patches, which no pin stands for.

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude_none=True).encode()).hexdigest()[:16]
