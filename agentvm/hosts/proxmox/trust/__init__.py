"""Which server counts as the stack's node, and may be sent its token."""
