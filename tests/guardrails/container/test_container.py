"""Tests of `agentvm container` under the real rootless Podman. The jail's tests cover what the two share."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from agentvm.guardrails.container import podman
from tests.claude.box import HOME, KEY, WORK
from tests.guardrails.container.workstation import IMAGE, PodmanWorkstation

CONTAINER = ("agentvm", "container", "--image", IMAGE)
WEAKENED = Path(__file__).with_name("weakened.py")


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with PodmanWorkstation(tmp_path_factory.mktemp("box"), Path("/bin/echo")) as box:
        box.write(f"{HOME}/.ssh/id_ed25519", "made up")
        box.write("/run/docker.sock", "")
        box.manage({})
        box.sh("git init -q")
        yield box


def failures(ended):
    assert ended.stdout, ended.stderr
    return {check["name"] for check in json.loads(ended.stdout)["checks"] if check["result"] != "pass"}


def test_an_intact_container_passes_and_leaves_nothing(box):
    before = box.files()
    ended = box.run(*CONTAINER, "--check", "--json")
    assert failures(ended) == set(), ended.stdout
    assert ended.returncode == 0
    assert box.files() == before
    assert box.sh("podman ps --all --quiet; find ~/.local/state ! -user dev -o -name 'container-*'") == ""


def test_the_checks_fail_without_podmans_options(box):
    changes = "--cap-drop=all>--security-opt=seccomp=unconfined,--env-host=false>--env=LEAK=1"
    ended = box.run(sys.executable, WEAKENED, changes, *CONTAINER[1:], "--check", "--json")
    assert failures(ended) == {"it has no privileges", "system calls are filtered", "the environment is gone"}
    assert ended.returncode == 1


def test_it_runs_the_workstations_claude_with_its_arguments(box):
    assert box.run(*CONTAINER, "--", "-p", "a  b", "$HOME").stdout == "-p a  b $HOME\n"


def test_input_status_and_variables_are_intact_and_no_value_is_an_argument(box):
    script = 'echo "$WANTED $OTHER $ANTHROPIC_AUTH_TOKEN"; echo ready; cat; exit 42'
    env = {"WANTED": "two\nsecret-lines", "OTHER": "other"}
    command = box.command(*CONTAINER, "--env", "WANTED", "--exec", "sh", "-c", script, env=env)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        assert [child.stdout.readline() for _ in range(3)] == ["two\n", f"secret-lines  {KEY}\n", "ready\n"]
        arguments = box.sh("ps -ww -C podman,conmon -o args")
        assert child.communicate("in\0put")[0] == "in\0put"
    assert child.returncode == 42
    assert "--env=WANTED" in arguments
    assert "secret-lines" not in arguments
    assert KEY not in arguments


def test_it_commits_in_a_project_with_an_odd_name_and_has_a_home_of_its_own(box):
    project = f'{HOME}/a b,ro=true:z="c'
    box.write(f"{HOME}/.gitconfig", "[user]\nname = A\nemail = a@box.example\n")
    box.run("git", "init", "-q", project)
    script = "touch a && git add -A && git commit -qm first && mkdir -p ~/.local/a/b && chmod 0 ~/.local/a && ls ~"
    ended = box.container(script, cwd=project)
    assert (ended.stdout, ended.stderr) == (f"{Path(project).name}\n", "")
    assert box.sh("git log --format=%an; git ls-files; find . ! -user dev", cwd=project) == "A\na\n"


def test_a_config_that_git_replaces_from_outside_is_protected_again(box):
    wait = "for _ in $(seq 200); do [ -w .git/config ] && sleep 0.05; done"
    script = f"echo ready; read _; {wait}; git config a.b; (echo >> .git/config) 2>/dev/null || echo held"
    command = box.command(*CONTAINER, "--exec", "sh", "-c", script)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline() == "ready\n"
        box.sh("git config a.b outside")
        assert child.communicate("\n")[0] == "outside\nheld\n"


def test_the_terminal_resizes_and_interrupts_and_is_restored(box):
    traps = "trap 'stty size' WINCH; trap 'exit 7' INT; trap 'echo resumed' CONT"
    box.write("ui", f"{traps}; echo ready; while :; do sleep 0.05; done")
    child = box.spawn("bash", "-c", 'set -m; "$@"; echo status $?; stty -a', "bash", *CONTAINER, "--exec", "sh", "ui")
    child.expect("ready")
    child.setwinsize(30, 100)
    child.expect("30 100")
    child.sendcontrol("z")
    child.expect("resumed")
    child.sendintr()
    child.expect("status 7")
    child.expect(" icanon")


def test_a_mount_from_containers_conf_stops_it_before_the_command_runs(box):
    settings = '[engine]\nruntime = "runc"\n[containers]\nvolumes = ["/run/docker.sock:/run/docker.sock"]\n'
    box.write("/tmp/containers.conf", settings)
    ended = box.container("echo ran", env={"CONTAINERS_CONF": "/tmp/containers.conf"})
    assert ended.stdout == ""
    assert "Podman also mounted /run/docker.sock" in ended.stderr


def test_podmans_settings_are_read_only_when_they_are_in_the_project(box):
    project = f"{HOME}/dotfiles"
    box.write(f"{project}/named.conf", '[engine]\nruntime = "runc"\n')
    box.write(f"{project}/containers/storage.txt", "")
    script = "for name in named.conf containers/containers.conf other; do touch $name && echo $name; done"
    env = {"CONTAINERS_CONF": f"{project}/named.conf", "XDG_CONFIG_HOME": project}
    ended = box.container(script, cwd=project, env=env)
    assert ended.stdout == "other\n", ended.stderr


def test_an_image_with_its_own_user_entry_point_volume_and_links_passes(box):
    box.write("/tmp/own/root/pki/bundle.pem", "")
    box.path("/tmp/own/root/etc/ssl/certs").mkdir(parents=True)
    box.path("/tmp/own/root/etc/ssl/certs/ca-certificates.crt").symlink_to("/pki/bundle.pem")
    settings = ["USER=0", "VOLUME=/data", "ENV=A=b", "ENTRYPOINT=/bin/false"]
    box.sh(f"podman export $(podman create --name base {IMAGE} sh) > /tmp/own.tar; podman rm base")
    box.sh("tar --append --owner 0 --group 0 --file /tmp/own.tar --directory /tmp/own/root etc pki")
    box.sh(f"podman import --quiet --change {' --change '.join(settings)} /tmp/own.tar localhost/own")
    ended = box.run("agentvm", "container", "--image", "localhost/own", "--check", "--json")
    assert failures(ended) == set(), ended.stdout


def test_the_default_image_is_built_once(box):
    """No registry is in reach, so the base image is a stand-in whose `apt-get` only notes its arguments."""
    base = podman.CONTAINERFILE.read_text().partition("\nFROM ")[2].split()[0]
    box.write("/tmp/base/apt-get", '#!/bin/sh\necho "$1" >> /apt-calls\n', 0o755)
    box.write("/tmp/base/Containerfile", f"FROM {IMAGE}\nCOPY apt-get /usr/bin/\nENV PATH=/usr/bin\n")
    box.sh(f"podman build --quiet --tag {base} /tmp/base")
    first, second = (box.run("agentvm", "container", "--exec", "cat", "/apt-calls") for _ in range(2))
    assert first.stdout == second.stdout == "update\ninstall\n", first.stderr
    assert "Building" in first.stderr
    assert second.stderr == ""


@pytest.mark.parametrize(
    ("where", "options", "words"),
    [
        ({"root": True}, [], "as an ordinary user"),
        ({"cwd": HOME}, [], "would expose your home"),
        ({"env": {"PATH": Path(sys.executable).parent}}, [], "sudo apt install podman uidmap"),
        ({}, ["--image=--privileged"], "not an image's name"),
        ({}, ["--image", f"oci:{WORK}/none"], "could not be pulled"),
    ],
)
def test_what_it_cannot_do_has_a_cause_and_a_fix(box, where, options, words):
    ended = box.run(*CONTAINER, *options, **where)
    assert words in ended.stderr
    assert ended.returncode in (1, 2, 3)
