"""Controls the gateway's proxy, and reports on it. Runs as root on the gateway.

gatewayctl.py prepare              write the files that the proxy reads from memory, before it starts
gatewayctl.py reload               have the proxy read its files again, and end what they no longer allow
gatewayctl.py open GUEST SECONDS   let the guest reach every public name for a time; 0 ends that
gatewayctl.py grant GUEST LABEL SECONDS JSON
                                   let the guest reach some names for a time, with those that the label has already
gatewayctl.py narrow GUEST LABEL JSON
                                   leave that grant only these names, and end what only the others let through
gatewayctl.py revoke GUEST LABEL   end that grant, and what only it let through
gatewayctl.py expire               end what an expired `open` or `grant` let through
gatewayctl.py report               print, as JSON, what is in force
"""

import base64
import contextlib
import fcntl
import hashlib
import json
import math
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

FILES = Path(__file__).parent
sys.path.insert(0, str(FILES))
sys.dont_write_bytecode = True

import budget  # noqa: E402 - Python's -I leaves this directory off the path.
import timed_grants  # noqa: E402

CERTIFICATES = Path(os.environ.get("CERTIFICATES", "/etc/agentvm/certificates"))
SECRETS = Path(os.environ.get("SECRETS", "/run/agentvm-secrets"))
RUNTIME = Path(os.environ.get("RUNTIME_DIRECTORY", "/run/agentvm-gateway"))
OPEN = RUNTIME / "open.map"  # Guests that may reach any public host for a while. A proxy restart clears the file.
LISTS = ("exact.acl", "endings.acl", "grants.acl", "uploads.acl", "served.acl", "local.acl", "forges.acl")


def ask_haproxy(command: str) -> str:
    with socket.socket(socket.AF_UNIX) as master:
        master.settimeout(30)
        master.connect(str(RUNTIME / "master.sock"))
        master.sendall(f"{command}\n".encode())
        master.shutdown(socket.SHUT_WR)
        return master.makefile().read()


def workers() -> list[str]:
    """List HAProxy's worker ids, newest first. After a reload, old workers keep their connections and allowlists."""
    return re.findall(r"^(\d+) +worker", ask_haproxy("show proc"), re.MULTILINE)


def open_seconds_left() -> dict[str, int]:
    """Return the seconds left for each guest that may reach every public name."""
    deadlines = {guest: int(until) for guest, until in map(str.split, OPEN.read_text().splitlines())}
    return {guest: until - int(time.time()) for guest, until in deadlines.items() if until > time.time()}


def prepare() -> None:
    """Give the proxy the secrets that have been delivered, in a file that only its user can read."""
    OPEN.touch()
    values = {path.name: path.read_bytes().strip() for path in SECRETS.glob("*") if path.is_file()}
    usable = {name: value for name, value in values.items() if re.fullmatch(rb"[ -~]+", value)}  # It goes in a header.
    (table := RUNTIME / "secrets.map").unlink(missing_ok=True)
    table.touch(0o400, exist_ok=False)
    table.write_text("".join(f"{name} {base64.b64encode(value).decode()}\n" for name, value in usable.items()))
    os.chown(table, RUNTIME.stat().st_uid, -1)


def flow_judge() -> Callable[[str], bool]:
    """Return a function that says whether a flow of the proxy's table is allowed now. macros.j2 explains the forms."""
    exact, endings, grants, uploads, served = ((FILES / name).read_text().split() for name in LISTS[:5])
    registries = (FILES / "registries.map").read_text().split()[::2]
    timed = timed_grants.maps(timed_grants.in_force())
    endings += [*(f"@{guest}" for guest in open_seconds_left()), *timed[timed_grants.NAMES]]
    buckets = timed[timed_grants.BUCKETS]

    def allowed(flow: str) -> bool:
        key, _, form = flow.partition("+")
        is_name = "." in key and ":" not in key  # Wildcards match host names only, not IP:PORT or a grant.
        is_listed = key in exact or key in grants or (is_name and f"={key}".endswith(tuple(endings)))
        return {
            "": is_listed and (key.partition("@")[0] not in registries or key in uploads),
            "read": is_listed or key in served or key in buckets,
            "listed": is_listed,
            "bucket": key in buckets,
        }.get(form, False)

    return allowed


