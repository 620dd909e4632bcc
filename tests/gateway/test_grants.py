"""Timed grants, from the workstation's client to the real proxy."""

import http.client
import json
import queue
import socket
import subprocess
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from agentvm.errors import UnreachableError
from agentvm.guest.gateway import Gateway
from agentvm.spec import slots
from agentvm.waiting import eventually
from tests.support.gateway import GUESTS
from tests.support.standins.internet import FORGE, LAN_SERVER, WEB

NPM, STORE = "registry.npmjs.org", "storage.googleapis.com"
GO_BUCKET, PLAYWRIGHT_BUCKET = "/proxy-golang-org-prod/a.zip", "/chrome-for-testing-public/a.zip"
OWN = {"agent": {"allow": ["listed.example", "playwright"], "services": ["packages"]}, "other": {"allow": []}}


@pytest.fixture(scope="module", autouse=True)
def _policy(running):
    running.apply(OWN)
    yield
    running.apply(GUESTS)


@pytest.fixture
def gateway(bench):
    def run(command, **_):
        return subprocess.run(bench.control_command(*command[5:]), capture_output=True)

    bench.internet.sites.clear()
    for name in (NPM, STORE, "packages.example", "evilunlisted.example", "a.unlisted.example"):
        bench.internet.site(name)
    client = Gateway(SimpleNamespace(open=lambda: None, run=run))
    yield client
    for each in client.report().granted:
        client.revoke(each.guest, each.label)


def is_cut(connection):
    """Return whether the connection ends, after whatever was on its way."""
    connection.settimeout(1)
    deadline = time.monotonic() + 1
    try:
        while connection.recv(65536):
            if time.monotonic() > deadline:
                return False
    except TimeoutError:
        return False
    except OSError:
        pass
    return True


def get(connection, host, path="/"):
    """Make a request, and leave the connection open."""
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply


def endless_site(bench, host):
    """Serve a download that never ends, and return the event of the origin's losing its caller."""
    ended = threading.Event()

    def serve(_):
        try:
            while True:
                yield b"more"
                time.sleep(0.05)
        finally:
            ended.set()

    bench.internet.site(host, serve=serve)
    return ended


def test_grant_opens_its_names_to_its_guest_alone(bench, gateway):
    assert bench.https("unlisted.example") is None
    gateway.grant("agent", "run-1", ["unlisted.example", "*.wild.example"], 600)
    assert bench.https("unlisted.example")
    assert bench.request("GET", "http://unlisted.example/").status == 200
    assert bench.https("a.b.wild.example")
    for name in ("evilunlisted.example", "a.unlisted.example", "wild.example"):
        assert bench.https(name) is None
    assert bench.https("unlisted.example", "other") is None


def test_revoke_cuts_what_only_that_grant_allowed(bench, gateway):
    gateway.grant("agent", "setup-1", ["unlisted.example", "listed.example", "wild.example"], 600)
    gateway.grant("agent", "run-2", [".wild.example"], 600)
    gateway.grant("other", "setup-1", ["unlisted.example"], 600)
    only, listed, shared = map(bench.tls, ("unlisted.example", "listed.example", "wild.example"))
    theirs = bench.tls("unlisted.example", "other")
    gateway.revoke("agent", "setup-1")
    assert is_cut(only)
    assert bench.https("unlisted.example") is None
    for kept in (listed, shared, theirs):
        assert get(kept, "any.example").status == 200


def test_revoking_no_grant_changes_nothing(bench, gateway):
    listed = bench.tls("listed.example")
    gateway.revoke("agent", "run-1")
    assert get(listed, "listed.example").status == 200


def test_second_grant_adds_names_and_sets_the_deadline(bench, gateway):
    gateway.grant("agent", "run-1", ["unlisted.example"], 3600)
    gateway.grant("agent", "run-1", ["npm"], 120)
    assert bench.https("unlisted.example")
    assert gateway.report().exceptions("agent") == ["unlisted.example, npm (run-1), for another 2 min"]
    assert gateway.report().exceptions("other") == []


def test_narrowed_grant_keeps_its_other_connections_and_its_deadline(bench, gateway):
    gateway.grant("agent", "run-1", ["unlisted.example", "wild.example"], 120)
    dropped, kept = bench.tls("unlisted.example"), bench.tls("wild.example")
    gateway.narrow("agent", "run-1", ["wild.example"])
    assert is_cut(dropped)
    assert not is_cut(kept)
    assert gateway.report().exceptions("agent") == ["wild.example (run-1), for another 2 min"]


def test_grant_is_no_drift(bench, gateway):
    gateway.grant("agent", "run-1", ["go", ".wild.example"], 600)
    report = gateway.report()
    assert report.faults(bench.relays) == []
    assert report.with_live_names(bench.relays) == bench.relays


