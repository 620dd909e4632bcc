"""Print each command's cost at the usual size and at ten times that: `python -m benchmarks.growth [WORKLOAD]...`."""

import sys
from collections.abc import Callable
from dataclasses import astuple

from benchmarks.growth import workloads
from benchmarks.growth.workstation import Cost, Workstation, new_workstation

Workload = Callable[[Workstation, int], workloads.Costs]

WORKLOADS: dict[str, Workload] = {
    each.__name__: each
    for each in (workloads.guests, workloads.records, workloads.repository, workloads.log, workloads.gateway)
}


def measure(workload: Workload, scale: int) -> dict[str, Cost]:
    with new_workstation() as station:
        return dict(workload(station, scale))


def row(command: str, usual: Cost, tenfold: Cost) -> str:
    figures = zip(astuple(usual), astuple(tenfold), (2, 2, 0), strict=True)
    cells = [f"{small:.{digits}f} / {large:.{digits}f} | {large / small:.1f}" for small, large, digits in figures]
    return f"| {' | '.join([command, *cells])} |"


def main(names: list[str]) -> None:
    if unknown := set(names) - WORKLOADS.keys():
        sys.exit(f"There is no workload named {min(unknown)}. Choose from {', '.join(WORKLOADS)}.")
    print(
        "| Command | Processor seconds | Ratio | Wall seconds | Ratio | Peak MiB | Ratio |", "|---" * 7 + "|", sep="\n"
    )
    for workload in map(WORKLOADS.__getitem__, names or WORKLOADS):
        usual, tenfold = measure(workload, 1), measure(workload, 10)
        print(f"| **{workload.__doc__}** |" + " |" * 6)
        for command in usual:
            print(row(command, usual[command], tenfold[command]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
