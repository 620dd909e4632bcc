"""The `desk` fixture: the real commands against the fake Proxmox, with guests that run without a VM."""

import json

import pytest
import yaml

from agentvm.guest.deployment import Deployment
from agentvm.waiting import eventually
from tests.support.git_shell import commit, sh
from tests.support.runs.guest import Guest


class Desk:
    """A user's workstation, with a repository named `app` and a running guest named `agent`."""

    def __init__(self, lab, cli, root):
        self.lab, self.cli, self.root, self.app, self.guests = lab, cli, root, root / "app", {}
        sh(root, f"git init -qb main app; cd app; {commit('one')}")
        self.agent = self.add_guest("agent")

    def add_guest(self, name):
        number = 210 + len(self.guests)
        self.lab.guests[name] = {"id": number, "address": f"192.0.2.{number}"}
        self.lab.plant_guest(name=name, running=True)
        self.guests[name] = Guest(self.root / name, name)
        return self.guests[name]

    def declare(self, **sections):
        """Set these sections of the stack file."""
        document = yaml.safe_load(self.lab.files.file.read_text())
        document["config"] |= {f"agentvm:{name}": keys for name, keys in sections.items()}
        self.lab.files.file.write_text(yaml.safe_dump(document))

    def declare_guest(self, name, **keys):
        guests = yaml.safe_load(self.lab.files.file.read_text())["config"]["agentvm:guests"]
        self.declare(guests=guests | {name: guests[name] | keys})

    def declare_app(self, **keys):
        self.declare(repos={"app": {"source": str(self.app), **keys}})

    def resume(self, *arguments, status=0):
        (record,) = self.cli_json("run", "--resume", *arguments, status=status)["runs"]
        return record

    def cli_json(self, *arguments, status=0):
        ended = self.cli(*arguments, "--json")
        assert ended.status == status, ended
        return json.loads(ended.out)

    def run(self, prompt, *options, status=0):
        (record,) = self.cli_json("run", "--repo", self.app, prompt, *options, status=status)["runs"]
        return record

    def states(self):
        return [run["state"] for run in self.cli_json("runs")["runs"]]

    def reaches(self, *states):
        """Wait until the runs have these states, and return whether they did."""
        return eventually(lambda: self.states() == list(states), timeout=60)

    def git(self, arguments):
        return sh(self.app, f"git {arguments}")


@pytest.fixture
def desk(cli, lab, tmp_path_factory, monkeypatch):
    root = tmp_path_factory.mktemp("desk")
    (root / "gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.org\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(root / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.chdir(lab.root)
    desk = Desk(lab, cli, root)
    monkeypatch.setattr(Deployment, "ssh", lambda _, machine, user: desk.guests[machine.name])
    yield desk
    for guest in desk.guests.values():
        guest.switch_off()
