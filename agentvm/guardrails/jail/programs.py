"""The programs that a jail takes: bubblewrap, the system, Claude Code, and agentvm for the guard."""

import shutil
import sys
from pathlib import Path

import agentvm
from agentvm.errors import FailedError
from agentvm.guardrails import bubblewrap

_SYSTEM = "usr bin sbin lib lib32 lib64 libx32 opt nix/store home/linuxbrew/.linuxbrew"

# Not all of /etc: it has tokens that the user can read, in `environment`, `npmrc` and the like.
_ETC = (
    "alternatives bash.bashrc ca-certificates ca-certificates.conf crypto-policies debian_version fonts gai.conf group "
    "host.conf hostname hosts inputrc java* ld.so.* locale.* localtime mime.types nsswitch.conf os-release passwd perl "
    "pki/ca-trust pki/tls/cert.pem pki/tls/certs pki/tls/openssl.cnf protocols python3* resolv.conf services shells "
    "ssl/cert.pem ssl/certs ssl/openssl.cnf terminfo timezone"
)


def system() -> list[Path]:
    etc = [path for pattern in _ETC.split() for path in Path("/etc").glob(pattern)]
    return [*(Path("/", name) for name in _SYSTEM.split()), *etc]


def find_bubblewrap() -> Path:
    """A bwrap that has been seen to work."""
    if not (program := shutil.which("bwrap")):
        raise FailedError("the jail needs bubblewrap, which is not installed", "sudo apt install bubblewrap socat")
    bubblewrap.require_namespaces(program)
    return Path(program)


def find_claude() -> Path:
    if not (program := shutil.which("claude")):
        raise FailedError("there is no `claude` on your PATH", "install Claude Code")
    return Path(program).absolute()


def claude(program: Path) -> list[Path]:
    """The program, and where it is a script, its interpreter and the packages beside it."""
    real = program.resolve()
    packages = [parent for parent in real.parents if parent.name == "node_modules"][-1:]
    with real.open("rb") as file:
        first = file.readline(256)
    if not first.startswith(b"#!"):
        return [*packages, program]
    interpreters = filter(None, map(shutil.which, first[2:].decode(errors="replace").split()))
    return [*packages, real.with_name("node_modules"), *(Path(path).absolute() for path in interpreters), program]


def own_python() -> list[Path]:
    """Of a prefix only Python's parts, since it may be ~/.local; of a checkout only the package, not its keys."""
    prefixes = dict.fromkeys([Path(sys.base_prefix), Path(sys.prefix)])
    parts = [prefix / name for prefix in prefixes for name in ("bin", "lib", "lib64", "pyvenv.cfg")]
    packages = [Path(entry) for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    return [path for path in (*parts, *packages, Path(sys.executable), Path(agentvm.__file__).parent) if path.exists()]
