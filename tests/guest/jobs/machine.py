"""A guest without a VM, in which the real job runner makes its real sandboxes."""

import itertools
import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from agentvm import data
from agentvm.guest import job_runner
from agentvm.work.code import remote
from agentvm.work.runs.queue import COMMAND, RUNNER, Job, JobStep

ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
AS_DEV = ["setpriv", "--reuid=dev", "--regid=dev", "--init-groups", "--reset-env", "env", "--chdir=/home/dev"]
COMMIT = "git add -A; git -c user.name=A -c user.email=a@b.test commit -q --allow-empty -m work"
# The runner, with one second of patience for a job's programs in place of twenty minutes.
IMPATIENT = f"""
import runpy, sys
sys.path.append("/usr/local/libexec")
import agentvm_account, agentvm_job
agentvm_account._TIMEOUT, agentvm_job.GRACE = 1, 0.2
runpy.run_path("{RUNNER}", run_name="__main__")
"""

_HERE = Path(__file__).parent
_NAMESPACES = ["--mount", "--net", "--ipc", "--uts"]


def step(name, script, **options):
    return JobStep(name, ["bash", "-c", script], **options)


class Machine:
    def __init__(self, scratch):
        command = ["unshare", *_NAMESPACES, "--pid", "--kill-child", sys.executable, _HERE / "boot.py", scratch]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT)
        assert self._holder.stdout.readline() == b"ready\n"
        self._init = int(Path(f"/proc/{self._holder.pid}/task/{self._holder.pid}/children").read_text())
        self._numbers, self._started = itertools.count(), []

    def furnish(self):
        self.root((_HERE / "furnish.sh").read_text())
        for name, content in job_runner.files().items():
            self.write(RUNNER if name == "runner.py" else f"/usr/local/libexec/{name}", content)
        for source, target in {
            "with-env.sh": "/usr/local/libexec/agentvm-with-env",
            "../agents/claude/with-env.sh": "/etc/agentvm/with-env.d/claude.sh",
            "variables/profile.sh": "/etc/profile.d/variables.sh",
            "home/settle.py": "/etc/agentvm/home/settle.py",
        }.items():
            self.write(target, (data.CLOUD_INIT / "guest" / source).read_bytes())
        self.write("/etc/agentvm/home/copies.json", "{}")
        self.root("chmod +x /usr/local/libexec/agentvm-with-env")

    def switch_off(self):
        self._holder.communicate()
        for child in self._started:
            child.wait()

    def path(self, name):
        return Path(f"/proc/{self._init}/root{name}")

    def write(self, name, content):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def run(self, *command, content=""):
        options = {"capture_output": True, "text": True, "env": ENVIRONMENT, "timeout": 60}
        return subprocess.run(self._inside(command), input=content, **options)

    def start(self, *command):
        self._started.append(subprocess.Popen(self._inside(command), stdin=subprocess.DEVNULL, env=ENVIRONMENT))
        return self._started[-1]

    def output(self, *command, content=""):
        ended = self.run(*command, content=content)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout.strip()

    def root(self, script):
        return self.output("bash", "-ec", script)

    def dev(self, script):
        return self.output(*AS_DEV, "bash", "-ec", script)

    def runner(self, *words, content=""):
        return self.output(*COMMAND, *words, content=content)

    def visit(self, home, script, keys=None):
        return self.runner("visit", home, "30", json.dumps(keys), "bash", "-ec", script)

    def new_home(self):
        """Make a home with a repository in it, and return its name."""
        self.runner("homes", "create", name := f"app{next(self._numbers)}")
        self.visit(name, f"git init -q work/{name}; cd work/{name}; {COMMIT}")
        return name

    def submit(self, agent, *, home=None, setup=None, **fields):
        """Queue a job whose agent and set-up are scripts."""
        home, name = home or self.new_home(), f"job{next(self._numbers)}"
        usual = {"timeout": 50, "cache": name, "is_owners_code": True}
        usual["result"] = remote.command("result", ["result", home])
        job = Job(
            id=name,
            home=home,
            agent=step("claude", agent),
            prepared=step("set-up", "true"),
            setup=setup and step("set-up", setup),
            **usual | fields,
        )
        self.runner("submit", content=json.dumps([asdict(job)]))
        return job

    def work(self, agent, *, is_impatient=False, **fields):
        """Run a job to its end."""
        job = self.submit(agent, **fields)
        self.output(*(["python3", "-ISc", IMPATIENT] if is_impatient else COMMAND), "work")
        return job

    def state(self, job):
        return json.loads(self.runner("report", job.id))["jobs"][job.id]

    def log(self, job, name="log"):
        path = self.path(f"/var/lib/agentvm-jobs/{job.id}/{name}")
        return path.read_text().strip() if path.exists() else ""

    def ask(self, questions, **fields):
        """Run a job, and return it with what each script printed there."""
        script = "\n".join(f'echo "{name}=$({{ {text}\n}} 2>/dev/null | xargs)"' for name, text in questions.items())
        job = self.work(script, **fields)
        return job, dict(line.split("=", 1) for line in self.log(job).splitlines() if "=" in line)

    def _inside(self, command):
        return ["nsenter", f"--target={self._init}", *_NAMESPACES, "--pid", "--root", "--wd", *command]
