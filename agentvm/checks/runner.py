"""The runner of `agentvm verify`. It runs the checks with pytest, and reports each as pass, fail or unknown."""

import contextlib
import io
import multiprocessing
import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import pytest

from agentvm.errors import AgentvmError, InputError, UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import GatewayReport
from agentvm.project import StackFiles
from agentvm.spec import Stack
from agentvm.text import printable, tail

Result = Literal["pass", "fail", "unknown"]
Evidence = Literal["observed", "proved"]
Lane = Literal["firewall", "gateway", "guest"]

# A check that analysed firewall rules instead of watching packets stores its reason in this pytest user property.
PROVED = "proved"


class NotApplicable(pytest.skip.Exception):  # type: ignore[name-defined,misc]
    """Raised by a check that does not apply to the guest. A plain skip means that the check was inconclusive."""


@dataclass(frozen=True)
class Inputs:
    """The arguments that the checks get, through pytest's stash."""

    deployment: Deployment
    guest: str | None
    extras: Sequence[str]
    gateway_report: GatewayReport | None = None


INPUTS = pytest.StashKey[Inputs]()


@dataclass(frozen=True)
class Check:
    name: str
    promise: int | None
    result: Result
    guest: str
    detail: str
    # "observed" if the result came from a live test, "proved" if from the firewall rules, None if there is no result.
    evidence: Evidence | None


@dataclass(frozen=True)
class LeftOutCheck:
    name: str
    promise: int | None
    guest: str
    reason: str


@dataclass
class Verification:
    gateway: GatewayReport | None  # Kept for the summary after the checks, since fetching it again takes seconds.
    checks: list[Check] = field(default_factory=list)
    left_out: list[LeftOutCheck] = field(default_factory=list)


@dataclass(frozen=True)
class Selection:
    guest: str | None = None
    extras: Sequence[str] = ()
    promises: Sequence[int] = ()
    words: str = ""  # Part of a check's name.
    lane: Lane | None = None

    def includes(self, item: pytest.Function) -> bool:
        if self.lane:
            return self.lane == _lane_of(item)
        return (not self.promises or _promise_number(item) in self.promises) and self.words.lower() in _check_name(item)


def verify(deployment: Deployment, selection: Selection, on_check: Callable[[Check], None]) -> Verification:
    if selection.promises or selection.words:
        verification = _run_pytest(deployment, selection, on_check)
    else:
        verification = _run_in_lanes(deployment, selection, on_check)
    if not verification.checks:
        first = verification.left_out[0]
        raise InputError(f"no check is selected but `{first.name}`, and {first.reason}", "select another check")
    return verification


def _run_in_lanes(deployment: Deployment, selection: Selection, on_check: Callable[[Check], None]) -> Verification:
    """Run a pytest for each lane, all at once."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        parts = replace(selection, lane="gateway"), replace(selection, lane="guest")
        others = [pool.submit(_run_elsewhere, deployment.files, deployment.stack, part) for part in parts]
        lanes = [_run_pytest(deployment, replace(selection, lane="firewall"), on_check)]
    for other in others:
        lanes.append(other.result())
        for check in other.result().checks:
            on_check(check)
    guests = list(deployment.stack.guests)
    return Verification(
        others[0].result().gateway,
        sorted((each for lane in lanes for each in lane.checks), key=lambda each: guests.index(each.guest)),
        sorted((each for lane in lanes for each in lane.left_out), key=lambda each: guests.index(each.guest)),
    )


def _run_elsewhere(files: StackFiles, stack: Stack, selection: Selection) -> Verification:
    return _run_pytest(Deployment(files, stack), selection, lambda _: None)


def _run_pytest(deployment: Deployment, selection: Selection, on_check: Callable[[Check], None]) -> Verification:
    suite, report = Path(__file__).parent, None
    # If the gateway is unreachable now, the checks that need its report ask for it again, and show the error.
    with contextlib.suppress(UnreachableError):
        report = deployment.gateway_report() if selection.lane in (None, "gateway") else None
    recorder = _Recorder(Inputs(deployment, selection.guest, selection.extras, report), selection, on_check)
    # The user's pytest settings and plugins must not affect the checks. Some can be turned off only in the environment.
    isolation = ["-c", os.devnull, f"--rootdir={suite}", f"--confcutdir={suite}", "-p", "no:cacheprovider"]
    with pytest.MonkeyPatch.context() as environment, contextlib.redirect_stdout(io.StringIO()) as output:
        environment.delenv("PYTEST_ADDOPTS", raising=False)
        environment.delenv("PYTEST_PLUGINS", raising=False)
        environment.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        exit_code = pytest.main([str(suite), *isolation, "--capture=no", "-vv"], [recorder])
    if exit_code == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise InputError("no check is selected", "run `agentvm verify` by itself to see them all")
    if exit_code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise UnreachableError(f"the checks did not run: {tail(output.getvalue(), 5)}", "run `agentvm doctor`")
    return recorder.verification


class _Recorder:
    """A pytest plugin that gives the checks their inputs, selects among them, and records their results."""

    def __init__(self, inputs: Inputs, selection: Selection, on_check: Callable[[Check], None]) -> None:
        self._inputs, self._selection, self._on_check = inputs, selection, on_check
        self.verification = Verification(inputs.gateway_report)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[INPUTS] = self._inputs

    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        items[:] = filter(self._selection.includes, items)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Function, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.when == "call" or (call.when == "setup" and call.excinfo):
            self._record(item, call.excinfo.value if call.excinfo else None)
        return (yield)

    def _record(self, item: pytest.Function, error: BaseException | None) -> None:
        name, promise, guest = _check_name(item), _promise_number(item), item.callspec.id
        if isinstance(error, NotApplicable):
            self.verification.left_out.append(LeftOutCheck(name, promise, guest, _displayable(str(error))))
            return
        result, detail = _result_of(error)
        proved = dict(item.user_properties).get(PROVED, "")
        evidence: Evidence = "proved" if proved else "observed"
        detail = _displayable(detail or str(proved))
        check = Check(name, promise, result, guest, detail, None if result == "unknown" else evidence)
        self.verification.checks.append(check)
        self._on_check(check)


def _displayable(text: str) -> str:
    return printable(text)[:2000]


def _check_name(item: pytest.Function) -> str:
    return item.originalname.removeprefix("test_").replace("_", " ")


def _lane_of(item: pytest.Function) -> Lane:
    """Return the group of checks with which this one takes turns. Those of the firewall share their observers."""
    if "rules" in item.fixturenames:
        return "firewall"
    return "gateway" if item.get_closest_marker("gateway") else "guest"


def _promise_number(item: pytest.Item) -> int | None:
    marker = item.get_closest_marker("promise")
    return marker.args[0] if marker else None


def _result_of(error: BaseException | None) -> tuple[Result, str]:
    if error is None:
        return "pass", ""
    if isinstance(error, AssertionError | pytest.fail.Exception):
        return "fail", str(error).partition("\n")[0].removeprefix("assert ")
    # The check was skipped or could not reach something, so it has no result.
    return "unknown", error.cause if isinstance(error, AgentvmError) else str(error)
