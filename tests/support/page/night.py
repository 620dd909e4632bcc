"""A made-up night of runs, for the page's tests and the README's picture."""

from agentvm import files
from agentvm.work.runs import record
from agentvm.work.runs.record import Artifact, Contact, Hosts
from tests.support.page.store import called, said

IMPORTER = """\
def import_all(paths, store):
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(parse, path) for path in paths]
        for job in as_completed(jobs):
            store.add(job.result())
    return store.count()
"""
FIXED_IMPORTER = """\
def import_all(paths, store):
    with ThreadPoolExecutor() as pool:
        # A later file overrides an earlier one, so the order matters.
        for orders in pool.map(parse, paths):
            store.add(orders)
    return store.count()
"""
ANSWER = """\
The test was right: import_all stored the files in the order in which their threads finished, so an older order \
sometimes overwrote a newer one. It now keeps the order of the paths, and still parses in parallel.
The test failed 14 times in 200 before the change, and 0 times in 200 after it."""
FAILURE = """\
FAIL src/cart.test.ts > rounds the total to cents
AssertionError: expected 19.989999 to be 19.99

Tests  1 failed | 86 passed (87)
"""


def _work(seconds):
    """Return the events of a run that reads, tries, edits and tries again."""
    reads = [("Read", "shop/importer.py", share) for share in (5, 7, 8, 10, 14, 16, 33, 35, 38, 41, 62)]
    searches = [("Grep", "as_completed", share) for share in (6, 12, 31, 36)]
    tries = [
        ("Bash", "pytest tests/test_import.py", share) for share in (3, 19, 23, 27, 45, 54, 58, 71, 79, 87, 93, 96)
    ]
    edits = [("Edit", "shop/importer.py", share) for share in (43, 50, 52, 66, 68)]
    events = [said("I will run the test many times, to see how it fails.", 5)]
    for name, subject, share in sorted([*reads, *searches, *tries, *edits], key=lambda call: call[2]):
        fails = share in (19, 27, 45)
        output = "1 failed, 11 passed" if fails else "12 passed" if name == "Bash" else IMPORTER
        events += called(name, subject, output, seconds * share / 100, is_error=fails)
    return [*events, said(ANSWER, seconds - 5)]


def _hosts(seconds, *denied):
    reached = [
        Contact(name="api.anthropic.com", verdict="allowed", count=41, first=seconds * 0.02, last=seconds * 0.99),
        Contact(name="pypi.org", verdict="allowed", count=6, first=1, last=seconds * 0.02),
    ]
    return Hosts(
        reached=reached,
        denied=[
            Contact(
                name=name,
                verdict="not-listed",
                count=3,
                allow=f"agentvm allow --stack home --guest agent {name}",
                first=seconds * 0.2,
                last=seconds * 0.28,
            )
            for name in denied
        ],
    )


def _lines(count, word):
    return "".join(f"{word} {number}\n" for number in range(count))


def add_night(store):
    def add(run, prompt, minutes, cost, *denied, **fields):
        hosts, events = _hosts(minutes * 60, *denied), _work(minutes * 60)
        store.add(run, prompt, minutes=minutes, cost_usd=cost, turns=34, hosts=hosts, events=events, **fields)

    add(
        *("3fa9c1", "Find why the import test is flaky, and fix it", 38, 1.84, "telemetry.example.com"),
        repo="shop",
        before={"shop/importer.py": IMPORTER},
        after={"shop/importer.py": FIXED_IMPORTER},
        answer=ANSWER,
        tests=record.Tests(outcome="passed", seconds=48),
        artifacts=[Artifact(path="coverage.xml", size=48_000)],
    )
    files.write(store.records.test_log("3fa9c1"), "212 passed in 47.6s\n")
    add(
        *("b27e04", "Add CSV export to the orders page", 84, 4.12),
        repo="shop",
        start=40,
        before={"shop/orders.py": _lines(9, "old")},
        after={
            "shop/orders.py": _lines(118, "new"),
            "tests/test_orders.py": _lines(64, "test"),
            "pyproject.toml": "\n",
        },
        answer="The orders page has an Export button, which streams the filtered orders as CSV.",
        tests=record.Tests(outcome="passed", seconds=51, changed=["tests/test_orders.py"]),
    )
    files.write(store.records.test_log("b27e04"), "219 passed in 50.9s\n")
    add(
        *("91d5aa", "Move the cart's prices to integer cents", 66, 3.05),
        repo="site",
        guest="web",
        start=1,
        before={"src/cart.ts": _lines(41, "old")},
        after={"src/cart.ts": _lines(57, "new")},
        answer="Prices are now integers throughout the cart. All tests pass.",
        tests=record.Tests(outcome="failed", detail="the script exited with status 1", seconds=22),
    )
    files.write(store.records.test_log("91d5aa"), FAILURE)
    add(
        *("c8f310", "Upgrade the site to the new router", 120, 6.4, "cdn.example.net"),
        repo="site",
        guest="web",
        start=69,
        outcome="time-limit",
        detail="its 2h ran out",
        before={"src/routes.ts": _lines(88, "old")},
        after={"src/routes.ts": _lines(131, "new")},
    )
    add(
        *("5e60b7", "Check the refund code for rounding errors", 27, 0.71),
        repo="shop",
        start=126,
        outcome="no-changes",
        detail="it finished, and changed nothing",
        answer="Refunds use Decimal throughout, and I found no rounding error.",
    )
    add(
        *("e41c9d", "Document the webhooks API", 45, 1.37),
        repo="shop",
        start=155,
        after={"docs/webhooks.md": _lines(96, "text")},
        answer="docs/webhooks.md describes each event, with its payload and its retries.",
        tests=record.Tests(outcome="passed", seconds=47),
    )
    files.write(store.records.test_log("e41c9d"), "212 passed in 46.8s\n")
