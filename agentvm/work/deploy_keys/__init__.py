"""Deploy keys, one for each repository. They are generated in the guest, and only public keys leave it unencrypted."""

from agentvm.work.deploy_keys.keyring import forget, lost, revocations

__all__ = ["forget", "lost", "revocations"]
