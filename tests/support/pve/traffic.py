"""The request log, and faults injected into requests."""

import asyncio
import dataclasses
import re
import time
from collections.abc import Callable

from aiohttp import web
from fakepve import PveError, errors
from fakepve.routing import ok
from fakepve.server import API, USER, error, params

from tests.support.pve.core import Core
from tests.support.pve.files import read_upload

FAULTS = ("5xx", "lock", "timeout", "task")


@dataclasses.dataclass
class Request:
    time: float
    method: str
    path: str  # Without /api2/json.
    user_agent: str
    params: dict = dataclasses.field(default_factory=dict)
    status: int | None = None  # None until it is answered.
    reason: str = ""

    @property
    def is_write(self):
        return self.method != "GET"


@dataclasses.dataclass
class Fault:
    kind: str | None
    write: int | None
    after: bool
    method: str | None = None
    path: str = ""
    times: float = 1
    status: int = 500
    seconds: float = 30
    callback: Callable | None = None
    # The requests that the fault was applied to, so that a test can check that there were some.
    hits: list = dataclasses.field(default_factory=list)
    _seen: int = 0

    def applies_to(self, request):
        if len(self.hits) >= self.times or self.method not in (None, request.method):
            return False
        if not re.search(self.path, request.path) or (self.write and not request.is_write):
            return False
        self._seen += 1
        if self._seen < (self.write or 1):
            return False
        self.hits.append(request)
        return True


class Traffic(Core):
    def __init__(self, settings):
        super().__init__(settings)
        self.log, self.faults = [], []
        self.behind_proxy = False
        self._in_flight = {}
        self._watches_reads = settings.watches_reads

    @property
    def writes(self):
        return [request for request in self.log if request.is_write]

    def inject(self, kind, *, write=None, after=False, **options):
        """Fail the n-th write from now, or the next request that fits `method` and the regex `path`.

        With `after`, the request takes effect first. `times` repeats the fault and `status` chooses the 5xx.
        A timeout hangs for `seconds` or until the client leaves. A call that starts no task answers a
        "task" fault with a 500.
        """
        if kind not in FAULTS:
            raise ValueError(f"{kind!r} is not one of {FAULTS}")
        self.faults.append(Fault(kind, write, after, **options))
        return self.faults[-1]

    def at_write(self, write, callback, *, after=False, drop=False, **options):
        """Hold the n-th write from now while callback(request) runs in a thread of its own.

        With `drop` it is then answered 500, and without `after` never takes effect: as if the client that
        the callback killed had not got to send it.
        """
        self.faults.append(Fault("5xx" if drop else None, write, after, callback=callback, **options))
        return self.faults[-1]

    @web.middleware
    async def _middleware(self, request, handler):
        agent = request.headers.get("User-Agent", "")
        entry = Request(time.monotonic(), request.method, errors.strip_prefix(request.path), agent)
        self.log.append(entry)
        self._in_flight[id(request)] = entry
        try:
            response = await super()._middleware(request, handler)
        except web.HTTPNotFound:
            response = error(501, f"Method '{entry.method} {entry.path}' not implemented")
        finally:
            del self._in_flight[id(request)]
        if self.behind_proxy:
            response.set_status(response.status)
        entry.status, entry.reason = response.status, response.reason
        return response

    async def _answer(self, request, handler, generic, path_node):
        entry = self._in_flight[id(request)]
        try:
            upload = request.content_type == "multipart/form-data"
            entry.params = (await read_upload(request))[0] if upload else await params(request)
            matching = [fault for fault in list(self.faults) if fault.applies_to(entry)]
            if failure := await self._apply_faults([f for f in matching if not f.after], request, entry):
                return failure[0]
            if is_watched := entry.is_write or self._watches_reads:
                self._observe()  # A test may have changed the cluster by hand.
            response = await super()._answer(request, handler, generic, path_node)
            if is_watched:
                self._observe()
            failure = await self._apply_faults([f for f in matching if f.after], request, entry)
            return failure[0] if failure else response
        except PveError as refusal:
            return error(refusal.status, refusal.message, refusal.errors)
        except web.HTTPException:
            raise
        except Exception as crash:
            self.crashes.append(crash)
            raise

    async def _apply_faults(self, faults, request, entry):
        for fault in faults:
            if fault.callback:
                await asyncio.to_thread(fault.callback, entry)
        return [await self._failure(fault, request) for fault in faults if fault.kind]

    async def _failure(self, fault, request):
        match = self.resolve(request, API)
        vmid = match.params.get("vmid", "") if match else ""
        if fault.kind == "lock":
            if vmid:
                return error(500, f"can't lock file '/var/lock/qemu-server/lock-{vmid}.conf' - got timeout")
            return error(500, "cfs-lock 'file-user_cfg' error: got lock request timeout")
        if fault.kind == "timeout":
            deadline = time.monotonic() + fault.seconds
            while time.monotonic() < deadline and request.transport and not request.transport.is_closing():
                await asyncio.sleep(0.02)
            return error(596, "Connection timed out")
        returns = match.methods.get(request.method, {}).get("returns", {}) if match else {}
        if fault.kind == "task" and request.method != "GET" and returns.get("type") == "string":
            node, kind = match.params.get("node", self.node), errors.task_type(match.template)
            return ok(await self._fail_task(node, kind, vmid, request[USER], "injected failure"))
        return error(fault.status, "injected failure")
