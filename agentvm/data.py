"""Where the shipped data is: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "cloud-init").is_dir() else _PACKAGE.parent

CLOUD_INIT = _ROOT / "cloud-init"
FIREWALL = _ROOT / "firewall"
