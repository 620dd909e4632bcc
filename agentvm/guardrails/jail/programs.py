"""Finds the programs that a jail needs to read: the system's, Claude Code, and the Python that runs the guard."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import agentvm
from agentvm import data
from agentvm.errors import FailedError
from agentvm.exposure import follow_links

# The presets, and the gateway's templates and scripts. In a checkout of agentvm they are beside its package.
GATEWAY_DATA = (data.FIREWALL, data.CLOUD_INIT / "gateway")

_SYSTEM_DIRECTORIES = "usr bin sbin lib lib32 lib64 libx32 opt nix/store home/linuxbrew/.linuxbrew"

# Only these parts of /etc are mounted, because files such as `environment` and `npmrc` may contain tokens.
_ETC_PATTERNS = (
    "alternatives bash.bashrc ca-certificates ca-certificates.conf crypto-policies debian_version fonts gai.conf group "
    "host.conf hostname inputrc java* ld.so.* locale.* localtime mime.types nsswitch.conf os-release passwd perl "
    "pki/ca-trust pki/tls/cert.pem pki/tls/certs pki/tls/openssl.cnf protocols python3* services shells "
    "ssl/cert.pem ssl/certs ssl/openssl.cnf terminfo timezone"
)


@contextmanager
def path_without_project() -> Iterator[str]:
    """Keep the current directory's programs off PATH until the block ends, and yield the user's whole PATH.

    A jail can write to the project's active virtualenv. A `git` or `rm` that it left there would run outside.
    """
    whole, project = os.environ.get("PATH", os.defpath), Path.cwd()

    def is_outside(entry: str) -> bool:
        links, real = follow_links(Path(entry))
        return Path(entry).is_absolute() and not any(step.is_relative_to(project) for step in (*links, real))

    # An empty PATH would mean the current directory.
    os.environ["PATH"] = os.pathsep.join(filter(is_outside, whole.split(os.pathsep))) or os.defpath
    try:
        yield whole
    finally:
        os.environ["PATH"] = whole


def system_paths() -> list[Path]:
    etc = [path for pattern in _ETC_PATTERNS.split() for path in Path("/etc").glob(pattern)]
    return [*(Path("/", name) for name in _SYSTEM_DIRECTORIES.split()), *etc]


def agent_paths() -> list[Path]:
    """Return the paths of Claude Code, if it is installed, and of what its guardrails run."""
    return [*python_paths(), *(_claude_paths() if shutil.which("claude") else []), *_guardrail_programs()]


def _guardrail_programs() -> list[Path]:
    """Return the programs that Claude Code's hook and sandbox run after `agentvm harden`."""
    return [Path(path).absolute() for path in map(shutil.which, ("agentvm", "bwrap", "socat")) if path]


def find_claude() -> Path:
    if not (program := shutil.which("claude")):
        raise FailedError("there is no `claude` on your PATH", "install Claude Code outside this project")
    return Path(program).absolute()


def _claude_paths() -> list[Path]:
    """Return the `claude` program and its npm packages, and also its interpreter if it is a script."""
    program = find_claude()
    real = program.resolve()
    packages = [parent for parent in real.parents if parent.name == "node_modules"][-1:]
    with real.open("rb") as file:
        first_line = file.readline(256)
    if not first_line.startswith(b"#!"):
        return [*packages, program]
    interpreters = filter(None, map(shutil.which, first_line[2:].decode(errors="replace").split()))
    return [*packages, real.with_name("node_modules"), *(Path(path).absolute() for path in interpreters), program]


def python_paths() -> list[Path]:
    """Return the paths of Python and agentvm, but not their parent directories, which may contain secrets."""
    prefixes = dict.fromkeys([Path(sys.base_prefix), Path(sys.prefix)])
    parts = [prefix / name for prefix in prefixes for name in ("bin", "lib", "lib64", "pyvenv.cfg")]
    packages = [Path(entry) for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    return [path for path in (*parts, *packages, Path(sys.executable), Path(agentvm.__file__).parent) if path.exists()]
