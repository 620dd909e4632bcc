"""A client for the Proxmox API. It verifies TLS, retries where that is safe, and waits for the tasks it starts."""

import json
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import requests

from agentvm import progress, readings
from agentvm.engine.cli import TOKEN_VARIABLE
from agentvm.errors import AgentvmError, FailedError, InputError, UnreachableError
from agentvm.hosts.proxmox.trust import tls
from agentvm.hosts.vm import LONGEST_AGENT_REPLY
from agentvm.text import tail
from agentvm.waiting import eventually

Entry = Mapping[str, Any]  # A JSON object from the API, such as one item of a listing.

TOKEN_FIX = f'set {TOKEN_VARIABLE}, or run `eval "$(agentvm env)" && pulumi config set --secret agentvm:token`'
SLOW_TASK_FIX = "find it in the node's task log, and try again when it has ended"

TIMEOUTS = (10, 60)  # Seconds to connect, and to get a reply. Long work runs as a task, which is polled.
TASK_TIMEOUT = 1800
BACKUP_TIMEOUT = 1800.0
BACKUP_INTERVAL = 2.0
MAX_IDLE_SECONDS = 2
PAUSES: tuple[float, ...] = (0.5, 1, 2, 4)  # Seconds to sleep before each retry.

TOKEN_PATTERN = re.compile(r"(?:PVEAPIToken=)?([^\s!=]+@[\w.-]+)!([\w.-]+)=([!-~]+)", re.ASCII)
# A call that failed to get a lock is safe to retry: Proxmox takes the lock before it changes anything.
_LOCK_ERROR = re.compile(r"can't lock file|got lock request timeout|cfs-lock|is locked")
_VM_PATH = re.compile(r"/nodes/[^/]+/qemu/\d+")
# Proxmox reports a missing object with status 500. Unlike other 500 errors, these are not worth retrying.
_NOT_FOUND_ERROR = re.compile(r"does not exist|no such|not found", re.IGNORECASE)


class GuestConfigs(NamedTuple):
    current: dict[str, Any]
    at_next_start: dict[str, Any]


class ApiError(FailedError):
    """Proxmox refused a request, or a task failed. For a failed task, `status` is 0."""

    status = 0
    reason = ""

    @property
    def is_not_found(self) -> bool:
        return bool(_NOT_FOUND_ERROR.search(self.reason))


class SlowTaskError(UnreachableError):
    """The wait for a task timed out, and the task is still running on the node."""


