"""The jail, which runs Claude Code under bubblewrap. `plan` chooses its mounts, `launch` runs it, `check` tests it."""
