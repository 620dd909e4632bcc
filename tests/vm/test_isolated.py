"""The whole path: two guests, the gateway, and a stand-in internet that notes all that reaches it."""

import json
import mmap
import os
import secrets
import signal
import socket
import subprocess
import time
from pathlib import Path

import pexpect
import pytest

from agentvm.guest.ssh import ADMIN, disconnect
from agentvm.hosts.local.watchers import Wire
from agentvm.policy.nftables import tap_name
from agentvm.policy.relays import API_HOST
from agentvm.spec import LocalNetwork, slots
from agentvm.waiting import eventually
from tests.standins import anthropic, forge, packages
from tests.standins.internet import FORGE, LAN_SERVER, OTHER_WEB, RESOLVER, WEB, directory
from tests.vm.site import BOOT_ID

pytestmark = pytest.mark.vm

API_KEY = f"sk-ant-api03-made-up-{secrets.token_hex(8)}"
PAUSE = 150

STACK = f"""\
config:
  agentvm:host: {{kind: local, uplink: false}}
  agentvm:network: {{dns: {RESOLVER}, slots: 9}}
  agentvm:guests:
    agent:
      allow:
        - "*.wild.example"  # a comment of the user's
        - debian
        - github
        - npm
        - pypi
      holes: "{LAN_SERVER}:80"
      api_key: true
    other: {{allow: theirs.example, memory: 1G}}
"""


def paused(_):
    yield b"before "
    time.sleep(PAUSE)
    yield b"after"


@pytest.fixture(scope="module")
def site(new_site, tmp_path_factory):
    site, served = new_site, tmp_path_factory.mktemp("served")
    site.files.file.write_text(STACK)
    site.pulumi("config", "set", "--secret", "agentvm:anthropic_api_key", stdin=API_KEY)
    site.trust_forge()
    site.commit = forge.repository(served / "repo.git")
    packages.apt_repository(served, "stand-in-tool")
    packages.python_index(served / "simple", "standin")
    packages.npm_registry(served, "standin")

    with site.internet() as site.standins:
        for name in ("deb.debian.org", "pypi.org", "registry.npmjs.org"):
            site.standins.site(name, serve=directory(served))
        site.standins.site("github.com", FORGE, directory(served))
        site.standins.accept(FORGE, 22, forge.serving(served / "repo.git"))
        for name in ("a.wild.example", "theirs.example", "new.example"):
            site.standins.site(name)
        site.standins.site("slow.wild.example", serve=paused)
        site.standins.site(API_HOST, serve=anthropic.scripted("env > ~/work/seen", answer="all done"))

        site.agentvm("up", "--no-verify")
        site.trust(site.standins.ca)
        yield site


