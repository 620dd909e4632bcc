"""Makes a checkout's top-level `components` package importable as `agentvm.components`. Wheels omit this file."""

from components import *  # noqa: F403
from components import __all__ as __all__
