import pytest

from agentvm.spec import slots
from agentvm.waiting import eventually
from tests.support.gateway import GUESTS, exchange
from tests.support.standins.internet import LAN_SERVER


@pytest.fixture(autouse=True)
def _restored(bench):
    yield
    (bench.directory / "open.map").write_text("")
    bench.apply(GUESTS)


def with_agent(**keys):
    return GUESTS | {"agent": GUESTS["agent"] | keys}


def alive(connection):
    try:
        return "hello from" in exchange(connection, "GET / HTTP/1.1\r\nHost: any.example")
    except OSError:
        return False


def test_new_name_works_at_once_and_disturbs_nothing(bench):
    before = bench.tls("listed.example")
    bench.apply(with_agent(allow=["listed.example", "unlisted.example"]))
    assert bench.https("unlisted.example")
    assert alive(before)


def test_removed_name_loses_its_connections_and_no_others(bench):
    oldest = bench.tls("listed.example")
    bench.apply(GUESTS)
    removed, kept, theirs = (
        bench.tls("listed.example"),
        bench.tls("a.b.wild.example"),
        bench.tls("theirs.example", "other"),
    )
    bench.apply(with_agent(allow=["*.wild.example"]))
    assert [alive(connection) for connection in (oldest, removed, kept, theirs)] == [False, False, True, True]


def test_removed_hole_loses_its_connections(bench):
    bench.internet.accept(LAN_SERVER, 11434, lambda connection: connection.sendall(b"open") or connection.recv(1))
    connection = bench.connect(LAN_SERVER, 11434)
    assert connection.recv(4) == b"open"
    bench.apply(with_agent(holes=[]))
    assert connection.recv(4) == b""


@pytest.mark.parametrize(("port", "start"), [(80, b"GET /"), (443, b"\x16\x03")])
def test_caller_that_has_yet_to_name_a_host_does_not_hold_up_a_change(bench, port, start):
    (connection := bench.connect(slots.WEB, port)).sendall(start)
    bench.apply(GUESTS)
    with pytest.raises(ConnectionError):
        connection.sendall(b"more")


def test_loosening_ends_by_itself_with_its_connections(bench):
    bench.control("open", "agent", "4")
    loose, listed = bench.tls("unlisted.example"), bench.tls("listed.example")
    assert bench.https("unlisted.example", "other") is None
    assert bench.logs("agent", "https", "unlisted.example", "allowed")
    assert "--on-active=5" in (bench.directory / "timers").read_text()

    # Before the timer has fired, the proxy has already stopped admitting it.
    assert eventually(lambda: bench.https("unlisted.example") is None, timeout=30, interval=0.5)
    bench.control("expire")
    assert not alive(loose)
    assert alive(listed)
    assert bench.report().loosened == {}


def test_loosening_is_reported_and_can_be_ended(bench):
    bench.control("open", "agent", "1800")
    assert bench.report().exceptions("agent") == ["every public name, for another 30 min"]
    bench.control("open", "agent", "0")
    assert bench.https("unlisted.example") is None


def test_report_names_what_was_changed_by_hand(bench):
    assert bench.report().faults(bench.relays) == []
    with (bench.files / "exact.acl").open("a") as listed:
        listed.write("evil.example@agent\n")
    bench.control("reload")
    bench.gateway.run("nft", "flush chain inet gateway forward")
    assert bench.report().faults(bench.relays) == [
        "the gateway's packet filter is not the declared one",
        "the gateway's exact.acl has an unexpected `evil.example@agent`",
        "the gateway's exact.acl is not the declared one",
    ]
