import resource
import socket
import ssl
import sys
from contextlib import ExitStack, suppress

import pytest

from agentvm import process
from agentvm.spec import gateway_machine, slots
from tests.support import stacks
from tests.support.gateway import GUESTS, peak_mib

CONNECTIONS = 500
BLOCK = bytes(range(256)) * 256
ORIGIN, NAME = "203.0.113.13", "load.wild.example"
MAKER = """
import socket, sys
channel = socket.socket(fileno=int(sys.argv[1]))
for _ in range(int(sys.argv[2])):
    socket.send_fds(channel, [b"."], [socket.socket().detach() for _ in range(100)])
"""


def test_500_connections_carry_data_at_once_in_a_quarter_of_the_gateways_memory(bench):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4 * CONNECTIONS), hard))  # Both ends are here.
    bench.internet.netns.ip(f"address add {ORIGIN}/32 dev eth0")
    bench.gateway.ip(f"route add {ORIGIN}/32 dev internet")
    bench.internet.site(NAME, ORIGIN)
    origin = bench.internet.bound(ORIGIN, 443)
    origin.listen()
    origin.settimeout(20)

    # The proxy reads the hello and nothing after it, so the ends need not go through with the handshake.
    session = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent := ssl.MemoryBIO(), False, NAME)
    with suppress(ssl.SSLWantReadError):
        session.do_handshake()
    hello = sent.read()

    with ExitStack() as held:
        pairs = []
        for caller in guests_sockets(bench.guests["agent"]):
            held.enter_context(caller).settimeout(20)
            caller.connect((str(slots.WEB), 443))
            caller.sendall(hello)
            server = held.enter_context(origin.accept()[0])
            server.settimeout(20)
            assert read(server, len(hello)) == hello
            pairs.append((caller, server))
        for senders_first in (pairs, [pair[::-1] for pair in pairs]):
            for number, (sender, _) in enumerate(senders_first):
                sender.sendall(b"%03d" % number + BLOCK)
            for number, (_, receiver) in enumerate(senders_first):
                assert read(receiver, 3 + len(BLOCK)) == b"%03d" % number + BLOCK

        assert len(pairs) == CONNECTIONS
        assert "hello from" in bench.https("listed.example")
        assert bench.ask("listed.example") == [str(slots.WEB)]
        memory = gateway_machine(stacks.isolated()).memory
        assert memory == 512
        assert peak_mib(bench.proxy.pid) + peak_mib(bench.resolver.pid) < memory / 4


@pytest.mark.parametrize(("kind", "port"), [("https", 443), ("http", 80)])
def test_guest_that_hoards_idle_connections_is_refused_and_the_others_are_served(bench, kind, port):
    many = GUESTS | {f"guest-{number}": {} for number in range(27)}
    bench.apply(many, slots=30)
    try:
        with ExitStack() as held:
            for caller in guests_sockets(bench.guests["agent"], 100):
                held.enter_context(caller).connect((str(slots.WEB), port))
            assert ("agent", kind, "-", "too-many") not in bench.log()
            with suppress(ConnectionError):
                assert bench.connect(slots.WEB, port).recv(1) == b""
            assert bench.logs("agent", kind, "-", "too-many")
            assert bench.https("theirs.example", "other")
    finally:
        bench.apply(GUESTS)


def guests_sockets(netns, count=CONNECTIONS):
    """Open all the sockets through one program, since `open_socket` starts a program for each."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = [*netns.enter, sys.executable, "-I", "-S", "-c", MAKER, str(theirs.fileno()), str(count // 100)]
        process.run(command, pass_fds=[theirs.fileno()])
        batches = [socket.recv_fds(ours, 1, 100)[1] for _ in range(count // 100)]
    return [socket.socket(fileno=number) for batch in batches for number in batch]


def read(connection, size):
    with connection.makefile("rb") as stream:
        return stream.read(size)