def forbidden_sessions(worker: str, allowed: Callable[[str], bool], *, is_old: bool) -> dict[str, str] | None:
    """Return the caller of each of the worker's sessions that has to end, or None if the worker does not answer."""
    listing, table = (ask_haproxy(f"@!{worker} {question}") for question in ("show sess", "show table flows"))
    if not listing.startswith("0x") or not table.startswith("# table: flows"):  # The question is itself a session.
        return None
    flows = re.findall(r"key=([^/]+)/(\S+) use=[1-9]", table)
    named, forbidden = {caller for caller, _ in flows}, {caller for caller, flow in flows if not allowed(flow)}
    sessions = re.findall(r"^(0x\w+): proto=tcpv4 src=(\S+)", listing, re.MULTILINE)
    # If a session has named no destination yet, end it only in an old worker, which has outdated allowlists.
    return {session: caller for session, caller in sessions if caller in forbidden or (is_old and caller not in named)}


def connected_callers() -> set[str]:
    listing = subprocess.run(["ss", "--no-header", "--tcp", "--numeric"], stdout=subprocess.PIPE, text=True, check=True)
    return {line.split()[4] for line in listing.stdout.splitlines()}


def destroy_sockets(callers: list[str]) -> None:
    for start in range(0, len(callers), 100):
        peers = " or ".join(f"dst {caller}" for caller in callers[start : start + 100])
        subprocess.run(["ss", "--kill", "--tcp", "--numeric", peers], stdout=subprocess.DEVNULL, check=True)


def close_forbidden_connections() -> None:
    """End the connections that are no longer allowed, and return only when every worker is seen to have none."""
    allowed, deadline = flow_judge(), time.monotonic() + 15
    shut_down: set[str] = set()
    while time.monotonic() < deadline:
        found = {worker: forbidden_sessions(worker, allowed, is_old=age > 0) for age, worker in enumerate(workers())}
        callers = {caller for sessions in found.values() for caller in (sessions or {}).values()} & connected_callers()
        if found and None not in found.values() and not callers:
            return
        # HAProxy does not shut down a session that is waiting, or one whose caller has closed its own half.
        destroy_sockets(sorted(callers & shut_down))
        for worker, sessions in found.items():
            for session in sessions or {}:
                ask_haproxy(f"@!{worker} shutdown session {session}")
        shut_down |= callers
        time.sleep(0.05)
    raise SystemExit("the proxy may still have connections that are no longer allowed")


def replace_map(worker: str, path: Path, table: dict[str, int]) -> bool:
    """Replace a map in a running worker in one step, and return whether the worker has none of its old contents."""
    answer = ask_haproxy(f"@!{worker} prepare map {path}")
    if not (version := re.match(r"New version created: (\d+)", answer)):
        return answer.startswith("Unknown map identifier") and worker != workers()[0]  # It is an older agentvm's.
    commands = [f"add map @{version[1]} {path} {key} {until}" for key, until in table.items()]
    commands.append(f"commit map @{version[1]} {path}")
    return not any(ask_haproxy(f"@!{worker} {command}").strip() for command in commands)


def enforce(grants: list[timed_grants.Grant]) -> None:
    """Make these the only timed grants, and end every connection that is no longer allowed.

    The maps change in place. A reload would disturb every guest's services, and leave the old maps in old workers.
    """
    for each in filter(timed_grants.Grant.clock_has_moved, grants):
        each.end_in(each.seconds_left())
        expire_after(each.seconds_left())
    timed_grants.save(grants)
    tables = timed_grants.maps(grants).items()
    failed = {worker for worker in workers() for path, table in tables if not replace_map(worker, path, table)}
    close_forbidden_connections()
    if failed & set(workers()):  # An old worker exits with its last connection.
        raise SystemExit("the proxy did not take the timed grants")


def expire_after(seconds: float) -> None:
    """Start the timer that ends established connections. The proxy refuses new ones by itself when the time is up."""
    timer = ["systemd-run", "--quiet", f"--on-active={math.ceil(max(seconds, 0)) + 1}"]
    timer += ["--timer-property=AccuracySec=1s", "--property=Restart=on-failure", "--property=RestartSec=5"]
    subprocess.run([*timer, sys.executable, "-I", "-S", __file__, "expire"], check=True)


