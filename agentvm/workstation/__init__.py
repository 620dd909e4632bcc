"""The computer that agentvm runs on."""