def test_grant_expires_by_itself_and_shadows_no_longer_one(bench, gateway):
    gateway.grant("agent", "run-1", ["a.b.wild.example"], 600)
    gateway.grant("agent", "setup-1", ["unlisted.example", "*.wild.example"], 4)
    granted = bench.tls("unlisted.example")
    timer = (bench.directory / "timers").read_text().splitlines()[-1]
    assert "--on-active=5 " in timer
    assert timer.endswith("gatewayctl.py expire")
    assert eventually(lambda: bench.https("unlisted.example") is None, timeout=30, interval=0.5)
    assert bench.https("a.b.wild.example")
    assert eventually(lambda: len(gateway.report().granted) == 1, timeout=30)
    gateway.expire()
    assert is_cut(granted)


def test_granted_registry_is_read_only_and_its_idle_connection_is_cut(bench, gateway):
    gateway.grant("agent", "setup-1", ["npm"], 600)
    assert bench.request("PUT", f"https://{NPM}/a", body=b"code").verdict == "read-only"
    assert bench.request("PUT", f"http://{NPM}/a", body=b"code").verdict == "read-only"
    assert bench.request("GET", f"https://{NPM}/a", {"Authorization": "Bearer theirs"}).status == 200
    (request,) = bench.internet.requests
    assert "authorization" not in request.headers
    kept_alive = bench.tls(NPM)
    assert get(kept_alive, NPM).read()
    gateway.revoke("agent", "setup-1")
    assert is_cut(kept_alive)


@pytest.mark.parametrize("host", [NPM, "unlisted.example"])
@pytest.mark.parametrize("port", [80, 443])
def test_download_under_way_is_cut_at_both_ends(bench, gateway, host, port):
    ended = endless_site(bench, host)
    gateway.grant("agent", "setup-1", [host], 600)
    connection = bench.tls(host) if port == 443 else bench.connect(slots.WEB, 80)
    assert get(connection, host).status == 200
    gateway.revoke("agent", "setup-1")
    assert is_cut(connection)
    assert ended.wait(10)


@pytest.mark.parametrize("host", [NPM, "unlisted.example"])
def test_download_is_cut_though_the_guest_has_closed_its_half(bench, gateway, host):
    ended = endless_site(bench, host)
    gateway.grant("agent", "setup-1", [host], 600)
    connection = bench.tls(host)
    assert get(connection, host).status == 200
    connection.shutdown(socket.SHUT_WR)
    assert not is_cut(connection)
    gateway.revoke("agent", "setup-1")
    assert is_cut(connection)
    assert ended.wait(10)


def test_granted_registry_brings_its_bucket_and_no_other(bench, gateway):
    gateway.grant("other", "setup-1", ["go"], 600)
    assert bench.request("GET", f"https://{STORE}{GO_BUCKET}", guest="other").status == 200
    for method, path in (("PUT", GO_BUCKET), ("GET", PLAYWRIGHT_BUCKET), ("GET", "/theirs/a.zip")):
        assert bench.request(method, f"https://{STORE}{path}", guest="other").verdict == "not-in-bucket"
    assert bench.request("GET", f"https://{STORE}{GO_BUCKET}").verdict == "not-in-bucket"
    idle = bench.tls(STORE, "other")
    gateway.revoke("other", "setup-1")
    assert is_cut(idle)
    assert bench.https(STORE, "other") is None


@pytest.mark.parametrize(
    ("entry", "host", "own_path", "granted_path"),
    [("go", STORE, PLAYWRIGHT_BUCKET, GO_BUCKET), ("packages.example", "packages.example", "/npm/a", "/elsewhere")],
)
def test_granted_request_on_an_older_connection_is_cut(bench, gateway, entry, host, own_path, granted_path):
    endless_site(bench, host)
    own, borrowed = bench.tls(host), bench.tls(host)
    gateway.grant("agent", "setup-1", [entry], 600)
    assert get(own, host, own_path).status == 200
    assert get(borrowed, host, granted_path).status == 200
    gateway.revoke("agent", "setup-1")
    assert is_cut(borrowed)
    assert not is_cut(own)


def test_form_that_is_held_back_until_after_the_grant_is_refused(bench, gateway):
    connection = bench.tls("packages.example")
    gateway.grant("agent", "setup-1", ["packages.example"], 600)
    connection.sendall(b"POST /elsewhere HTTP/1.1\r\nHost: packages.example\r\nContent-Length: 3\r\n\r\na")
    gateway.revoke("agent", "setup-1")
    connection.sendall(b"=b")
    assert b" 403 " in connection.recv(4096)
    assert bench.internet.requests == []


