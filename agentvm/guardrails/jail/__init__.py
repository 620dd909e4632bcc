"""The whole of Claude Code under bubblewrap. `plan` decides what it sees, `launch` runs it, and `check` proves it."""
