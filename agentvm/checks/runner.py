"""Runs the suite, and turns pytest's outcomes into pass, fail and unknown."""

import contextlib
import io
import os
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from unittest import mock

import pytest

from agentvm.checks import EXTRAS_VARIABLE, GUEST_VARIABLE
from agentvm.errors import AgentvmError, InputError, UnreachableError
from agentvm.guest import status
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import Report
from agentvm.project.layout import STACK_VARIABLE
from agentvm.text import printable, tail

Result = Literal["pass", "fail", "unknown"]

REPORT = pytest.StashKey[Report | None]()


@dataclass(frozen=True)
class Check:
    name: str
    promise: int | None
    result: Result
    guest: str
    detail: str


@dataclass(frozen=True)
class Selection:
    guest: str | None = None
    extras: Sequence[str] = ()
    promises: Sequence[int] = ()
    words: str = ""  # Part of a check's name.

    def has(self, item: pytest.Function) -> bool:
        return (not self.promises or _promise(item) in self.promises) and self.words.lower() in _name(item)


def verify(
    deployment: Deployment, selection: Selection, seen: Callable[[Check], None]
) -> tuple[list[Check], Report | None]:
    """Returns the gateway's report too, which takes it seconds to make."""
    suite, report = Path(__file__).parent, None
    with contextlib.suppress(UnreachableError):  # The checks will ask again, and say so.
        report = status.gateway_report(deployment)
    recorder = _Recorder(selection, seen, report)
    variables = {
        STACK_VARIABLE: deployment.files.name,
        GUEST_VARIABLE: selection.guest or "",
        EXTRAS_VARIABLE: ",".join(selection.extras),
    }
    variables |= {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    # Nothing of the project around us is pytest's to read.
    alone = ["-c", os.devnull, f"--rootdir={suite}", f"--confcutdir={suite}", "-p", "no:cacheprovider"]
    with mock.patch.dict(os.environ, variables), contextlib.redirect_stdout(io.StringIO()) as output:
        ending = pytest.main([str(suite), *alone, "--capture=no", "-vv"], [recorder])
    if ending == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise InputError("no check is selected", "run `agentvm verify` by itself to see them all")
    if ending not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise UnreachableError(f"the checks did not run: {tail(output.getvalue(), 5)}", "run `agentvm doctor`")
    return recorder.checks, report


class _Recorder:
    def __init__(self, selection: Selection, seen: Callable[[Check], None], report: Report | None) -> None:
        self.checks: list[Check] = []
        self._selection = selection
        self._seen = seen
        self._report = report

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[REPORT] = self._report

    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        items[:] = filter(self._selection.has, items)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Function, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.when == "call" or (call.when == "setup" and call.excinfo):
            result, detail = _judge(call.excinfo.value if call.excinfo else None)
            self.checks.append(Check(_name(item), _promise(item), result, item.callspec.id, printable(detail)[:2000]))
            self._seen(self.checks[-1])
        return (yield)


def _name(item: pytest.Function) -> str:
    return item.originalname.removeprefix("test_").replace("_", " ")


def _promise(item: pytest.Item) -> int | None:
    marker = item.get_closest_marker("promise")
    return marker.args[0] if marker else None


def _judge(error: BaseException | None) -> tuple[Result, str]:
    if error is None:
        return "pass", ""
    if isinstance(error, AssertionError | pytest.fail.Exception):
        return "fail", str(error).partition("\n")[0].removeprefix("assert ")
    # A skip, or a failure to ask, which is never an answer.
    return "unknown", error.cause if isinstance(error, AgentvmError) else str(error)
