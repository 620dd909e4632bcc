"""The Proxmox API: verified, patient, and with errors that say what to do."""

import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests
from proxmoxer import ProxmoxAPI

from agentvm import progress
from agentvm.engine.cli import TOKEN_VARIABLE
from agentvm.errors import AgentvmError, FailedError, InputError, UnreachableError
from agentvm.hosts.proxmox import tls
from agentvm.hosts.vm import LONGEST_AGENT_REPLY
from agentvm.text import tail
from agentvm.waiting import eventually

TOKEN_FIX = f'set {TOKEN_VARIABLE}, or run `eval "$(agentvm env)" && pulumi config set --secret agentvm:token`'

TIMEOUTS = (10, 60)  # To connect, and for a reply. Long work is a task, which is polled.
TASK_TIMEOUT = 1800
BACKUP_TIMEOUT = 1800.0
BACKUP_INTERVAL = 2.0
MOST_IDLE = 2
PAUSES: tuple[float, ...] = (0.5, 1, 2, 4)  # Between attempts.

_TOKEN = re.compile(r"(?:PVEAPIToken=)?([^\s!=]+@[\w.-]+)!([\w.-]+)=([!-~]+)", re.ASCII)
# Proxmox takes the lock before it changes anything, so the call can safely be made again.
_LOCKED = re.compile(r"can't lock file|got lock request timeout|cfs-lock|is locked")
_VM_PATH = re.compile(r"/nodes/[^/]+/qemu/\d+")
# Proxmox answers 500 for these too, but they are answers.
_MISSING = re.compile(r"does not exist|no such|not found", re.IGNORECASE)


class ApiError(FailedError):
    """Proxmox answered, and the answer was no. `status` is 0 for a task that failed."""

    status = 0
    reason = ""

    @property
    def missing(self) -> bool:
        return bool(_MISSING.search(self.reason))


class SlowTaskError(UnreachableError):
    """A task is still running, and nobody waits for it any more."""