def grant(guest: str, label: str, seconds: int, contents: dict[str, list[str]]) -> None:
    grants = {(each.guest, each.label): each for each in timed_grants.in_force()}
    granted = grants.setdefault((guest, label), timed_grants.Grant(guest, label))
    granted.add(contents)
    granted.end_in(seconds)
    expire_after(seconds)  # This comes first, so that nothing is opened that no timer will close.
    enforce(list(grants.values()))


def narrow(guest: str, label: str, contents: dict[str, list[str]]) -> None:
    for each in (grants := timed_grants.in_force()):
        if (each.guest, each.label) == (guest, label):
            each.entries, each.names, each.buckets = contents["entries"], contents["names"], contents["buckets"]
    enforce(grants)


def revoke(guest: str, label: str) -> None:
    enforce([each for each in timed_grants.in_force() if (each.guest, each.label) != (guest, label)])


def reload() -> None:
    prepare()
    timed_grants.save(timed_grants.in_force())  # A proxy that an older agentvm started has no maps yet.
    before = workers()[:1]
    ask_haproxy("reload")
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            if (now := workers()[:1]) not in (before, []) and "Pid:" in ask_haproxy(f"@!{now[0]} show info"):
                return enforce(timed_grants.in_force())
        except OSError:
            pass  # HAProxy's master process is still restarting.
        time.sleep(0.1)
    raise SystemExit("the proxy did not take its new configuration")


def open_internet(guest: str, seconds: int) -> None:
    left = open_seconds_left() | {guest: seconds}
    OPEN.write_text("".join(f"{name} {int(time.time()) + more}\n" for name, more in left.items() if more))
    if seconds:
        expire_after(seconds)
    reload()


def report() -> dict[str, object]:
    def output_of(*command: str) -> str:
        return subprocess.run(command, cwd=FILES, capture_output=True, text=True).stdout

    try:
        lists = {
            name: sorted(re.findall(r"^0x\w+ (\S+)", ask_haproxy(f"@1 show acl {name}"), re.MULTILINE))
            for name in LISTS
        }
    except OSError:
        lists = {}
    declared = output_of("unshare", "--net", "sh", "-c", "nft --file filter.nft && nft list ruleset")
    resolver = (FILES / "dnsmasq.conf").read_text().partition("listen-address=")[2].partition("\n")[0]
    files = [path for path in FILES.iterdir() if path.is_file()]
    authority, listening = CERTIFICATES / "ca.crt", output_of("ss", "--no-header", "--unix", "--listening")
    return {
        "files": {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files},
        "lists": lists,
        "filtering": bool(declared) and output_of("nft", "list", "ruleset") == declared,
        "resolving": bool(output_of("ss", "--no-header", "--udp", "--listening", "src", f"{resolver}:53")),
        "inspecting": "@agentvm-inspector" in listening,
        "failing_over": "@agentvm-failover" in listening,
        "authority": authority.read_text() if authority.exists() else "",
        "api_requests": budget.used(),
        "loosened": open_seconds_left() if OPEN.exists() else {},
        "granted": timed_grants.report(),
    }


def wait_for_proxy() -> None:
    """Secrets can arrive while the gateway is still booting. The proxy's start needs the lock, so call this first."""
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if workers():
                return
        time.sleep(0.2)


if __name__ == "__main__":
    if sys.argv[1:2] in (["reload"], ["grant"], ["revoke"]):
        wait_for_proxy()
    with (FILES / "gatewayctl.py").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        match sys.argv[1:]:
            case ["prepare"]:
                prepare()
                timed_grants.save([])
            case ["reload"]:
                reload()
            case ["open", guest, seconds]:
                open_internet(guest, int(seconds))
            case ["grant", guest, label, seconds, contents]:
                grant(guest, label, int(seconds), json.loads(contents))
            case ["narrow", guest, label, contents]:
                narrow(guest, label, json.loads(contents))
            case ["revoke", guest, label]:
                revoke(guest, label)
            case ["expire"]:
                enforce(timed_grants.in_force())
            case ["report"]:
                print(json.dumps(report()))
            case _:
                raise SystemExit(__doc__)
