"""Makes `agentvm.components` importable in a checkout, where the package is at the top level. Wheels omit this."""

from components import *  # noqa: F403
from components import __all__ as __all__
