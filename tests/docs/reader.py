"""A simulated reader of the manual, who has a home directory with ~/src/app and a project on the fake Proxmox.

The guests are simulated too, and no connection leaves the loopback interface.
"""

import os
import socket
import textwrap
from pathlib import Path

import yaml

from agentvm import files
from agentvm.guest import gateway_sync, memory_secrets
from agentvm.guest.ssh.connection import Ssh
from agentvm.waiting import eventually
from tests.docs.terminal import Terminal
from tests.support.git_shell import commit, sh
from tests.support.pve.project import GUEST
from tests.support.runs.guest import Guest

# git redirects these URLs from the examples to the reader's own repository.
REPOSITORY_URLS = ("https://github.com/stranger/tool", "git@github.com:me/site.git")


class Reader:
    def __init__(self, project, root, monkeypatch):
        self.project, self.home, self.app, self.guests = project, root, root / "src/app", {}
        self.terminal = Terminal(root / "terminal")
        _allow_only_loopback(monkeypatch)
        forge = "".join(f"insteadOf = {url}\n" for url in REPOSITORY_URLS)
        (root / ".gitconfig").write_text(f'[user]\nname = Owner\nemail = me@example.org\n[url "{self.app}"]\n{forge}')
        variables = {"HOME": root, "GIT_CONFIG_GLOBAL": root / ".gitconfig", "GIT_CONFIG_NOSYSTEM": 1}
        for name, value in (variables | {"GIT_ALLOW_PROTOCOL": "file"}).items():
            monkeypatch.setenv(name, str(value))
        sh(root, f"git init -qb main src/app; cd src/app; {commit('one')}")
        (root / "agentvm").symlink_to(project.root)

        files.write(project.root / "programs/notify-send", f'#!/bin/sh\necho "$@" >> {root}/notices\n', 0o755)
        (project.root / "programs/ssh").symlink_to(Path(__file__).with_name("ssh.sh"))
        monkeypatch.setenv("PATH", str(project.root / "programs"), prepend=os.pathsep)
        monkeypatch.setattr(
            Ssh, "bounded", lambda ssh, *call, **limits: self.guests[ssh.alias].bounded(*call, **limits)
        )
        # The gateway is not simulated beyond its lists, so it counts as holding the API key.
        monkeypatch.setattr(memory_secrets, "fault", lambda *_: None)
        project.isolate()
        self.agent = self.add_guest("agent")

    def type(self, *examples, **options):
        return self.terminal.type(*examples, cwd=self.project.root, **options)

    def add_guest(self, name, **keys):
        self.project.guests[name] = {"id": GUEST + len(self.guests), **keys}
        self.project.save()
        guest = self.guests[name] = Guest(self.home / "guests" / name, name)
        (cache := guest.home / ".cache").mkdir()  # Outside a cache, these files would count as unfetched work.
        (cache / "instead").write_text('echo "$CLAUDE_CODE_OAUTH_TOKEN$DATABASE_URL" > $DEV/.cache/given; commit note')
        for program in ("npm", "docker"):
            files.write(
                guest.root / "usr/local/libexec" / program, f'#!/bin/sh\necho {program} "$@" >> $DEV/.ran\n', 0o755
            )
        return guest

    def paste_into_stack(self, example):
        """Add a YAML example to the stack file, under `config:`."""
        document = yaml.safe_load(self.project.files.file.read_text())
        document["config"] |= yaml.safe_load(textwrap.dedent(example.text))
        self.project.files.file.write_text(yaml.safe_dump(document))

    def simulate_up(self):
        """Create the running VMs and `base` snapshots that `agentvm up` would, without running Pulumi."""
        for name in ("gateway", *self.project.guests):
            self.project.plant_guest(name=name, running=True)
        deployment = self.project.deployment()
        gateway_sync.send_allow_lists(deployment)
        for machine in deployment.machines():
            deployment.host.vm(machine).snapshots.take("base")

    def wait_for_runs(self):
        def all_runs_ended():
            jobs = [job for guest in self.guests.values() for job in guest.root.glob("var/lib/agentvm-jobs/*")]
            return all((job / "end").exists() for job in jobs) and not list(self.home.glob("guests/*/run/*/running/*"))

        assert eventually(all_runs_ended, timeout=60)

    def stop_guests(self):
        for guest in self.guests.values():
            guest.switch_off()


def _allow_only_loopback(monkeypatch):
    """Make every connection and lookup beyond loopback fail, because the examples name real hosts."""
    connect, look_up = socket.socket.connect, socket.getaddrinfo

    def require_loopback(host):
        if host not in ("127.0.0.1", "::1", "localhost"):
            raise OSError(f"an example may not reach {host}")
        return host

    def connect_to_loopback(caller, address):
        return connect(caller, (require_loopback(address[0]), *address[1:]) if isinstance(address, tuple) else address)

    monkeypatch.setattr(socket.socket, "connect", connect_to_loopback)
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest, **options: look_up(require_loopback(host), *rest, **options)
    )
