"""What a jail and a container reach of a stand-in internet, as its servers saw it."""

import re
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

from tests.claude.box import WORK
from tests.guardrails.container.workstation import IMAGE, PodmanWorkstation
from tests.guardrails.jail.workstation import Workstation
from tests.support.standins.internet import FORGE, LAN_SERVER, OTHER_WEB, RESOLVER, WEB, internet_beside

OWN_ADDRESS = "192.168.55.2"
LAYERS = {"jail": (Workstation, ["jail"]), "container": (PodmanWorkstation, ["container", "--image", IMAGE])}


@pytest.fixture(scope="module", params=LAYERS)
def box(request, tmp_path_factory):
    kind, words = LAYERS[request.param]
    with kind(tmp_path_factory.mktemp("box"), Path("/bin/true")) as box:
        box.layer = ["agentvm", *words]
        box.netns.ip(f"address add {OWN_ADDRESS}/32 dev lo")
        box.internet = box.enter_context(internet_beside(box.netns, OWN_ADDRESS))
        box.write("/etc/resolv.conf", f"nameserver {RESOLVER}\n")
        box.write("/etc/ca.pem", box.internet.ca.cert_pem.bytes())
        box.env["SSL_CERT_FILE"] = "/etc/ca.pem"
        for name in ("listed.example", "a.wild.example", "unlisted.example", "registry.npmjs.org", "pypi.org"):
            box.internet.site(name)
        yield box


@pytest.fixture
def internet(box):
    for seen in (box.internet.queries, box.internet.requests, box.internet.callers):
        seen.clear()
    return box.internet


def fetch(box, requests, *options):
    """Run curl inside with each of these lists of arguments. Return what each printed, and agentvm's own messages."""
    script = "".join(f"curl --silent --max-time 20 {arguments}; echo '|'; " for arguments in requests)
    ended = box.run(*box.layer, *options, "--exec", "sh", "-c", script)
    assert ended.returncode == 0, ended.stderr
    return [reply.strip() for reply in ended.stdout.split("|\n")[:-1]], ended.stderr


def start(box, script, through=()):
    command = box.command(*through, *box.layer, "--exec", "sh", "-c", f"trap '' TERM HUP; echo ready; {script}")
    child = box.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
    box.callback(child.kill)
    assert child.stdout.readline() == "ready\n"
    return child


def test_listed_names_are_relayed_and_no_other_is_even_looked_up(box, internet):
    urls = ["https://listed.example", "http://a.wild.example", "https://unlisted.example", "http://unlisted.example"]
    (secure, plain, cut, refused), said = fetch(box, urls, "--allow", "listed.example", "--allow", "*.wild.example")
    assert secure == plain == f"hello from {WEB}"
    assert cut == ""
    assert refused.endswith("--allow unlisted.example")
    assert set(internet.queries) == {"listed.example", "a.wild.example"}
    assert said == "The gateway refused unlisted.example (not-listed; see --allow NAME).\n"


def test_registries_are_read_only_unless_named(box, internet):
    npm = "--header 'Authorization: Bearer mine' https://registry.npmjs.org"
    fetch(box, [f"{npm}/read", f"-X PUT -d data {npm}/write", "-d data https://pypi.org/write"], "--upload", "pypi")
    read, upload = internet.requests
    assert (read.host, read.path) == ("registry.npmjs.org", "/read")
    assert "authorization" not in read.headers
    assert (upload.host, upload.body) == ("pypi.org", b"data")


def test_a_listed_name_leads_to_no_local_address_even_a_public_one(box, internet):
    box.netns.ip("address add 198.51.100.1/24 dev lo")  # This puts the workstation on the forge's network.
    addresses = {"lan.example": LAN_SERVER, "self.example": "127.0.0.1", "neighbour.example": FORGE}
    internet.names |= addresses
    replies, _ = fetch(box, [f"http://{name}" for name in addresses], *(f"--allow={name}" for name in addresses))
    assert ["(local-address)" in reply for reply in replies] == [True] * 3
    assert internet.callers == []


