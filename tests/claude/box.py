"""An isolated environment for running the real Claude Code, with its own user, file system and loopback network."""

import json
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pexpect
import trustme

from agentvm.agents import AGENTS
from agentvm.daemon import Daemon
from agentvm.hosts.local.netns import Netns, unshare
from agentvm.waiting import eventually
from tests.support.paths import ROOT
from tests.support.standins.anthropic import api_on

HOME = "/home/dev"
WORK = "/home/dev/work"
KEY = "made-up-for-the-tests"
BYPASS = "--dangerously-skip-permissions"

_SYSTEM = ("/usr", "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs", "/etc/terminfo")
_FILES = {
    "/etc/passwd": f"root:x:0:0::/root:/bin/bash\ndev:x:1000:1000::{HOME}:/bin/bash\n",
    "/etc/group": "root:x:0:\ndev:x:1000:\n",
    "/etc/hosts": "127.0.0.1 localhost\n",
    "/etc/resolv.conf": "",
    "/etc/gitconfig": "[user]\nname = dev\nemail = dev@box.example\n[init]\ndefaultBranch = main\n",
    f"{HOME}/.claude.json": json.dumps(
        {"hasCompletedOnboarding": True, "projects": {WORK: {"hasTrustDialogAccepted": True}}}
    ),
}


