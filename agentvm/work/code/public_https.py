"""Fetches from URLs that a repository chose: anonymously, over HTTPS, and from public addresses only.

Every connection, including those of redirects, goes through a proxy on loopback. The proxy looks a name up once, checks
the addresses, and connects to one of them, so a second lookup cannot give a different answer.

A VPN that routes everything without a gateway makes all addresses count as this computer's own, and so refused.
"""

import errno
import ipaddress
import os
import posixpath
import re
import selectors
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from agentvm import files, process
from agentvm.errors import FailedError, UnreachableError
from agentvm.text import escaped, tail
from agentvm.work.code.repository import FETCH_CHECKS, TIMEOUT, Repository

PORT = 443
IDLE_SECONDS = 60

_FIX = "fetch it on this computer, and push again"
_CONNECT_SECONDS = 10
_KEPT_ENV = ("PATH", "GIT_EXEC_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR")
_GIT_CONFIG = ("http.emptyAuth=false", "fetch.unpackLimit=1", "gc.auto=0", "maintenance.auto=false", *FETCH_CHECKS)
_HOST = r"(?:[^/@]*@)?(?P<host>[a-z0-9][a-z0-9.-]*)"
_PATH = r"(?P<path>[\w.~%+/-]+)"
_URLS = (
    rf"https://{_HOST}(?P<port>:\d{{1,5}})?/{_PATH}",
    rf"(?:http|git|ssh)://{_HOST}(?::\d{{1,5}})?/{_PATH}",
    rf"{_HOST}:(?!//){_PATH}",
)


def https_url(url: str, base: str = "") -> str:
    """Return the HTTPS form of a git URL, without any user or password, or "" if it has none.

    A relative URL is resolved against `base`, and always stays on that host.
    """
    if url.startswith(("./", "../")):
        host, _, path = https_url(base).removeprefix("https://").partition("/")
        return https_url(f"https://{host}{posixpath.normpath(f'/{path}/{url}')}") if host else ""
    for pattern in _URLS:
        if found := re.fullmatch(pattern, url, re.ASCII | re.IGNORECASE):
            return f"https://{found['host']}{found.groupdict().get('port') or ''}/{found['path'].strip('/')}"
    return ""


def is_public(address: str) -> bool:
    """Return whether an IPv4 address is global, and is not on a network that this computer is attached to."""
    parsed = ipaddress.IPv4Address(address)
    if not parsed.is_global or parsed.is_multicast or parsed in ipaddress.IPv4Network("192.0.0.0/24"):
        return False
    # Connecting a UDP socket sends nothing. With SO_DONTROUTE it succeeds only for an address that needs no router.
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_DONTROUTE, 1)
        return probe.connect_ex((address, PORT)) in (errno.ENETUNREACH, errno.EHOSTUNREACH)


class _Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, limit: int) -> None:
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.url, self.bytes_left, self.refusal = f"http://127.0.0.1:{self.server_address[1]}", limit, ""


class _Tunnel(socketserver.StreamRequestHandler):
    server: _Proxy
    timeout = IDLE_SECONDS
    rbufsize = 0

    def handle(self) -> None:
        with suppress(OSError):
            request = self.rfile.readline(1000)
            while self.rfile.readline(1000).strip():
                pass
            try:
                upstream = _connect(request)
            except FailedError as error:
                self.server.refusal = error.cause
                self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
                return
            with upstream:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                self._relay(upstream)

    def _relay(self, upstream: socket.socket) -> None:
        with selectors.DefaultSelector() as ends:
            ends.register(upstream, selectors.EVENT_READ, (upstream, self.connection))
            ends.register(self.connection, selectors.EVENT_READ, (self.connection, upstream))
            while ready := ends.select(IDLE_SECONDS):
                for source, sink in (key.data for key, _ in ready):
                    if not (chunk := source.recv(1 << 16)):
                        return
                    self.server.bytes_left -= len(chunk)
                    if self.server.bytes_left < 0:
                        self.server.refusal = "it takes over a quarter of the free disk space"
                        return
                    sink.sendall(chunk)


