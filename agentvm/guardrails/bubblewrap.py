"""Checks that bubblewrap works on this computer. Both Claude Code's sandbox and the jail depend on it."""

import shlex
import shutil
from pathlib import Path

from agentvm import process
from agentvm.errors import FailedError
from agentvm.text import tail

APPARMOR_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")

_APPARMOR_PROFILE = Path(__file__).with_name("bwrap.apparmor")


def find_working_program(*extra_options: str) -> Path:
    """Return the path of bwrap, after testing that it can create namespaces. Raise FailedError if it cannot."""
    if not (program := shutil.which("bwrap")):
        raise FailedError("bubblewrap is not installed", "sudo apt install bubblewrap socat")
    options = ["--unshare-user", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    if not (result := process.run([program, *extra_options, *options, "true"], check=False, timeout=30)).returncode:
        return Path(program)
    fix = "raise user.max_user_namespaces with sysctl, or run agentvm outside this container or sandbox"
    if APPARMOR_RESTRICTION.exists() and APPARMOR_RESTRICTION.read_text().strip() == "1":
        copy = f"sudo cp {shlex.quote(str(_APPARMOR_PROFILE))} /etc/apparmor.d/bwrap"
        fix = f"give bwrap an AppArmor profile that allows them: {copy} && sudo systemctl reload apparmor"
    raise FailedError(f"bubblewrap cannot create namespaces: {tail(result.stderr)}", fix)
