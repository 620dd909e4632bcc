"""Lends a container agentvm's own Python, read-only, so that the guard and the checks run whatever the image has."""

import importlib.util
import re
import sys
import sysconfig
from pathlib import Path

from agentvm import process
from agentvm.errors import FailedError
from agentvm.guardrails.jail.view import JailMount, View

ROOT = Path("/run/agentvm-python")
PYTHON = ["/bin/sh", str(ROOT / "python.sh")]
HOOK = ["/bin/sh", str(ROOT / "hook.sh")]

_PACKAGES = ("agentvm", "tree_sitter", "tree_sitter_bash")
# These are the modules in C that the guard and the checks import, and which may need libraries that Python does not.
_EXTENSIONS = ("_ssl", "_hashlib", "binascii", "zlib")


def mount(view: View) -> None:
    """Mount the interpreter with its libraries and their loader, since the image's may be of another version."""
    program = Path(sys.executable).resolve()
    standard = Path(sysconfig.get_path("stdlib"))
    packages = {name: _origin(name).parent for name in _PACKAGES}
    extensions = [path for path in map(_origin, _EXTENSIONS) if path.suffix == ".so"]
    extensions += [path for package in packages.values() for path in package.glob("*.so")]
    sources = {ROOT / "bin/python3": program, ROOT / sys.platlibdir / standard.name: standard}
    sources |= {ROOT / "packages" / name: path for name, path in packages.items()}
    sources |= {ROOT / "libraries" / name: path for name, path in _libraries([program, *extensions]).items()}
    sources |= {ROOT / name: Path(__file__).with_name(name) for name in ("python.sh", "hook.sh")}
    view.mounts[ROOT] = JailMount("sealed")
    view.mounts |= {path: JailMount("read", source.resolve()) for path, source in sources.items()}


def _origin(module: str) -> Path:
    found = importlib.util.find_spec(module)
    return Path(found.origin if found and found.origin else "")


def _libraries(binaries: list[Path]) -> dict[str, Path]:
    """Return the libraries that the binaries need, by the names that they ask for, and the loader as `loader`."""
    listing = process.run(["ldd", *binaries], check=False, timeout=30).stdout.decode(errors="surrogateescape")
    libraries = {}
    for name, path in re.findall(r"^\t(?:(.+) => )?(/.*) \(0x[0-9a-f]+\)$", listing, re.MULTILINE):
        libraries["loader" if Path(path).name.startswith("ld-") else Path(name or path).name] = Path(path)
    if "loader" not in libraries:
        raise FailedError(f"ldd names no loader for {binaries[0]}", "install agentvm with your distribution's Python")
    return libraries
