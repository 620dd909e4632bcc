"""Whether bubblewrap works here. Both Claude Code's sandbox and the jail are made with it."""

import shlex
from pathlib import Path

from agentvm import process
from agentvm.errors import FailedError
from agentvm.text import tail

RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")

_PROFILE = Path(__file__).with_name("bwrap.apparmor")


def require_namespaces(program: str, *more: str) -> None:
    """`more` are bubblewrap's options for any beyond a user's and a process's."""
    options = ["--unshare-user", "--unshare-pid", *more, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    if not (tried := process.run([program, *options, "true"], check=False, timeout=30)).returncode:
        return
    fix = "raise user.max_user_namespaces with sysctl, or leave the container or sandbox that this runs in"
    if RESTRICTION.exists() and RESTRICTION.read_text().strip() == "1":
        copy = f"sudo cp {shlex.quote(str(_PROFILE))} /etc/apparmor.d/bwrap"
        fix = f"AppArmor restricts them: {copy} && sudo systemctl reload apparmor"
    raise FailedError(f"bubblewrap cannot make its namespaces: {tail(tried.stderr)}", fix)
