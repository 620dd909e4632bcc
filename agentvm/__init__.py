"""Disposable, firewalled virtual machines for a coding agent."""

import atexit
import gc

# The CLI, the Pulumi program and the steps' provider spend most of their short lives on imports, which leave no
# garbage. So collect it rarely, and not at all at exit.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