def test_connection_that_is_still_being_resolved_is_cut(bench, gateway, monkeypatch):
    asked, answer = queue.Queue(), threading.Event()

    class SlowNames(dict):
        def __contains__(self, name):
            asked.put(name)
            return answer.wait(20)

    monkeypatch.setattr(bench.internet, "names", SlowNames(bench.internet.names | {"slow.example": WEB}))
    gateway.grant("agent", "setup-1", ["slow.example"], 600)
    connection = bench.connect(slots.WEB, 80)
    connection.sendall(b"GET / HTTP/1.1\r\nHost: slow.example\r\n\r\n")
    assert asked.get(timeout=10) == "slow.example"
    gateway.revoke("agent", "setup-1")
    answer.set()
    assert is_cut(connection)
    assert bench.https("listed.example")  # The resolver has now answered the earlier question too.
    assert [request.host for request in bench.internet.requests] == ["listed.example"]


def test_forge_ssh_is_granted_and_cut(bench, gateway):
    bench.internet.accept(FORGE, 22, lambda connection: connection.sendall(b"SSH-2.0-forge\r\n") or connection.recv(1))
    bench.internet.site("github.com", FORGE)
    gateway.grant("agent", "setup-1", ["github"], 600)
    connection = bench.connect(bench.ask("github.com")[0], 22)
    assert connection.recv(64) == b"SSH-2.0-forge\r\n"
    gateway.revoke("agent", "setup-1")
    assert is_cut(connection)


def test_granted_name_cannot_lead_to_a_local_address(bench, gateway):
    bench.internet.site("inward.example", LAN_SERVER)
    gateway.grant("agent", "run-1", ["inward.example"], 600)
    assert bench.https("inward.example") is None
    assert bench.logs("agent", "https", "inward.example", "local-address")
    assert bench.internet.callers == []


def test_new_policy_neither_drops_nor_prolongs_a_grant(bench, gateway):
    gateway.grant("agent", "run-1", ["unlisted.example"], 600)
    deadlines, in_old_worker = (bench.directory / "timed-names.map").read_text(), bench.tls("unlisted.example")
    bench.apply(OWN)
    assert (bench.directory / "timed-names.map").read_text() == deadlines
    assert bench.https("unlisted.example")
    assert not is_cut(in_old_worker)
    gateway.revoke("agent", "run-1")
    assert is_cut(in_old_worker)


def test_restart_of_the_proxy_drops_grants(bench, gateway):
    gateway.grant("agent", "run-1", ["unlisted.example"], 600)
    bench.stop()
    bench.start()
    assert bench.https("unlisted.example") is None
    assert gateway.report().granted == []


@pytest.mark.parametrize(("moved", "minutes"), [(-3000, 10), (300, 5)])
def test_setting_the_clock_prolongs_no_grant(bench, gateway, moved, minutes):
    gateway.grant("agent", "run-1", ["unlisted.example"], 600)
    # Moving the date of the deadline one way is the same as setting the clock the other way.
    (stored,) = json.loads((store := bench.directory / "timed.json").read_text())
    store.write_text(json.dumps([stored | {"until": stored["until"] - moved}]))
    gateway.expire()
    deadline = int((bench.directory / "timed-names.map").read_text().split()[1])
    assert deadline - time.time() == pytest.approx(minutes * 60, abs=30)
    timer = (bench.directory / "timers").read_text().rpartition("--on-active=")[2].split()[0]
    assert int(timer) == pytest.approx(minutes * 60, abs=30)


def test_nothing_is_granted_without_a_timer(bench, gateway):
    script = (timer := bench.directory / "systemd-run").read_text()
    timer.write_text("#!/bin/sh\nexit 1\n")
    try:
        with pytest.raises(UnreachableError, match="failed at `grant`"):
            gateway.grant("agent", "run-1", ["unlisted.example"], 600)
    finally:
        timer.write_text(script)
    assert bench.https("unlisted.example") is None


def test_revoke_fails_if_the_proxy_does_not_confirm_it(bench, gateway):
    gateway.grant("agent", "run-1", ["unlisted.example"], 600)
    master, aside = bench.directory / "master.sock", bench.directory / "aside.sock"

    def list_a_worker_that_is_silent():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as caller:
                    if caller.recv(4096) == b"show proc\n":
                        caller.sendall(b"1 worker\n")

    master.rename(aside)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(master))
        listener.listen()
        threading.Thread(target=list_a_worker_that_is_silent, daemon=True).start()
        try:
            with pytest.raises(UnreachableError, match="may still have connections"):
                gateway.revoke("agent", "run-1")
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            aside.replace(master)
    gateway.revoke("agent", "run-1")
    assert bench.https("unlisted.example") is None
