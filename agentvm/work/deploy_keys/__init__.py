"""Deploy keys: one for each repository, made in the guest. The workstation knows only their public halves."""

from agentvm.work.deploy_keys.upkeep import forget, lost, revocations

__all__ = ["forget", "lost", "revocations"]