class Box(ExitStack):
    """A sandbox that runs commands as dev (uid 1000), with `claude` and `agentvm` on the PATH and a scripted API.

    Its root is a scratch directory that persists between commands. /etc and /usr are read-only from inside.
    """

    # Set this to run another sandbox inside the box. Otherwise bubblewrap, when run by root, covers parts of /proc,
    # which stops an inner sandbox from mounting its own. When it is set, commands cannot be sent SIGTERM from outside.
    nests = False

    def __init__(self, directory, claude):
        super().__init__()
        self.root = directory / "root"
        self.home, self.work = self.path(HOME), self.path(WORK)
        for name in (WORK, "/tmp", "/var/tmp", "/run", "/etc/claude-code", "/usr/local/bin"):
            self.path(name).mkdir(parents=True, exist_ok=True)
        for name, content in _FILES.items():
            self.write(name, content)
        self._mounts = self._prepare_mounts(claude)
        self.netns = self._network(directory)
        self.api = self.new_api()
        self.env = {
            "HOME": HOME,
            "USER": "dev",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "PATH": f"/usr/local/bin:/usr/bin:/bin:{Path(sys.executable).parent}",
            "ANTHROPIC_BASE_URL": self.api.url,
            "ANTHROPIC_AUTH_TOKEN": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def path(self, name):
        """Return the outside path of a file in the box. A relative name is relative to the work directory."""
        return self.root / Path(WORK, name).relative_to("/")

    def write(self, name, content, mode=0o644):
        """Write text, bytes, or a dictionary as JSON to a file in the box, and return the file's outside path."""
        path, content = self.path(name), json.dumps(content) if isinstance(content, dict) else content
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)
        return path

    def install(self, agent, package):
        """Add an agent from the directory of its package, where a guest has it."""
        inside = f"/usr/local/lib/agentvm-agents/{agent}"
        self.path(inside).mkdir(parents=True)
        self.path(f"/usr/local/bin/{agent}").symlink_to(f"{inside}/{AGENTS[agent].package.program}")
        self.bind(package, inside)

    def bind(self, outside, inside):
        """Show a file or a directory, read-only, in the place of one that the box has."""
        self._mounts += ["--ro-bind", outside, inside]

    def manage(self, settings):
        """Write Claude Code's managed settings file."""
        self.write("/etc/claude-code/managed-settings.json", settings)

    def harden(self, *options):
        """Run `agentvm harden` as the box's root, who may write to its /etc."""
        ended = self.run("agentvm", "harden", "--yes", *options, root=True, cwd=HOME)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended

    def listener(self, port=0, address="127.0.0.1"):
        """Return a TCP socket that is bound to the box's loopback address."""
        listener = self.enter_context(self.netns.open_socket(socket.AF_INET, socket.SOCK_STREAM))
        listener.bind((address, port))
        return listener

    def new_api(self, port=0):
        return self.enter_context(api_on(self.listener(port)))

    def anthropic(self, name="api.anthropic.com"):
        """Start and return a scripted API that the box reaches over HTTPS by this name, on its own loopback."""
        ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert(name).configure_cert(context)
        self.write("/etc/hosts", f"127.0.0.1 localhost {name}\n")
        self.write("/etc/ca.pem", ca.cert_pem.bytes())
        self.env |= {"NODE_EXTRA_CA_CERTS": "/etc/ca.pem", "CURL_CA_BUNDLE": "/etc/ca.pem"}
        self.netns.sysctl("net.ipv4.ip_unprivileged_port_start=0")
        return self.enter_context(api_on(context.wrap_socket(self.listener(443), server_side=True)))

    def command(self, *command, env=None, cwd=WORK, root=False):
        """Return the arguments that run the command in the box. A None value in `env` unsets that variable."""
        variables = [(name, value) for name, value in (self.env | (env or {})).items() if value is not None]
        uid, bind = ("0", "--bind") if root else ("1000", "--ro-bind")
        options = ["--unshare-user", "--die-with-parent", "--uid", uid, "--gid", uid, "--clearenv"]
        options += ["--bind", self.root, "/", bind, self.path("/etc"), "/etc", "--dev", "/dev"]
        options += ["--bind", "/proc", "/proc"] if self.nests else ["--unshare-pid", "--proc", "/proc"]
        options += [word for name in _SYSTEM for word in ("--ro-bind-try", name, name)]
        options += [bind, self.path("/usr/local"), "/usr/local", *self._mounts, "--chdir", cwd]
        options += [word for variable in variables for word in ("--setenv", *variable)]
        own_proc = ["--pid", "--fork", "--kill-child", "--mount-proc"] * self.nests
        return [*self.netns.enter, *unshare(*own_proc), "bwrap", *map(str, [*options, "--", *command])]

    def run(self, *command, input="", timeout=120, **where):
        arguments = self.command(*command, **where)
        return subprocess.run(arguments, input=input, capture_output=True, text=True, timeout=timeout)

    def spawn(self, *command, timeout=60, **where):
        """Start the command on a terminal, and return its pexpect child."""
        program, *arguments = self.command(*command, **where)
        child = pexpect.spawn(program, arguments, timeout=timeout, encoding="utf-8", dimensions=(40, 120))
        self.callback(child.close, force=True)
        return child

    def claude(self, *steps, flags=(BYPASS,), through=("claude",), **where):
        """Run `claude -p` against an API that makes the given tool calls, and return the result of each call."""
        script = self.api.script(*steps)
        ended = self.run(*through, "-p", *flags, input="go", **where)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        assert all(script.results), script.calls
        return script.results

    def _prepare_mounts(self, claude):
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.root / name).symlink_to(f"usr/{name}")
        python = Path(sys.base_prefix)
        own = [] if python == Path("/usr") else [python / "lib", *python.glob("bin/python*")]
        binds = {path: path for path in (ROOT, Path(sys.prefix), *own)} | {Path("/usr/local/bin/claude"): claude}
        binds |= {Path(name): Path(name) for name in _SYSTEM if Path(name).exists()}
        # Create the mount points in advance, because bubblewrap cannot create them inside a read-only directory.
        for inside, outside in binds.items():
            if outside.is_dir():
                self.path(inside).mkdir(parents=True, exist_ok=True)
            else:
                self.write(inside, "")
        extra = [(outside, inside) for inside, outside in binds.items() if str(inside) not in _SYSTEM]
        return [word for pair in extra for word in ("--ro-bind", *pair)]

    def _network(self, directory):
        holder = Daemon(directory, "namespace")
        holder.start([*unshare("--net"), "sleep", "infinity"])
        self.callback(holder.stop)
        comm = Path(f"/proc/{holder.pid}/comm")
        assert eventually(lambda: comm.read_text() == "sleep\n", timeout=30, interval=0.01), holder.log_tail()
        netns = Netns(holder.pid)
        netns.ip("link set lo up")
        return netns