def test_a_names_other_address_is_tried(box, internet):
    internet.names["two.example"] = ["203.0.113.99", OTHER_WEB]
    assert fetch(box, ["https://two.example"], "--allow", "two.example")[0] == [f"hello from {OTHER_WEB}"]


def test_only_declared_ports_answer(box, internet):
    def answer():
        with declared.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nthe database")

    declared, other = box.listener(), box.listener()
    for listener in (declared, other):
        listener.listen()
    threading.Thread(target=answer, daemon=True).start()
    port, other_port = declared.getsockname()[1], other.getsockname()[1]
    urls = [f"localhost:{port}", LAN_SERVER, f"localhost:{other_port}", f"https://{LAN_SERVER}", WEB]
    replies, _ = fetch(box, urls, "--port", str(port), "--port", f"{LAN_SERVER}:80")
    assert replies == ["the database", f"hello from {LAN_SERVER}", "", "", ""]
    assert internet.callers == [(LAN_SERVER, 80)]
    other.setblocking(False)
    with pytest.raises(BlockingIOError):
        other.accept()


def test_two_at_once_have_their_own_lists_and_nothing_listens_outside(box, internet):
    def listeners():
        """Return the ports and abstract sockets that listen in the workstation's network."""
        return box.netns.run("ss", "-Hlnt"), re.findall(r"LISTEN.*@.*", box.netns.run("ss", "-Hlx"))

    before = listeners()
    first = start(box, "read _; curl --silent http://listed.example; curl --silent https://pypi.org")
    assert listeners() == before
    assert fetch(box, ["http://listed.example"], "--allow", "listed.example")[0] == [f"hello from {WEB}"]
    refused, read = first.communicate("\n")[0].splitlines()
    assert "(not-listed)" in refused
    assert read == f"hello from {WEB}"


def test_without_its_proxy_it_reaches_nothing_and_says_so(box, internet):
    child = start(box, "read _; curl --silent https://pypi.org; echo status $?", ["sh", "-c", '"$@" 2>&1', "sh"])
    (proxy,) = [each for each in psutil.Process(child.pid).children(True) if each.name() == "haproxy"]
    sandbox = proxy.parents()[:2]
    proxy.kill()
    assert psutil.wait_procs(sandbox, timeout=30)[1] == []
    status, warning = child.communicate("\n")[0].splitlines()
    assert status != "status 0"
    assert "proxy ended early" in warning
    assert internet.callers == []


def test_everything_ends_when_agentvm_is_killed(box):
    # The shell keeps the box alive. Otherwise its end would kill whatever agentvm left behind.
    child = start(box, "sleep 600; true", through=["sh", "-c", '"$@"; read _', "sh"])
    (agentvm,) = [each for each in psutil.Process(child.pid).children(True) if each.name() == "agentvm"]
    # Podman's monitor of a container is not a descendant of the program that started it.
    monitors = [each for each in box.processes() if each.name() == "conmon"] if "container" in box.layer else []
    started = {each for root in (agentvm, *monitors) for each in (root, *root.children(True))}
    assert {"haproxy", "dnsmasq", "sh"} <= {each.name() for each in started}
    agentvm.kill()
    assert psutil.wait_procs(started, timeout=30)[1] == []
    assert child.poll() is None
    assert list(box.home.glob(".local/state/agentvm/jail/container-*")) == []
    child.communicate("\n")


def test_no_program_of_the_project_runs_outside_though_it_is_on_the_path(box):
    for name in ("bwrap", "chmod", "dnsmasq", "git", "haproxy", "ldd", "podman", "rm", "true"):
        box.write(f"tools/{name}", f"#!/bin/sh\necho {name} >> /tmp/ran-outside\n", 0o755)
    path = f"{WORK}/tools:tools:{box.env['PATH']}"
    ended = box.run(*box.layer, "--exec", "/bin/sh", "-c", 'echo "$PATH"', env={"PATH": path})
    assert not box.path("/tmp/ran-outside").exists()
    assert ended.returncode == 0, ended.stderr
    assert (ended.stdout == f"{path}\n") == ("jail" in box.layer)
