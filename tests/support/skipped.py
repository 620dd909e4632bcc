"""List the tests that were skipped, by target and reason: `python tests/support/skipped.py DIRECTORY`.

The directory has a JUnit report for each make target that ran, named after it.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree


def skipped_in(report):
    """{reason: {test: how many of its cases}}"""
    found = defaultdict(Counter)
    for case in ElementTree.parse(report).iter("testcase"):
        for skip in case.iter("skipped"):
            # A module that is skipped whole has no class name, and its reason is only in the text.
            whole_module = not case.get("classname")
            reason = skip.text.rpartition("Skipped: ")[2].rstrip("'\")") if whole_module else skip.get("message")
            name = case.get("name").partition("[")[0]
            found[reason][name if whole_module else f"{case.get('classname')}.{name}"] += 1
    return found


def summary(directory):
    lines, total = [], 0
    for report in sorted(directory.glob("*.xml")):
        for reason, tests in sorted(skipped_in(report).items()):
            total += tests.total()
            lines.append(f"make {report.stem} skipped {tests.total()}: {reason}")
            lines += [f"    {test}" + f" ({count} cases)" * (count > 1) for test, count in sorted(tests.items())]
    return [*lines, f"Skipped in all: {total}"]


if __name__ == "__main__":
    print(*summary(Path(sys.argv[1])), sep="\n")
