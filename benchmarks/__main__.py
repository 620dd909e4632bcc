"""Run the benchmarks: `python -m benchmarks`. Exits 1 if one could not be measured. A missed target is no error."""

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

from agentvm import files
from agentvm.cli.output import print_table
from benchmarks.measuring import Medians, measure

# For each module, its rows (benchmarks) and each row's target ratio of measured time to baseline time. Its generator
# `rows(wanted)` sets up, yields rows and cleans up. Rows are measured as they are yielded, so they can share a stack.
MODULES: dict[str, dict[str, float | None]] = {
    "guests": {
        "rebuild_vs_stock": 0.5,
        "rebuild_vs_qemu": 1.3,
        "warm_vs_cold": 0.15,
        "exec_vs_ssh": 0.25,
        "noop_vs_empty": 2,
    },
    "daily": {"status_vs_ssh": 1.5, "run_vs_claude": 1.5, "verify_vs_boot": 1},
    "engine": {"scale_30_vs_3": 1.5},
    "gateway": {"gateway_vs_direct": 1.1},
    "registry": {"inspected_vs_direct": 2},
    "node": {"rebuild_vs_qm": None},
}
TARGETS = {name: target for targets in MODULES.values() for name, target in targets.items()}
DEFAULT_ROWS = [name for name in TARGETS if name not in MODULES["node"]]  # Those need a real Proxmox node.


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure each row beside its baseline.")
    parser.add_argument("--only", metavar="ROW,...", type=_row_names, default=DEFAULT_ROWS, help=", ".join(TARGETS))
    parser.add_argument("--json", metavar="FILE", type=_parse_output_path, help='write {"<row>": ratio} there')
    options = parser.parse_args(arguments)

    results: dict[str, Medians] = {}
    for module, targets in MODULES.items():
        for name, medians in _measure_module(module, [name for name in targets if name in options.only]):
            results[name] = medians
            if options.json:  # Writing after each row keeps the results of an interrupted run.
                _write_json(options.json, results)
    if options.json:
        _write_json(options.json, results)
    lines = (_table_row(name, results.get(name)) for name in options.only)
    print_table(("Row", "Time", "Baseline", "Ratio", "Target", "Result"), lines)
    return 0 if results.keys() >= set(options.only) else 1


def _measure_module(module: str, wanted: list[str]) -> Iterator[tuple[str, Medians]]:
    """Measure a module's benchmarks, and yield each result. An error is printed, and the unaffected ones still run."""
    if not wanted:
        return
    try:
        with closing(importlib.import_module(f"benchmarks.{module}").rows(wanted)) as rows:
            for row in (row for row in rows if row.name in wanted):
                print(f"{row.name}: {row.runs} runs of each", file=sys.stderr)
                try:
                    yield row.name, measure(row)
                except Exception:
                    traceback.print_exc()
    except Exception:
        traceback.print_exc()


def _table_row(name: str, medians: Medians | None) -> tuple[object, ...]:
    target = TARGETS[name]
    if not medians:
        return name, "-", "-", "-", target or "-", "failed"
    verdict = (target, "met" if medians.ratio <= target else "missed") if target else ("-", "measured")
    return name, f"{medians.subject:.2f} s", f"{medians.baseline:.2f} s", f"{medians.ratio:.2f}", *verdict


def _write_json(path: Path, results: dict[str, Medians]) -> None:
    files.write(path, json.dumps({name: round(each.ratio, 3) for name, each in results.items()}, indent=2) + "\n")


def _row_names(argument: str) -> list[str]:
    names = [name.strip() for name in argument.split(",")]
    if unknown := [name for name in names if name not in TARGETS]:
        raise argparse.ArgumentTypeError(f"there is no row {unknown[0]!r}; name some of: {', '.join(TARGETS)}")
    return [name for name in TARGETS if name in names]


def _parse_output_path(argument: str) -> Path:
    """Return the path if it can be written, so that a mistake shows before the slow benchmarks run."""
    path = Path(argument).resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise argparse.ArgumentTypeError(f"{argument} cannot be written; name a file in a directory that exists")
    return path


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as state:
        os.environ["XDG_STATE_HOME"] = state  # This keeps scratch projects off the user's list of projects.
        sys.exit(main(sys.argv[1:]))
