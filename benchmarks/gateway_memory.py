"""Measure the peak memory of the gateway's daemons: `python -m benchmarks.gateway_memory`.

A figure is the peak resident memory (VmHWM), summed over a daemon's processes, so pages that they share count twice.
The kernel's buffers for sockets and pipes are not in it.
"""

from collections.abc import Iterator

from agentvm.cli.output import print_table
from agentvm.spec import names
from benchmarks import gateway, registry
from tests.support.gateway import Bench, peak_mib

GUEST_COUNTS = (3, 30)
OWN_NAMES = 50


def allowlists(count: int) -> dict[str, dict[str, list[str]]]:
    """Return that many guests, each with every preset and with names of its own."""
    guests = ["agent", *(f"guest{number}" for number in range(1, count))]
    shared = [*names.presets(), gateway.NAME]
    return {guest: {"allow": [*shared, *(f"site{n}.{guest}.example" for n in range(OWN_NAMES))]} for guest in guests}


def table_rows(count: int) -> Iterator[tuple[object, ...]]:
    """Yield the peaks once the allowlists are loaded, and again after the downloads of the gateway's benchmarks."""
    with Bench() as bench:
        bench.build()
        bench.stop()  # After a reload, the old worker's memory would count until it exits.
        bench.write(allowlists(count), slots=count)
        bench.start()
        yield count, "start", *peaks(bench)
        for row in (gateway.row(bench), registry.row(bench)):
            for _ in range(row.runs):
                row.subject()
        yield count, "downloads", *peaks(bench)


def peaks(bench: Bench) -> list[str]:
    each = [peak_mib(daemon.pid) for daemon in (bench.proxy, bench.resolver, bench.inspector, bench.failover)]
    return [f"{mib:.1f} MiB" for mib in (*each, sum(each))]


if __name__ == "__main__":
    headings = ("Guests", "After", "Proxy", "Resolver", "Inspector", "Failover", "Total")
    print_table(headings, [row for count in GUEST_COUNTS for row in table_rows(count)])