def _connect(request: bytes) -> socket.socket:
    found = re.fullmatch(rb"CONNECT ([A-Za-z0-9.-]{1,253}):(\d{1,5}) HTTP/1\.[01]\r\n", request)
    if not found or int(found[2]) != PORT:
        raise FailedError(f"only HTTPS on port {PORT} is used", _FIX)
    host = found[1].decode()
    try:
        # IPv6 is not used, because a LAN's own machines have global IPv6 addresses.
        addresses = socket.gethostbyname_ex(host)[2]
    except (OSError, UnicodeError):
        raise FailedError(f"{host} has no IPv4 address", _FIX) from None
    if not all(map(is_public, addresses)):
        raise FailedError(f"{host} is not at a public address", _FIX)
    for address in addresses:
        with suppress(OSError):
            return socket.create_connection((address, PORT), _CONNECT_SECONDS)
    raise FailedError(f"{host} does not answer", _FIX)


@contextmanager
def _proxy(destination: Path) -> Iterator[str]:
    """Yield the URL of a proxy that passes as much data as may be written to `destination`."""
    with _Proxy(files.guest_write_limit(destination)) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy.url
        except (FailedError, UnreachableError) as error:
            raise FailedError(proxy.refusal or error.cause, _FIX) from None
        except requests.RequestException as error:
            # The text of the exception can hold a signed URL, so only its status or its type is shown.
            cause = type(error).__name__ if error.response is None else f"HTTP status {error.response.status_code}"
            raise FailedError(proxy.refusal or cause, _FIX) from None
        finally:
            proxy.shutdown()


@contextmanager
def session(destination: Path) -> Iterator[requests.Session]:
    """Yield an HTTPS client that ignores netrc and the user's proxies. Its failures are raised as FailedError."""
    with _proxy(destination) as proxy, requests.Session() as client:
        client.trust_env = False
        client.proxies = {"all": proxy}
        client.verify = os.environ.get("SSL_CERT_FILE") or True
        del client.adapters["http://"]
        client.hooks["response"].append(_drop_redirect_body)
        try:
            yield client
        except ValueError:
            raise FailedError("the server gave a malformed URL or header, or a URL that is not HTTPS", _FIX) from None


def _drop_redirect_body(reply: requests.Response, **_: object) -> None:
    # requests would unpack the body of a redirect into memory, whatever its size.
    if reply.is_redirect:
        reply.raw.close()


def fetch_commit(repository: Repository, url: str, commit: str) -> None:
    """Fetch a commit and the tags from `url` into one of agentvm's own repositories, obeying no git configuration."""
    with tempfile.TemporaryDirectory() as home, _proxy(repository.root) as proxy:
        env: dict[str, str | None] = {name: None for name in os.environ if name not in _KEPT_ENV}
        env |= {"HOME": home, "GIT_DIR": home, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
        env |= {"GIT_ALLOW_PROTOCOL": "https", "GIT_TERMINAL_PROMPT": "0"}
        env["GIT_SSL_CAINFO"] = os.environ.get("SSL_CERT_FILE")
        settings = [word for each in (*_GIT_CONFIG, f"http.proxy={proxy}") for word in ("-c", each)]

        def git(*arguments: str) -> str:
            result = process.run(["git", *settings, *arguments], env=env, check=False, timeout=TIMEOUT)
            if result.returncode:
                raise FailedError(escaped(tail(result.stderr).encode()), _FIX)
            return os.fsdecode(result.stdout)

        git("init", "--quiet", "--bare", "--template=", f"--object-format={repository.object_format()}")
        env["GIT_OBJECT_DIRECTORY"] = str(repository.git_path("objects"))
        # Not every server gives a commit by its id, so the branches are tried first.
        git("fetch", "--quiet", "--", url, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        git("fetch", "--quiet", "--no-tags", "--", url, commit)
        tags = git("for-each-ref", "--format=update %(refname) %(objectname)", "refs/tags/").split("\n")[:-1]
    repository.update_refs([f"update refs/fetched/{commit} {commit}", *tags])
