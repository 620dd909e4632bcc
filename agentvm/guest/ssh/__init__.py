"""SSH to a machine."""
