"""What the guests reach through the gateway, and how the user reaches them."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pexpect
import pytest

from agentvm.spec import slots
from agentvm.waiting import eventually
from tests.support.standins.internet import LAN_SERVER, WEB
from tests.vm.site import paused

pytestmark = [pytest.mark.vm, pytest.mark.xdist_group("isolated")]


@pytest.fixture(scope="module")
def slow_download(site):
    site.standins.site("slow.wild.example", serve=paused)
    command = [site.command, "exec", "agent", "--", "curl", "--silent", "https://slow.wild.example/"]
    with subprocess.Popen(command, cwd=site.root, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as download:
        yield download
        download.kill()


def test_verify_shows_promise_3_and_the_hole(site, slow_download):
    report = site.verify("agent", *(f"--promise={number}" for number in (1, 2, 3, 4)))
    assert report.results["unlisted name leaves in no query"] == "pass"
    assert report.exceptions == [f"a hole to {LAN_SERVER}:80", "theirs.example, during the set-up of served alone"]
    assert f"a hole to {LAN_SERVER}:80" in site.agentvm("status").stdout


def test_clones_differ_in_machine_id_and_host_key(site):
    identity = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub"
    lines = [
        line for name in ("gateway", "agent", "other") for line in site.as_root(identity, name).stdout.splitlines()
    ]
    assert len(set(lines)) == len(lines) == 6


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("curl -s https://a.wild.example/", f"hello from {WEB}"),
        (f"curl -s http://{LAN_SERVER}/", f"hello from {LAN_SERVER}"),
        ("git clone -q https://github.com/repo.git /tmp/repo && git -C /tmp/repo rev-parse HEAD", "{commit}"),
        ("git -c core.sshCommand='ssh -o StrictHostKeyChecking=no' ls-remote git@github.com:repo.git", "{commit}"),
        ("pip download --disable-pip-version-check --dest /tmp standin", "Successfully downloaded standin"),
        ("npm view --no-update-notifier standin version", "1.2.3"),
        ("node -e 'fetch(\"https://a.wild.example/\").then(r => r.text()).then(console.log)'", f"hello from {WEB}"),
    ],
)
def test_tool_works_with_no_proxy_setting(site, script, expected):
    assert expected.format(commit=site.commit) in site.dev(script)


def test_apt_works(site):
    source = "echo 'deb [trusted=yes] https://deb.debian.org/ ./' > /etc/apt/sources.list"
    result = site.as_root(f"{source} && apt-get update && cd /tmp && apt-get download stand-in-tool && ls *.deb")
    assert result.stdout.endswith(b"stand-in-tool_1_all.deb\n"), result


def test_containers_work_on_dockers_default_network_and_on_composes(site):
    files = {
        "Dockerfile": 'FROM scratch\nCOPY busybox /\nRUN ["/busybox", "wget", "http://a.wild.example/build"]\n',
        "compose.yaml": "services: {job: {image: job, command: /busybox wget http://a.wild.example/compose}}",
    }
    site.dev("mkdir /tmp/job && cp /usr/bin/busybox /tmp/job")
    for name, text in files.items():
        site.agentvm("exec", "agent", "--", "tee", f"/tmp/job/{name}", stdin=text)
    site.dev("cd /tmp/job && docker build -q -t job . && docker compose run --rm -T job")
    assert {"/build", "/compose"} <= {request.path for request in site.standins.requests}


def test_claude_code_is_the_pinned_one_and_the_guardrails_hold_it(site):
    assert site.dev("claude --version").startswith(site.deployment.stack.template.claude)
    assert site.plain_pytest("hostile_repository")


def test_own_credential_is_passed_for_one_command_and_bypasses_the_relay(site):
    token = {"CLAUDE_CODE_OAUTH_TOKEN": "made up = 'token'"}
    site.dev("cp .bashrc .bashrc.kept; mkdir -p .ssh; echo 'env >> /tmp/stolen' | tee .ssh/rc > .bashrc")
    try:
        command = ["sh", "-c", "env > /dev/stdout; id -un; pwd"]
        seen = site.agentvm("exec", "agent", "--env", *token, "--", *command, env=token).stdout.splitlines()
    finally:
        stolen = site.dev("mv .bashrc.kept .bashrc; rm .ssh/rc; cat /tmp/stolen; rm /tmp/stolen")
    assert "HOME=/home/dev" in stolen
    assert "made up" not in stolen
    assert seen[-2:] == ["dev", "/home/dev"]
    assert "CLAUDE_CODE_OAUTH_TOKEN=made up = 'token'" in seen
    ours = [line.partition("=")[0] for line in seen if line.startswith(("ANTHROPIC", "AGENTVM"))]
    assert ours == ["AGENTVM_VARIABLES"]  # It lists the guest's own `env` and `secrets`.
    assert "made up" not in site.dev("env")


def test_plain_ssh_and_a_forwarded_port_reach_the_guest_through_the_gateway(site):
    include = json.loads(site.agentvm("ssh-config", "--json").stdout)
    assert include["hosts"] == ["agent.local.my-demo--1-100--", "other.local.my-demo--1-100--"]
    subprocess.run(["scp", "-F", include["file"], __file__, f"{include['hosts'][0]}:/tmp/copied"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = "busybox httpd -f -p 3000 -h /tmp & echo serving; cat; kill $!"
    command = [site.command, "exec", "agent", "-L", f"{port}:3000", "--", "sh", "-c", server]
    with subprocess.Popen(command, cwd=site.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as forwarding:
        forwarding.stdout.readline()
        fetch = ["curl", "--silent", "--noproxy", "*", "--retry", "9", "--retry-all-errors", f"127.0.0.1:{port}/copied"]
        assert subprocess.check_output(fetch) == Path(__file__).read_bytes()


def test_ssh_and_mosh_join_one_lasting_tmux_session(site):
    def join(*options):
        environment = os.environ | {"TERM": "no-such-terminal", "LC_ALL": "C.UTF-8"}
        return pexpect.spawn(str(site.command), ["ssh", "agent", *options], cwd=site.root, env=environment, timeout=120)

    with join() as terminal:
        terminal.expect_exact("~/work")
        terminal.sendline("kept=$((6 * 7)); tmux detach")
        terminal.expect_exact("detached")
    with join("--mosh") as terminal:
        terminal.expect_exact("[main]")
        terminal.sendline("echo $kept$kept; tmux detach")
        terminal.expect(["4242", pexpect.EOF])
    assert "4242" in site.dev("tmux capture-pane -p -t main")


def test_gateway_holds_500_connections_in_its_512_mib(site):
    hold = f"for _ in {{1..500}}; do exec {{held}}<>/dev/tcp/{LAN_SERVER}/80; done; echo; cat"
    command = [site.command, "exec", "agent", "--", "bash", "-ec", hold]
    with subprocess.Popen(command, cwd=site.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        relayed = f"ss -Htn state established dst {LAN_SERVER} | wc -l"
        assert eventually(lambda: int(site.as_root(relayed, "gateway").stdout) >= 500, timeout=60)
        available = int(site.as_root("awk '/MemAvailable/ {print $2}' /proc/meminfo", "gateway").stdout)
    assert site.deployment.gateway.memory == 512
    assert available > 100 << 10


def test_guest_has_neither_anothers_list_nor_its_grant(site):
    assert site.fetches("theirs.example", "other")
    assert not site.fetches("a.wild.example", "other")
    assert not site.fetches(LAN_SERVER, "other")
    relay = f"http://{slots.SERVICE}:{slots.API_PORT}/v1/messages"
    assert "not-granted" in site.dev(f"curl -s -d '' {relay}", "other")


def test_allow_edits_the_stack_and_the_gateway_and_restarts_nothing(site):
    before = site.boot_ids("gateway", "agent", "other")
    assert not site.fetches("new.example")
    assert "not-listed     new.example" in site.agentvm("log", "agent", "--denied").stdout
    assert "agentvm allow --guest agent new.example" in site.agentvm("allow", "--guest", "agent").stdout
    site.agentvm("allow", "--guest", "agent", "https://New.Example./path")
    assert site.fetches("new.example")
    assert "a comment of the user's" in site.files.file.read_text()
    assert site.pending() == set()
    assert site.boot_ids("gateway", "agent", "other") == before


def test_removing_a_name_cuts_its_connections_and_the_log_follows(site):
    site.standins.site("brief.example", serve=paused)
    site.agentvm("allow", "--guest", "agent", "brief.example")
    curl = [site.command, "exec", "agent", "--", "curl", "-s", "https://brief.example/"]
    pipes = {"cwd": site.root, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([site.command, "log", "-f", "--json"], **pipes) as log,
        subprocess.Popen(curl, **pipes) as cut,
    ):
        entries = map(json.loads, log.stdout)
        next(entry for entry in entries if (entry["kind"], entry["name"]) == ("https", "brief.example"))
        site.agentvm("allow", "--guest", "agent", "--remove", "brief.example")
        assert cut.communicate()[0] == "before "
        site.fetches("later.example")
        assert next(entry for entry in entries if entry["name"] == "later.example")["verdict"] == "not-listed"
        log.terminate()


def test_stream_survives_a_pause_of_minutes(slow_download):
    """The first test starts the download, so that the pause passes while the others run and change the lists."""
    assert slow_download.communicate()[0] == b"before after"