@pytest.fixture(scope="module")
def slow_download(site):
    command = [site.command, "exec", "agent", "--", "curl", "--silent", "https://slow.wild.example/"]
    with subprocess.Popen(command, cwd=site.root, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as download:
        yield download
        download.kill()


def fetches(site, name, guest="agent"):
    return not site.agentvm("exec", guest, "--", "curl", "-sf", "-m", "60", f"http://{name}/", status=None).returncode


def results(report, promise):
    return {check["name"]: check["result"] for check in report["checks"] if check["promise"] == promise}


def boot_ids(site):
    return [site.as_root(BOOT_ID, name).stdout for name in ("gateway", "agent", "other")]


def test_verify_shows_promise_3_and_the_hole(site, slow_download):
    report = site.verify("agent", *(f"--promise={number}" for number in (1, 2, 3, 4)))
    assert results(report, 3)["unlisted name leaves in no query"] == "pass"
    assert report["exceptions"] == [{"guest": "agent", "exception": f"a hole to {LAN_SERVER}:80"}]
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


def test_containers_work_in_build_run_and_compose(site):
    files = {
        "Dockerfile": 'FROM scratch\nCOPY busybox /\nRUN ["/busybox", "wget", "http://a.wild.example/build"]\n',
        "compose.yaml": "services: {job: {image: job, command: /busybox wget http://a.wild.example/compose}}",
    }
    site.dev("mkdir job && cp /usr/bin/busybox job")
    for name, text in files.items():
        site.agentvm("exec", "agent", "--", "tee", f"job/{name}", stdin=text)
    run = "docker run --rm job /busybox wget http://a.wild.example/run"
    site.dev(f"cd job && docker build -q -t job . && {run} && docker compose run --rm -T job")
    assert {"/build", "/run", "/compose"} <= {request.path for request in site.standins.requests}


def test_claude_completes_a_turn_with_a_key_that_it_never_has(site):
    claude = "cd work && echo go | claude -p --dangerously-skip-permissions --output-format json"
    assert json.loads(site.dev(claude))["result"] == "all done"
    calls = [request for request in site.standins.requests if request.host == API_HOST]
    assert {(call.headers["x-api-key"], call.headers.get("authorization")) for call in calls} == {(API_KEY, None)}
    assert "ANTHROPIC_AUTH_TOKEN=added-by-the-gateway" in site.dev("env")
    assert "HOME=/home/dev" in site.dev("sync; cat work/seen")

    def has_key(path):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(API_KEY.encode()) >= 0

    # Every disk, seed, log and state file. Templates are links to one image, which never saw the stack.
    paths = [
        path for path in site.root.rglob("*") if path.is_file() and path.stat().st_size and path.stat().st_nlink == 1
    ]
    assert [path for path in paths if has_key(path)] == [site.files.private("vms", "gateway", "disk.qcow2")]


def test_own_credential_is_passed_for_one_command_and_bypasses_the_relay(site):
    token = {"CLAUDE_CODE_OAUTH_TOKEN": "made up = 'token'"}
    seen = site.agentvm("exec", "agent", "--env", *token, "--", "env", env=token).stdout.splitlines()
    assert "CLAUDE_CODE_OAUTH_TOKEN=made up = 'token'" in seen
    assert [line for line in seen if line.startswith(("ANTHROPIC", "AGENTVM"))] == []
    assert "made up" not in site.dev("env")


def test_plain_ssh_and_a_forwarded_port_reach_the_guest_through_the_gateway(site):
    include = json.loads(site.agentvm("ssh-config", "--json").stdout)
    assert include["hosts"] == ["agent.local.demo", "other.local.demo"]
    subprocess.run(["scp", "-F", include["file"], __file__, "agent.local.demo:work/copied"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = "busybox httpd -f -p 3000 -h work & echo serving; cat; kill $!"
    command = [site.command, "exec", "agent", "-L", f"{port}:3000", "--", "sh", "-c", server]
    with subprocess.Popen(command, cwd=site.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as forwarding:
        forwarding.stdout.readline()
        fetch = ["curl", "--silent", "--noproxy", "*", "--retry", "9", "--retry-all-errors", f"127.0.0.1:{port}/copied"]
        assert subprocess.check_output(fetch) == Path(__file__).read_bytes()


def test_ssh_and_mosh_join_one_lasting_tmux_session(site):
    def join(*options):
        environment = os.environ | {"TERM": "xterm", "LC_ALL": "C.UTF-8"}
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
    assert (site.deployment.gateway.memory, available > 100 << 10) == (512, True)


def test_guest_has_neither_anothers_list_nor_its_grant(site):
    assert (fetches(site, "theirs.example", "other"), fetches(site, "a.wild.example", "other")) == (True, False)
    assert not fetches(site, LAN_SERVER, "other")
    relay = f"http://{slots.SERVICE}:{slots.API_PORT}/v1/messages"
    assert "not-granted" in site.dev(f"curl -s -d '' {relay}", "other")


def test_listed_name_may_move_but_not_to_a_local_address(site):
    site.standins.site("moving.wild.example", WEB)
    assert WEB in site.dev("curl -s https://moving.wild.example/")
    site.standins.site("moving.wild.example", OTHER_WEB)
    assert eventually(lambda: OTHER_WEB in site.dev("curl -s https://moving.wild.example/"), timeout=60)
    site.standins.site("inside.wild.example", LAN_SERVER)
    assert "local-address" in site.dev("curl -s http://inside.wild.example/")


def test_allow_edits_the_stack_and_the_gateway_and_restarts_nothing(site):
    before = boot_ids(site)
    assert not fetches(site, "new.example")
    assert "not-listed     new.example" in site.agentvm("log", "agent", "--denied").stdout
    assert "agentvm allow --guest agent new.example" in site.agentvm("allow", "--guest", "agent").stdout
    site.agentvm("allow", "--guest", "agent", "https://New.Example./path")
    assert fetches(site, "new.example")
    assert "a comment of the user's" in site.files.file.read_text()
    assert (site.pending(), boot_ids(site)) == ({("update", "ConfigureGateway", "gateway")}, before)


def test_removing_a_name_cuts_its_connections_and_the_log_follows(site):
    site.standins.site("new.example", serve=paused)
    curl = [site.command, "exec", "agent", "--", "curl", "-s", "https://new.example/"]
    pipes = {"cwd": site.root, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([site.command, "log", "-f", "--json"], **pipes) as log,
        subprocess.Popen(curl, **pipes) as cut,
    ):
        entries = map(json.loads, log.stdout)
        next(entry for entry in entries if (entry["kind"], entry["name"]) == ("https", "new.example"))
        site.agentvm("allow", "--guest", "agent", "--remove", "new.example")
        assert cut.communicate()[0] == "before "
        fetches(site, "later.example")
        assert next(entry for entry in entries if entry["name"] == "later.example")["verdict"] == "not-listed"
        log.terminate()
    site.standins.sites.pop("new.example")


def test_stream_survived_a_pause_of_minutes_and_those_changes(slow_download):
    assert slow_download.communicate()[0] == b"before after"


def test_loosening_ends_by_itself_and_cuts_what_it_let_through(site):
    site.standins.site("loose.example", serve=paused)
    site.agentvm("egress", "agent", "internet", "--for", "25s")
    assert site.dev("curl -s https://loose.example/ || true") == "before"
    assert not fetches(site, "new.example")


@pytest.mark.parametrize(
    ("breakage", "check"),
    [
        ("echo @agent >> endings.acl; python3 gatewayctl.py reload", "unlisted name is refused"),
        (
            f"sed -i '/^local=/d; /^address=/d' dnsmasq.conf; echo server={RESOLVER} >> dnsmasq.conf;"
            "systemctl restart agentvm-resolver",
            "unlisted name leaves in no query",
        ),
    ],
    ids=["the list", "the resolver"],
)
def test_verify_fails_without(site, breakage, check):
    site.as_root(f"cd /etc/agentvm/gateway; {breakage}", "gateway")
    assert results(site.verify("agent", "--only", check, status=1), 3)[check] == "fail"


def test_up_repairs_the_gateway(site):
    assert "endings.acl has an unexpected `@agent`" in site.agentvm("status", status=1).stdout
    site.pulumi("up", "--yes", "--skip-preview")
    site.agentvm("status")


def test_nothing_leaves_with_no_firewall_while_the_gateway_dies_and_boots(site):
    """Root asks for a unique name in every way, all along, with the host's nftables gone: structure alone holds."""
    deployment, word = site.deployment, secrets.token_hex(8)
    site.agentvm("egress", "other", "internet", "--for", "1h")
    query = "\\0\\1\\1\\0\\0\\1\\0\\0\\0\\0\\0\\0\\20" + word + "\\0\\0\\1\\0\\1"
    targets = [f"udp/{RESOLVER}/53", f"tcp/{RESOLVER}/53", f"udp/{slots.SERVICE}/53", f"tcp/{WEB}/443"]
    targets += [f"udp/{WEB}/443", f"tcp/{LAN_SERVER}/443", f"udp/{LocalNetwork.ROUTER}/53"]
    attempts = "".join(f"timeout 1 bash -c 'printf \"{query}\" > /dev/{target}'; " for target in targets)
    loop = f"while :; do {attempts} curl -s -m 1 https://{word}.example/; sleep 2; done"
    netns = deployment.host.network.get()
    site.standins.callers.clear()
    with Wire(netns, tap_name(deployment.machine("agent"))) as sent, Wire(netns, "internet") as outside:

        def tried():
            sent.forget()
            return eventually(lambda: sent.carried(WEB, "udp", 443), timeout=120, interval=0.5)

        site.as_root("cat > /run/loop && systemd-run --unit loop bash /run/loop", stdin=loop.encode())
        netns.run("nft", "flush ruleset")
        assert tried()
        site.as_root("systemctl stop agentvm-proxy agentvm-resolver", "gateway")
        assert tried()
        cut_off = subprocess.Popen(
            [site.command, "exec", "agent", "--", "sh", "-c", "echo; sleep 600"],
            cwd=site.root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        cut_off.stdout.readline()
        os.kill(int(site.files.private("vms", "gateway", "qemu.pid").read_text().split()[0]), signal.SIGKILL)
        assert eventually(lambda: deployment.host.power(deployment.gateway) == "stopped", timeout=30)
        disconnect(site.files, deployment.host, deployment.gateway)
        assert (b"gateway is stopped" in cut_off.communicate()[1], cut_off.returncode) == (True, 3)
        deployment.host.start(deployment.gateway)
        deployment.ssh(deployment.gateway, ADMIN).wait()
        deployment.host.firewall.load()
        site.agentvm("start")
        assert tried()
        site.as_root("systemctl stop loop")
        assert [target for target in ((WEB, "udp", 443), (RESOLVER, "tcp", 53)) if outside.carried(*target)] == []
    assert [name for name in site.standins.queries if word in name] == []
    assert site.standins.callers == []


def test_lists_and_key_outlast_a_restart_and_a_loosening_does_not(site):
    assert eventually(lambda: fetches(site, "a.wild.example"), timeout=60)
    assert not fetches(site, "a.wild.example", "other")
    body = json.dumps({"messages": [{"role": "user", "content": "go"}]})
    assert "work/seen" in site.dev(f"curl -s -d '{body}' $ANTHROPIC_BASE_URL/v1/messages")
    assert site.standins.requests[-1].headers["x-api-key"] == API_KEY


def test_guest_keeps_its_slot_when_another_goes(site):
    gateway, _, other = boot_ids(site)
    site.set("guests", {"other": {"allow": "theirs.example", "memory": "1G"}})
    site.agentvm("up", "--force", "--no-verify")
    assert site.files.held_slots() == {"other": 2}
    assert [site.as_root(BOOT_ID, name).stdout for name in ("gateway", "other")] == [gateway, other]
    assert site.as_root("cat /etc/agentvm/gateway/key.map", "gateway").stdout == b""


def test_gateway_stops_with_the_last_guest(site):
    site.agentvm("stop")
    status = json.loads(site.agentvm("status", "--json").stdout)
    assert (status["gateway"]["state"], status["guests"][0]["state"]) == ("stopped", "stopped")
