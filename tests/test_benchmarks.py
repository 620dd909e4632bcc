"""The runner of `make bench`, tested with rows that return fixed times."""

import json
import sys
from types import SimpleNamespace

import pytest

from benchmarks import __main__ as bench
from benchmarks.measuring import Medians, Row, measure


def test_a_row_and_its_baseline_are_timed_alternately():
    clock = iter([1, 10, 9, 30, 2, 20])
    assert measure(Row("row", clock.__next__, clock.__next__)) == Medians(2, 20)


def test_a_failure_loses_no_other_row(monkeypatch, tmp_path, capsys):
    cleared = []

    def guests(wanted):
        try:
            yield Row("rebuild_vs_stock", lambda: 1 / 0, lambda: 1)
            yield Row("rebuild_vs_qemu", lambda: 3, lambda: 2)
            raise OSError("no boot")
        finally:
            cleared.append(wanted)

    def gateway(wanted):
        yield Row("gateway_vs_direct", lambda: 21, lambda: 20)

    for rows in (guests, gateway):
        monkeypatch.setitem(sys.modules, f"benchmarks.{rows.__name__}", SimpleNamespace(rows=rows))
    wanted = ["rebuild_vs_stock", "rebuild_vs_qemu", "exec_vs_ssh"]
    assert bench.main(["--only", ",".join([*wanted, "gateway_vs_direct"]), "--json", str(tmp_path / "out")]) == 1
    assert json.loads((tmp_path / "out").read_text()) == {"rebuild_vs_qemu": 1.5, "gateway_vs_direct": 1.05}
    out, err = capsys.readouterr()
    assert [line.split()[-1] for line in out.splitlines()[1:]] == ["failed", "missed", "failed", "met"]
    assert "ZeroDivisionError" in err
    assert "no boot" in err
    assert cleared == [wanted]


@pytest.mark.parametrize("arguments", [["--only", "speed"], ["--json", "."], ["--json", "no/such/place.json"]])
def test_bad_arguments_are_refused_before_anything_runs(arguments):
    with pytest.raises(SystemExit, match="2"):
        bench.main(arguments)
