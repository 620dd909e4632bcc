"""Paths to the Pulumi program and its data: inside this package when installed, and beside it in a git checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_IN_WHEEL = (_PACKAGE / "cloud-init").is_dir()
_ROOT = _PACKAGE if _IN_WHEEL else _PACKAGE.parent

CLOUD_INIT = _ROOT / "cloud-init"
FIREWALL = _ROOT / "firewall"
PROGRAM = _ROOT / "program" if _IN_WHEEL else _ROOT
