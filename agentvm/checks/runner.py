"""Runs the suite, and turns pytest's outcomes into pass, fail and unknown."""

import contextlib
import io
import os
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from unittest import mock

import pytest

from agentvm.checks import EXTRAS_VARIABLE, GUEST_VARIABLE
from agentvm.checks.outcomes import PROVED, LeftOut
from agentvm.errors import AgentvmError, InputError, UnreachableError
from agentvm.guest import status
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import Report
from agentvm.project.layout import STACK_VARIABLE
from agentvm.text import printable, tail

Result = Literal["pass", "fail", "unknown"]
Evidence = Literal["observed", "proved"]

REPORT = pytest.StashKey[Report | None]()


@dataclass(frozen=True)
class Check:
    name: str
    promise: int | None
    result: Result
    guest: str
    detail: str
    # Of a pass or a failure: whether it was tried and watched, or only follows from the rules that are in force.
    evidence: Evidence | None


@dataclass(frozen=True)
class Omission:
    name: str
    promise: int | None
    guest: str
    reason: str


@dataclass
class Verification:
    gateway: Report | None  # It takes the gateway seconds to make, so the caller need not ask again.
    checks: list[Check] = field(default_factory=list)
    left_out: list[Omission] = field(default_factory=list)


@dataclass(frozen=True)
class Selection:
    guest: str | None = None
    extras: Sequence[str] = ()
    promises: Sequence[int] = ()
    words: str = ""  # Part of a check's name.

    def has(self, item: pytest.Function) -> bool:
        return (not self.promises or _promise(item) in self.promises) and self.words.lower() in _name(item)


def verify(deployment: Deployment, selection: Selection, seen: Callable[[Check], None]) -> Verification:
    suite, report = Path(__file__).parent, None
    with contextlib.suppress(UnreachableError):  # The checks will ask again, and say so.
        report = status.gateway_report(deployment)
    found = Verification(report)
    variables = {
        STACK_VARIABLE: deployment.files.name,
        GUEST_VARIABLE: selection.guest or "",
        EXTRAS_VARIABLE: ",".join(selection.extras),
    }
    variables |= {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    # Nothing of the project around us is pytest's to read.
    alone = ["-c", os.devnull, f"--rootdir={suite}", f"--confcutdir={suite}", "-p", "no:cacheprovider"]
    with mock.patch.dict(os.environ, variables), contextlib.redirect_stdout(io.StringIO()) as output:
        ending = pytest.main([str(suite), *alone, "--capture=no", "-vv"], [_Recorder(selection, seen, found)])
    if ending == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise InputError("no check is selected", "run `agentvm verify` by itself to see them all")
    if ending not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise UnreachableError(f"the checks did not run: {tail(output.getvalue(), 5)}", "run `agentvm doctor`")
    if not found.checks:
        first = found.left_out[0]
        raise InputError(f"no check is selected but `{first.name}`, and {first.reason}", "select another")
    return found


class _Recorder:
    def __init__(self, selection: Selection, seen: Callable[[Check], None], found: Verification) -> None:
        self._selection = selection
        self._seen = seen
        self._found = found

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[REPORT] = self._found.gateway

    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        items[:] = filter(self._selection.has, items)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Function, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.when == "call" or (call.when == "setup" and call.excinfo):
            self._record(item, call.excinfo.value if call.excinfo else None)
        return (yield)

    def _record(self, item: pytest.Function, error: BaseException | None) -> None:
        name, promise, guest = _name(item), _promise(item), item.callspec.id
        if isinstance(error, LeftOut):
            self._found.left_out.append(Omission(name, promise, guest, _shown(str(error))))
            return
        result, detail = _judge(error)
        proved = dict(item.user_properties).get(PROVED, "")
        evidence: Evidence | None = None if result == "unknown" else "proved" if proved else "observed"
        self._found.checks.append(check := Check(name, promise, result, guest, _shown(detail or str(proved)), evidence))
        self._seen(check)


def _shown(text: str) -> str:
    return printable(text)[:2000]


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