class Api:
    """Paths are as the API viewer writes them: `api.get("/nodes/pve/qemu")`."""

    def __init__(self, endpoint: str, token: str, ca_file: Path | None = None) -> None:
        if not (parts := _TOKEN.fullmatch(token.strip())):
            raise InputError("the API token is not of the form user@realm!name=secret", TOKEN_FIX)
        user, name, self._secret = parts.groups()
        self.endpoint = endpoint
        self.ca_file = ca_file
        self.token_id = f"{user}!{name}"
        self.on_first_answer: Callable[[], None] | None = None  # Called once the endpoint has taken the token.
        client = ProxmoxAPI(
            urlsplit(endpoint).netloc, user=user, token_name=name, token_value=self._secret, timeout=TIMEOUTS
        )
        # Its resources return `data` alone, and Proxmox puts some answers beside that.
        self._session, self._base = client._store["session"], client._store["base_url"]
        self._session.mount("https://", tls.Adapter(tls.context(ca_file)))
        # Left to itself, requests searches the environment and ~/.netrc again for every call.
        self._session.proxies, self._session.trust_env = requests.utils.get_environ_proxies(self._base), False
        self._last_used = time.monotonic()

    def get(self, path: str, /, **params: Any) -> Any:
        return self.envelope(path, **params)["data"]

    def envelope(self, path: str, /, **params: Any) -> dict[str, Any]:
        """A whole reply: `data` and what is beside it, such as a network's pending `changes`."""
        reply: dict[str, Any] = _retried(lambda: self._send("GET", path, params), _may_pass)
        return reply

    def post(self, path: str, /, **params: Any) -> Any:
        return self._write("POST", path, params)

    def post_within(self, seconds: float, path: str, /, **params: Any) -> Any:
        return self._write("POST", path, params, seconds)

    def relay(self, method: str, path: str, /, **params: Any) -> object:
        """To a guest agent. The guest writes the reply, so it is bounded, and taken for neither a task nor a lock."""
        return self._send(method, path, params, LONGEST_AGENT_REPLY)["data"]

    def put(self, path: str, /, **params: Any) -> Any:
        return self._write("PUT", path, params)

    def delete(self, path: str, /, **params: Any) -> Any:
        return self._write("DELETE", path, params)

    def log(self, upid: str) -> list[str]:
        return [line["t"] for line in self.get(f"/nodes/{upid.split(':')[1]}/tasks/{quote(upid, safe='')}/log")]

    def running_tasks(self, node: str, **filters: Any) -> list[dict[str, Any]]:
        """This token's."""
        tasks = self.get(f"/nodes/{node}/tasks", source="active", **filters)
        return [task for task in tasks if f":{self.token_id}:" in task["upid"] and not task.get("endtime")]

    def wait(self, upid: str, timeout: float | None = None) -> None:
        """Most errors show only in the task."""
        _, node, _, _, _, kind, subject, *_ = upid.split(":")
        path, task = f"/nodes/{node}/tasks/{quote(upid, safe='')}/status", f"{kind} {subject}".strip()
        deadline, pause = time.monotonic() + (timeout or TASK_TIMEOUT), 0.02
        while (state := self.get(path))["status"] != "stopped":
            if time.monotonic() > deadline:
                raise SlowTaskError(f"the task `{task}` on {node} has not ended", "see the node's task log")
            time.sleep(pause := min(2 * pause, 1))
        if not re.fullmatch(r"OK|WARNINGS: \d+", outcome := str(state.get("exitstatus"))):
            raise self._refusal(f"the task `{task}` on {node}", 0, outcome)
        self.say_warnings(upid, outcome)

    def say_warnings(self, upid: str, outcome: str) -> None:
        """Some things go wrong with no more than a warning. A destroy that could not remove a disk is one."""
        _, node, _, _, _, kind, subject, *_ = upid.split(":")
        if outcome.startswith("WARNINGS"):
            for line in [line for line in self.log(upid) if line.startswith("WARN: ")] or [outcome]:
                progress.say(f"warning: the task `{kind} {subject}` on {node}: {tail(line.removeprefix('WARN: '))}")

    def await_backup(self, vm_path: str) -> None:
        """A token sees only its own tasks, so the VM's lock is all there is to see of a backup."""

        def has_ended() -> bool:
            return bool(self.get(f"{vm_path}/config").get("lock") != "backup")

        if has_ended():
            return
        vmid = vm_path.rpartition("/")[2]
        progress.say(f"VM {vmid} is locked by a backup; waiting for it to end.")
        if not eventually(has_ended, timeout=BACKUP_TIMEOUT, interval=BACKUP_INTERVAL):
            raise FailedError(
                f"VM {vmid} is still locked by a backup, after {BACKUP_TIMEOUT / 60:.0f} minutes",
                f"try again when the backup has ended; if the node's task log shows none, run `qm unlock {vmid}` there",
            )

    def _write(self, method: str, path: str, params: dict[str, Any], timeout: float | None = None) -> Any:
        """Returns once the task, if it starts one, has succeeded."""

        def attempt() -> Any:
            data = self._send(method, path, params)["data"]
            if isinstance(data, str) and data.startswith("UPID:"):
                self.wait(data, timeout)
            return data

        def after_any_backup() -> Any:
            try:
                return attempt()
            except ApiError as error:
                if "is locked (backup)" not in error.reason or not (vm_path := _VM_PATH.match(path)):
                    raise
            self.await_backup(vm_path[0])
            return attempt()

        return _retried(after_any_backup, _met_a_lock)

    def _send(self, method: str, path: str, params: dict[str, Any], limit: int | None = None) -> dict[str, Any]:
        values = {key: int(value) if isinstance(value, bool) else value for key, value in params.items()}
        for value in values.values():
            if hasattr(value, "seek"):
                value.seek(0)  # An earlier attempt has read the upload.
        where = "data" if method in ("POST", "PUT") else "params"
        # Proxmox drops idle connections, and a write that meets a dropped one cannot be repeated.
        if time.monotonic() - self._last_used > MOST_IDLE:
            self._session.close()
        self._last_used = time.monotonic()
        try:
            options = {"allow_redirects": False, "stream": True, where: values}
            with self._session.request(method, self._base + path, **options) as response:
                body = _body(response, limit)
        except requests.RequestException as error:
            raise self._unreachable(error) from None
        try:
            reply = json.loads(body)
        except (ValueError, RecursionError):
            reply = None
        if response.status_code != 200:
            said = reply if isinstance(reply, dict) else {}
            # The status line has the message too, but a reverse proxy may put its own words there.
            reason = f"{str(said.get('message') or response.reason).strip()} {said.get('errors') or ''}"
            raise self._refusal(f"{method} {path}", response.status_code, reason)
        if not isinstance(reply, dict) or "data" not in reply:
            raise InputError(f"{self.endpoint} does not answer as Proxmox does", "check host.endpoint")
        if answered := self.on_first_answer:
            self.on_first_answer = None
            answered()
        return reply

    def _refusal(self, what: str, status: int, reason: str) -> ApiError:
        reason = tail(reason.replace(self._secret, "...").replace("\n", " "))
        if status == 401:
            error = ApiError(
                f"Proxmox does not accept the token {self.token_id}",
                f"its secret is the `value` that `pveum user token add` printed; if it was replaced, {TOKEN_FIX}",
            )
        elif lack := re.search(r"Permission check failed \((/[^,]*), ([^)]+)\)", reason):
            error = ApiError(
                f"the token {self.token_id} lacks {lack[2]} on {lack[1]}",
                "grant it; `agentvm doctor` prints the `pveum` lines",
            )
        elif "is locked" in reason:
            error = ApiError(f"{what} failed: {reason}", "let that task end; if none runs, `qm unlock` it on the node")
        else:
            error = ApiError(f"{what} failed: {reason}", "try again; if it fails again, run `agentvm doctor`")
        error.status, error.reason = status, reason
        return error

    def _unreachable(self, error: requests.RequestException) -> AgentvmError:
        if isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
            why = re.search(r"certificate verify failed: (.+?)\.? \(_ssl", str(error))
            pin = "if the node's /etc/pve/pve-root-ca.pem has changed, run `agentvm trust`; else check both clocks"
            if not self.ca_file:  # There is no stack, and so no pin to renew.
                pin = "pass a copy of the node's /etc/pve/pve-root-ca.pem with --ca-file"
            return InputError(
                f"the certificate of {self.endpoint} is not trusted" + (f": {why[1]}" if why else ""),
                "write a name or address that it lists as host.endpoint" if "mismatch" in str(error) else pin,
            )
        if isinstance(error, requests.exceptions.ProxyError):
            return UnreachableError(
                f"{self.endpoint} cannot be reached through the proxy that HTTPS_PROXY names",
                f"add {urlsplit(self.endpoint).hostname} to NO_PROXY",
            )
        how = "did not answer in time" if isinstance(error, requests.Timeout) else "cannot be reached"
        return UnreachableError(f"{self.endpoint} {how}", "check host.endpoint, and that the node is on")


def _body(response: requests.Response, limit: int | None) -> bytearray:
    body = bytearray()
    for chunk in response.iter_content(1 << 16):
        body += chunk
        if limit and len(body) > limit:
            raise UnreachableError(
                f"the guest agent's reply is over {limit} bytes", "try again, or roll the guest back"
            )
    return body


def _retried(attempt: Callable[[], Any], worth_it: Callable[[AgentvmError], bool]) -> Any:
    for pause in PAUSES:
        try:
            return attempt()
        except AgentvmError as error:
            if not worth_it(error):
                raise
        time.sleep(pause)
    return attempt()


def _may_pass(error: AgentvmError) -> bool:
    if isinstance(error, ApiError):
        return error.status >= 500 and error.status != 501 and not error.missing
    return isinstance(error, UnreachableError)


def _met_a_lock(error: AgentvmError) -> bool:
    return isinstance(error, ApiError) and bool(_LOCKED.search(error.reason))
