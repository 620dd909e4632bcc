"""Describing the API calls that the fake has answered, for tests that count them."""

import re
from collections import Counter


def profile(requests):
    """Return one line for each kind of call, the most frequent first."""
    kinds = Counter(f"{each.method} {re.sub(r'UPID:[^/]+', 'UPID', each.path)}" for each in requests)
    return "\n".join(f"{count:4} {kind}" for kind, count in kinds.most_common())


def without_repeated_polls(requests):
    """Count a run of identical reads of a task or of the witness's marker once, as its length depends on timing."""
    kept = []
    for each in requests:
        is_poll = not each.is_write and re.search(r"/tasks/UPID.*/status$|/qemu/9\d{8}/firewall/rules$", each.path)
        if not (is_poll and kept and (kept[-1].method, kept[-1].path) == (each.method, each.path)):
            kept.append(each)
    return kept