class Api:
    """A session with one Proxmox endpoint. Paths are written as in its API viewer: `api.get("/nodes/pve/qemu")`."""

    def __init__(self, endpoint: str, token: str, ca_file: Path | None = None) -> None:
        if not (parts := TOKEN_PATTERN.fullmatch(token.strip())):
            raise InputError("the API token is not of the form user@realm!name=secret", TOKEN_FIX)
        user, name, self._secret = parts.groups()
        self.endpoint = endpoint
        self.ca_file = ca_file
        self.token_id = f"{user}!{name}"
        self.on_first_success: Callable[[], None] | None = None  # Called when the endpoint first accepts the token.
        self._base = f"https://{urlsplit(endpoint).netloc}/api2/json"
        self._session = requests.Session()
        self._session.headers["Authorization"] = f"PVEAPIToken={self.token_id}={self._secret}"
        self._session.mount("https://", tls.Adapter(tls.context(ca_file)))
        # With trust_env on, requests would search the environment and ~/.netrc again for every call.
        self._session.trust_env = False
        self._session.proxies = requests.utils.get_environ_proxies(self._base)
        self._last_used = time.monotonic()

    def get(self, path: str, /, **params: Any) -> Any:
        return self.get_with_metadata(path, **params)["data"]

    def get_with_metadata(self, path: str, /, **params: Any) -> dict[str, Any]:
        """Return the whole reply: `data` and the keys beside it, such as a network's pending `changes`."""
        question = (self.endpoint, self.token_id, path, repr(sorted(params.items())))
        reply: dict[str, Any] = readings.read(
            question, lambda: _retry(lambda: self._send("GET", path, params), _is_transient)
        )
        return reply

    def get_if_exists(self, path: str) -> Any:
        """Like `get`, but return None if Proxmox says that there is no such object."""
        try:
            return self.get(path)
        except ApiError as error:
            if not error.is_not_found:
                raise
            return None

    def guest_configs(self, guest_path: str) -> GuestConfigs:
        """Return a VM's or a container's configurations, from one call. They are empty if there is no such guest."""
        entries = self.get_if_exists(f"{guest_path}/pending") or []
        current = {entry["key"]: entry["value"] for entry in entries if entry.get("value") is not None}
        changed = {entry["key"]: entry["pending"] for entry in entries if entry.get("pending") is not None}
        deleted = {entry["key"] for entry in entries if entry.get("delete")}
        return GuestConfigs(current, {key: value for key, value in (current | changed).items() if key not in deleted})

    def post(self, path: str, /, **params: Any) -> Any:
        return self._write("POST", path, params)

    def post_with_timeout(self, seconds: float, path: str, /, **params: Any) -> Any:
        return self._write("POST", path, params, seconds)

    def call_guest_agent(self, method: str, path: str, /, **params: Any) -> object:
        """Call a VM's guest agent once. Its reply is untrusted, so it is capped in size and never awaited as a task."""
        return self._send(method, path, params, LONGEST_AGENT_REPLY)["data"]

    def put(self, path: str, /, **params: Any) -> Any:
        return self._write("PUT", path, params)

    def delete(self, path: str, /, **params: Any) -> Any:
        return self._write("DELETE", path, params)

    def task_log(self, upid: str) -> list[str]:
        return [line["t"] for line in self.get(f"/nodes/{upid.split(':')[1]}/tasks/{quote(upid, safe='')}/log")]

    def running_tasks(self, node: str, **filters: Any) -> list[dict[str, Any]]:
        """List the tasks that this token started and that are still running."""
        tasks = self.get(f"/nodes/{node}/tasks", source="active", **filters)
        return [task for task in tasks if f":{self.token_id}:" in task["upid"] and not task.get("endtime")]

    def await_task(self, upid: str, timeout: float | None = None) -> None:
        """Wait for a task to end, and raise if it failed. Proxmox reports most errors only in the task."""
        _, node, _, _, _, kind, subject, *_ = upid.split(":")
        path, task = f"/nodes/{node}/tasks/{quote(upid, safe='')}/status", f"{kind} {subject}".strip()
        deadline, pause = time.monotonic() + (timeout or TASK_TIMEOUT), 0.02
        while (state := self.get(path))["status"] != "stopped":
            if time.monotonic() > deadline:
                raise SlowTaskError(f"the task `{task}` on {node} has not ended", SLOW_TASK_FIX)
            time.sleep(pause := min(2 * pause, 1))
            readings.forget()
        if not re.fullmatch(r"OK|WARNINGS: \d+", outcome := str(state.get("exitstatus"))):
            raise self._api_error(f"the task `{task}` on {node}", 0, outcome)
        self.print_task_warnings(upid, outcome)

    def print_task_warnings(self, upid: str, outcome: str) -> None:
        """Print a finished task's warnings. Some failures, such as a disk that was not deleted, show only there."""
        _, node, _, _, _, kind, subject, *_ = upid.split(":")
        if outcome.startswith("WARNINGS"):
            for line in [line for line in self.task_log(upid) if line.startswith("WARN: ")] or [outcome]:
                progress.say(f"warning: the task `{kind} {subject}` on {node}: {tail(line.removeprefix('WARN: '))}")

    def await_backup(self, vm_path: str) -> None:
        """Wait until no backup locks the VM. This polls the lock, since the token cannot see the backup's task."""

        def backup_has_ended() -> bool:
            return bool(self.guest_configs(vm_path).at_next_start.get("lock") != "backup")

        if backup_has_ended():
            return
        vmid = vm_path.rpartition("/")[2]
        progress.say(f"VM {vmid} is locked by a backup; waiting for it to end.")
        if not eventually(backup_has_ended, timeout=BACKUP_TIMEOUT, interval=BACKUP_INTERVAL):
            raise FailedError(
                f"VM {vmid} is still locked by a backup, after {BACKUP_TIMEOUT / 60:.0f} minutes",
                f"try again when the backup has ended; if the node's task log shows none, run `qm unlock {vmid}` there",
            )

    def _write(self, method: str, path: str, params: dict[str, Any], timeout: float | None = None) -> Any:
        """Send a request that changes something, and wait for its task if it starts one. Retry on a lock error."""

        def attempt() -> Any:
            data = self._send(method, path, params)["data"]
            if isinstance(data, str) and data.startswith("UPID:"):
                self.await_task(data, timeout)
            return data

        def attempt_after_backup() -> Any:
            try:
                return attempt()
            except ApiError as error:
                if "is locked (backup)" not in error.reason or not (vm_path := _VM_PATH.match(path)):
                    raise
            self.await_backup(vm_path[0])
            return attempt()

        return _retry(attempt_after_backup, _is_lock_error)

    def _send(self, method: str, path: str, params: dict[str, Any], limit: int | None = None) -> dict[str, Any]:
        """Send one request and return the decoded reply. Tuple parameters are file uploads; None ones are omitted."""
        if method != "GET":
            readings.forget()
        values = {key: int(value) if isinstance(value, bool) else value for key, value in params.items()}
        files = {key: values.pop(key) for key, value in params.items() if isinstance(value, tuple)}
        options: dict[str, Any] = {"data": values, "files": files} if method in ("POST", "PUT") else {"params": values}
        options |= {"timeout": TIMEOUTS, "allow_redirects": False, "stream": True}
        # Reconnect if idle: Proxmox drops idle connections, and a POST that fails midway cannot safely be repeated.
        if time.monotonic() - self._last_used > MAX_IDLE_SECONDS:
            self._session.close()
        self._last_used = time.monotonic()
        try:
            with self._session.request(method, self._base + path, **options) as response:
                body = _read_body(response, limit)
        except requests.RequestException as error:
            raise self._connection_error(error) from None
        try:
            reply = json.loads(body)
        except (ValueError, RecursionError):
            reply = None
        if response.status_code != 200:
            details = reply if isinstance(reply, dict) else {}
            # Prefer the message in the body, since a reverse proxy may replace the one in the HTTP status line.
            reason = f"{str(details.get('message') or response.reason).strip()} {details.get('errors') or ''}"
            raise self._api_error(f"{method} {path}", response.status_code, reason)
        if not isinstance(reply, dict) or "data" not in reply:
            raise InputError(f"{self.endpoint} does not answer as Proxmox does", "check host.endpoint")
        if callback := self.on_first_success:
            self.on_first_success = None
            callback()
        return reply

    def _api_error(self, what: str, status: int, reason: str) -> ApiError:
        reason = tail(reason.replace(self._secret, "...").replace("\n", " "))
        if status == 401:
            error = ApiError(
                f"Proxmox does not accept the token {self.token_id}",
                f"its secret is the `value` that `pveum user token add` printed; if it was replaced, {TOKEN_FIX}",
            )
        elif missing := re.search(r"Permission check failed \((/[^,]*), ([^)]+)\)", reason):
            error = ApiError(
                f"the token {self.token_id} lacks {missing[2]} on {missing[1]}",
                "run `agentvm doctor`, which prints the `pveum` commands that grant the privilege",
            )
        elif "is locked" in reason:
            error = ApiError(f"{what} failed: {reason}", "let that task end; if none runs, `qm unlock` it on the node")
        else:
            error = ApiError(f"{what} failed: {reason}", "try again; if it fails again, run `agentvm doctor`")
        error.status, error.reason = status, reason
        return error

    def _connection_error(self, error: requests.RequestException) -> AgentvmError:
        if isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
            why = re.search(r"certificate verify failed: (.+?)\.? \(_ssl", str(error))
            fix = "if the node's /etc/pve/pve-root-ca.pem has changed, run `agentvm trust`; else check both clocks"
            if not self.ca_file:  # There is no stack, so no pinned CA that `agentvm trust` could renew.
                fix = "pass a copy of the node's /etc/pve/pve-root-ca.pem with --ca-file"
            return InputError(
                f"the certificate of {self.endpoint} is not trusted" + (f": {why[1]}" if why else ""),
                "write a name or address that it lists as host.endpoint" if "mismatch" in str(error) else fix,
            )
        if isinstance(error, requests.exceptions.ProxyError):
            return UnreachableError(
                f"{self.endpoint} cannot be reached through the proxy that HTTPS_PROXY names",
                f"add {urlsplit(self.endpoint).hostname} to NO_PROXY",
            )
        how = "did not answer in time" if isinstance(error, requests.Timeout) else "cannot be reached"
        return UnreachableError(f"{self.endpoint} {how}", "check host.endpoint, and that the node is on")


def _read_body(response: requests.Response, limit: int | None) -> bytearray:
    body = bytearray()
    for chunk in response.iter_content(1 << 16):
        body += chunk
        if limit and len(body) > limit:
            raise UnreachableError(
                f"the guest agent's reply is over {limit} bytes", "try again, or roll the guest back"
            )
    return body


def _retry(attempt: Callable[[], Any], should_retry: Callable[[AgentvmError], bool]) -> Any:
    for pause in PAUSES:
        try:
            return attempt()
        except AgentvmError as error:
            if not should_retry(error):
                raise
        time.sleep(pause)
    return attempt()


def _is_transient(error: AgentvmError) -> bool:
    if isinstance(error, ApiError):
        return error.status >= 500 and error.status != 501 and not error.is_not_found
    return isinstance(error, UnreachableError)


def _is_lock_error(error: AgentvmError) -> bool:
    return isinstance(error, ApiError) and bool(_LOCK_ERROR.search(error.reason))
