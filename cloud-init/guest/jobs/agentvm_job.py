"""Runs one job: its set-up and its agent in one sandbox, and then its tests in another.

The workstation sends each command as a step. See `Job` in agentvm/work/runs/queue.py for the fields.
"""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

import agentvm_handover
from agentvm_account import Account
from agentvm_cache import Cache
from agentvm_checkout import Checkout
from agentvm_claude import SignIn
from agentvm_denials import Denials
from agentvm_homes import TESTING, Homes
from agentvm_login import Login, secrets_of
from agentvm_masking import Mask, guest_secrets
from agentvm_output import Output
from agentvm_sandbox import Sandbox
from agentvm_status import Json, Status

POLL = 0.25
GRACE = 30  # Seconds that a stopped agent gets to save its session and report its cost.
MOST_WAITING = 7 * 24 * 3600  # The longest of a subscription's windows.


class Job:
    def __init__(self, root: Path, dev: Account, homes: Homes, status: Status, order: Json) -> None:
        self._root, self._dev, self._homes, self._status, self._order = root, dev, homes, status, order
        self._name, self._directory = order["home"], f"work/{order['home']}"
        self._secrets = secrets_of(order["agent"])
        self._mask = Mask([*self._secrets, *guest_secrets(root).values()])
        self._output = Output(status.directory, self._mask)
        self._began, self._waited = time.monotonic(), 0.0

    def run(self) -> Json:
        """Return how the job ended."""
        ending = self._in_sandbox(self._name, self._set_up_and_work)
        if ending["step"] == self._order["agent"]["name"]:
            ending |= self._assess(may_test=ending["cause"] != "stopped")
        output = self._output
        return ending | {
            "truncated": output.truncated,
            "disk_full": output.met_full_disk,
            "held": [*output.held.values()],
        }

    def _in_sandbox(self, name: str, work: Callable[[Sandbox], Json]) -> Json:
        began = time.time() - 1  # A second early, since file mtimes lag behind the clock.
        with self._homes.occupy(name) as box, contextlib.ExitStack() as afterwards:
            afterwards.callback(Login(self._root, box).mask_records, self._mask, began, box.temporary_directory)
            checkout = Checkout(box, self._directory, self._homes.note(name, "env-files.json"))
            afterwards.enter_context(checkout.claimed(box.run_directory))
            afterwards.callback(self._output.wait_for_end)
            afterwards.callback(box.stop)
            agentvm_handover.give_keys(self._dev, box, self._order["keys"])
            return work(box)

    def _set_up_and_work(self, box: Sandbox) -> Json:
        order, used = self._order, self._homes.note(self._name, "used")
        keeps_copy, notes = bool(order["tests"]) and not used.exists(), {}
        is_owners_code = order["is_owners_code"] and not used.exists()
        began = "{}.{:09}".format(*divmod(box.run_directory.stat().st_ctime_ns, 10**9))
        if keeps_copy and not order["has_window"]:
            self._homes.keep_untouched(self._name, box)
        if order["setup"]:
            ending = self._set_up(box, has_window=order["has_window"], is_owners_code=is_owners_code)
            if ending["cause"] != "exited" or (ending["status"] and is_owners_code):
                return ending
            notes = {"setup_status": ending["status"]}
        # What only the window could bring has to be in the copy, as it never opens for the agent's commits.
        if keeps_copy and order["has_window"]:
            self._homes.keep_untouched(self._name, box)
            self._homes.note(self._name, "is-set-up").touch()
        if _failed(ending := self._step(box, order["prepared"] | {"input": began})):
            return ending
        agentvm_handover.lend(self._dev, box, order["lent"])
        used.touch()
        os.sync()
        return self._run_agent(box) | notes

    def _run_agent(self, box: Sandbox) -> Json:
        with Denials(self._root, box.user.pw_uid) as denials:
            chores = [lambda: self._output.add_events(denials.new())]
            if self._order["renewal"]:
                sign_in = SignIn(self._dev, box, self._renew_sign_in)
                sign_in.lend()
                chores.append(sign_in.keep_fresh)
            ending = self._step(box, self._order["agent"], chores)
            self._output.add_events(denials.last())
        return ending

    def _set_up(self, box: Sandbox, *, has_window: bool, is_owners_code: bool) -> Json:
        step, cache = self._order["setup"], Cache(self._root, self._order["cache"], box)
        stopped = {"cause": "stopped", "step": step["name"]}
        self._output.say(cache.restore())
        if has_window and not self._wait_for_workstation("open"):
            return stopped
        ending = self._step(box, step)
        if ending["cause"] != "exited" or (ending["status"] and is_owners_code):
            return ending  # The job ends here. After any other set-up, failed or not, the window has to close first.
        if is_owners_code:
            self._output.say(cache.save(self._mask))
        return stopped if has_window and not self._wait_for_workstation("close") else ending

    def _wait_for_workstation(self, gate: str) -> bool:
        """Wait until the workstation has opened or closed `setup_allow`. Return False if the job is stopped first."""
        began = time.monotonic()
        self._status.write("window", {})
        self._show_waiting(gate=gate)
        while not (self._status.has(gate) or self._status.has("stop")):
            time.sleep(POLL)
        self._waited += time.monotonic() - began
        self._show_waiting()
        return self._status.has(gate)

    def _renew_sign_in(self) -> None:
        login = Login(self._root, self._dev)
        with login.start(self._order["renewal"], "/", stdout=subprocess.DEVNULL) as child:
            if not _ends_within(child, 4 * GRACE):
                child.kill()

    def _assess(self, *, may_test: bool) -> Json:
        """Find the commit that the agent left, and test it if it is new."""
        found: Json = {}
        try:
            with tempfile.TemporaryFile(dir=self._status.directory) as parcel:
                with self._homes.visit(self._name) as box:  # What its git filters start must not outlast this.
                    said = box.run(*self._order["result"]).decode(errors="replace")
                    if not (match := re.fullmatch(r"([0-9a-f]{40,64}) (new|old)\n", said)):
                        return found
                    found["result"] = match[1]
                    if not (self._order["tests"] and may_test and match[2] == "new"):
                        return found
                    box.run(*self._order["tests"]["pack"], match[1], stdout=parcel)
                parcel.seek(0)
                found["tests"] = self._test(match[1], parcel)
        except OSError as error:
            if self._order["tests"]:
                found["tests"] = {"cause": "error", "step": str(error)}
        return found

    def _test(self, commit: str, parcel: IO[bytes]) -> Json:
        if not self._homes.note(self._name, "untouched.tar").exists():
            raise OSError("the repository had no `test` when this checkout was made")
        tests, began, notes = self._order["tests"], time.monotonic(), {}
        self._began, self._waited, self._output.log_name = began, 0.0, "tests"  # They have a time limit of their own.

        def work(box: Sandbox) -> Json:
            box.run(*tests["switch"], commit, stdin=parcel)
            if self._order["setup"]:
                ending = self._set_up(box, has_window=False, is_owners_code=False)
                was_set_up = self._homes.note(self._name, "is-set-up").exists()
                if ending["cause"] != "exited" or (ending["status"] and not was_set_up):
                    return ending
                notes["setup_status"] = ending["status"]
            return self._step(box, tests["test"])

        try:
            self._homes.create_for_testing(self._name)
            ending = self._in_sandbox(TESTING, work) | notes | {"seconds": time.monotonic() - began}
            if tests["gather"]:
                self._keep_artifacts(tests["gather"])
            return ending
        finally:
            self._homes.remove(TESTING)

    def _keep_artifacts(self, gather: list[str]) -> None:
        """Move the tests' artifacts to the run's home, from which the workstation fetches them."""
        try:
            with self._homes.visit(TESTING) as box, self._homes.visit(self._name) as own:
                box.run(*gather)
                agentvm_handover.copy(box, own, [".cache/agentvm-artifacts/from-tests"])
        except OSError as error:
            self._output.say([f"The tests' artifacts were not kept: {error}"])

    def _step(self, box: Sandbox, step: Json, chores: Sequence[Callable[[], None]] = ()) -> Json:
        """Run a step, and call each of the chores now and then while it lasts."""
        login = Login(self._root, box)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        child = login.start(step, self._directory, has_secrets=bool(self._secrets), **pipes)
        keep = self._output.keep_events if step["output"] == "events" else self._output.keep_log
        threads = [self._output.read_in_background(keep, child.stdout)]
        threads += [self._output.read_in_background(self._output.keep_log, child.stderr)]
        cause = self._supervise(child, chores)
        for thread in threads:  # Wait only briefly: a server that the step started may keep the pipes open.
            thread.join(2)
        return {"cause": cause, "step": step["name"], "status": child.returncode}

    def _supervise(self, child: subprocess.Popen[bytes], chores: Sequence[Callable[[], None]]) -> str:
        """Wait for the child, ending it on request or at the deadline, and return why it ended."""
        before, shown = time.monotonic(), None
        while not _ends_within(child, POLL):
            now, limit_ends = time.monotonic(), self._output.usage_limit.ends()
            if limit_ends and self._waited < MOST_WAITING:
                self._waited += now - before
            if limit_ends != shown:
                self._show_waiting(limit_ends=limit_ends)
            before, shown = now, limit_ends
            for chore in chores:
                chore()
            if self._status.has("stop"):
                return _end(child, "stopped")
            if now > self._began + self._waited + self._order["timeout"]:  # Waiting does not use up the job's time.
                return _end(child, "time-limit")
        return "exited"

    def _show_waiting(self, **what_for: object) -> None:
        self._status.write("waiting", {"waited": self._waited, **what_for})


def _failed(ending: Json) -> bool:
    return ending["cause"] != "exited" or bool(ending["status"])


def _end(child: subprocess.Popen[bytes], cause: str) -> str:
    os.killpg(child.pid, signal.SIGINT)  # On SIGTERM, an agent may exit without printing its result.
    if not _ends_within(child, GRACE):
        os.killpg(child.pid, signal.SIGKILL)
        _ends_within(child, GRACE)  # A process that traces the child can hide its end until the sandbox closes.
    return cause


def _ends_within(child: subprocess.Popen[bytes], patience: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(patience)
    return child.returncode is not None
