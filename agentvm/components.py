"""In a checkout the components stand at the top. A wheel has them here instead, so a program reads the same in both."""

from components import *  # noqa: F403
from components import __all__ as __all__
