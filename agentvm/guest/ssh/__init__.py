"""SSH connections from the workstation to the stack's machines."""
