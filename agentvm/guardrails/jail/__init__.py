"""The jail, which runs Claude Code under bubblewrap. `plan` chooses its mounts, `launch` runs it, `check` tests it.

The container is a jail whose programs come from an image, so it uses most of this package too.
"""
