"""`python -m benchmarks [--only ROW,...] [--json FILE]`. Exits 1 if a row could not be measured; a miss is a result."""

import argparse
import importlib
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from unittest import mock

from agentvm import files
from agentvm.cli.tables import print_table
from benchmarks.measuring import Medians, measure

# Each module has a generator `rows(wanted)`, which sets up, yields the `Row`s of those names, and clears away.
# A row is measured while its generator waits, so rows can share a booted stack.
MODULES: dict[str, dict[str, float]] = {
    "guests": {
        "rebuild_vs_stock": 0.5,
        "rebuild_vs_qemu": 1.3,
        "warm_vs_cold": 0.25,
        "exec_vs_ssh": 0.7,
        "noop_vs_empty": 2,
    },
    "engine": {"scale_30_vs_3": 3},
    "gateway": {"gateway_vs_direct": 1.4},
}
TARGETS = {name: target for targets in MODULES.values() for name, target in targets.items()}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure each row beside its baseline.")
    parser.add_argument("--only", metavar="ROW,...", type=_names, default=list(TARGETS), help=", ".join(TARGETS))
    parser.add_argument("--json", metavar="FILE", type=_writable, help='write {"<row>": ratio} there')
    options = parser.parse_args(arguments)

    results: dict[str, Medians] = {}
    for module, targets in MODULES.items():
        for name, medians in _measured(module, [name for name in targets if name in options.only]):
            results[name] = medians
            if options.json:  # After each row, so that an interrupted run keeps what it has.
                _write(options.json, results)
    if options.json:
        _write(options.json, results)
    lines = (_line(name, results.get(name)) for name in options.only)
    print_table(("Row", "Time", "Baseline", "Ratio", "Target", "Result"), lines)
    return 0 if results.keys() >= set(options.only) else 1


def _measured(module: str, wanted: list[str]) -> Iterator[tuple[str, Medians]]:
    """A failure is shown, and costs only the rows that depend on what failed."""
    if not wanted:
        return
    try:
        with (
            tempfile.TemporaryDirectory(dir="/var/tmp") as state,  # Scratch projects stay off the user's list.
            mock.patch.dict(os.environ, XDG_STATE_HOME=state),
            closing(importlib.import_module(f"benchmarks.{module}").rows(wanted)) as rows,
        ):
            for row in (row for row in rows if row.name in wanted):
                print(f"{row.name}: {row.runs} runs of each", file=sys.stderr)
                try:
                    yield row.name, measure(row)
                except Exception:
                    traceback.print_exc()
    except Exception:
        traceback.print_exc()


def _line(name: str, medians: Medians | None) -> tuple[object, ...]:
    target = TARGETS[name]
    if not medians:
        return name, "-", "-", "-", target, "failed"
    result = "met" if medians.ratio <= target else "missed"
    return name, f"{medians.subject:.2f} s", f"{medians.baseline:.2f} s", f"{medians.ratio:.2f}", target, result


def _write(path: Path, results: dict[str, Medians]) -> None:
    files.write(path, json.dumps({name: round(each.ratio, 3) for name, each in results.items()}, indent=2) + "\n")


def _names(typed: str) -> list[str]:
    names = [name.strip() for name in typed.split(",")]
    if unknown := [name for name in names if name not in TARGETS]:
        raise argparse.ArgumentTypeError(f"there is no row {unknown[0]!r}; name some of: {', '.join(TARGETS)}")
    return [name for name in TARGETS if name in names]


def _writable(typed: str) -> Path:
    """Found out now, and not after the boots."""
    path = Path(typed).resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise argparse.ArgumentTypeError(f"{typed} cannot be written; name a file in a directory that exists")
    return path


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
