"""The base of the fake's mixins: the server's thread, hooks around tasks, and a hook for every change."""

import asyncio
import contextlib
import functools
import threading
import types

from fakepve import FakePve, PveError, TaskError
from fakepve.routing import ok
from fakepve.server import API, USER, params

GIB = 1024**3


def between_requests(method):
    """Run a helper on the server's thread, so that it never sees or makes half a change."""

    @functools.wraps(method)
    def wrapper(self, *args, **kwargs):
        if threading.current_thread() is self.thread:
            return method(self, *args, **kwargs)

        async def call():
            try:
                return method(self, *args, **kwargs)
            finally:
                self._observe()

        return asyncio.run_coroutine_threadsafe(call(), self.loop).result()

    return wrapper


def properties(text):
    """Return the key=value parts of a Proxmox property string."""
    return dict(part.split("=", 1) for part in str(text).split(",") if "=" in part)


def is_on(value):
    return str(value).lower() in ("1", "on", "yes", "true")


class Core(FakePve):
    def __init__(self, settings):
        super().__init__(host="127.0.0.1", port=0)
        self.nodes = {name: {"online": True} for name in settings.nodes}
        self.node = settings.nodes[0]
        self.thread = self.loop = None
        # Exceptions from the fake itself or from a test's callback; `serve` raises them at the end.
        self.crashes = []
        self._hooks = (None, None)

    def _observe(self):
        """Record the cluster's state. This is called before and after anything that can change it."""

    def _enter_node(self, node):
        """Switch to a node's view of the cluster. This is called before any work on that node."""

    def _register_stateful(self, router, prefixes):
        def add_route(method, path, handler):
            # Proxmox ignores a trailing slash, and the plugin sends one when it deletes a VM.
            router.add_route(method, path, handler)
            router.add_route(method, f"{path}/", handler)

        super()._register_stateful(types.SimpleNamespace(add_route=add_route), prefixes)

    async def _generic(self, request):
        # fakepve would report success and store nothing.
        if request.method != "GET":
            raise PveError(501, f"the fake does not model {request.method} {request.path}")
        return await super()._generic(request)

    async def _checked(self, request, handler):
        """Answer with handler(values, user), after the schema's checks that fakepve skips on some routes."""
        user = request[USER]
        match = self.resolve(request, API)
        return ok(await self.answer(request, match, await params(request), user, lambda _, v: handler(v, user)))

    @contextlib.contextmanager
    def _around_task(self, before=None, after=None):
        """Add steps to the task that an inherited handler is about to start."""
        self._hooks = (before, after)
        try:
            yield
        finally:
            self._hooks = (None, None)

    async def task(self, node, ttype, tid, user, body, **options):
        (before, after), self._hooks = self._hooks, (None, None)

        async def steps():
            await self.pause(1)
            self._enter_node(node)
            try:
                if before:
                    before()
                note = await body()
                if after:
                    after()
            except PveError as error:
                raise TaskError(error.message) from error
            finally:
                self._observe()
            return note

        return await super().task(node, ttype, tid, str(user), steps, **options)

    async def _run_task(self, node, kind, subject, user, work, **options):
        async def body():
            return work()

        return await self.task(node, kind, subject, user, body, **options)

    async def _fail_task(self, node, kind, subject, user, message):
        async def body():
            raise TaskError(message)

        return await self.task(node, kind, subject, user, body)
