"""The work that the commands are given. Each function sets up `scale` times the usual amount, and yields the costs."""

import json
import subprocess
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from agentvm import files
from agentvm.work.runs.record import Records
from benchmarks.growth.workstation import Cost, Workstation
from tests.support import stacks
from tests.support.git_shell import sh
from tests.support.page.store import called, said

Costs = Iterator[tuple[str, Cost]]

_OUTPUT = "tests/test_import.py::test_order PASSED\n" * 50  # Of one tool call: 2 kB.
_COMMIT = "echo $RANDOM$RANDOM >notes && git add notes && git commit -qm Notes"


def guests(station: Workstation, scale: int) -> Costs:
    """3 and 30 guests"""
    count = 3 * scale
    holes = [[f"10.0.{guest}.{host}:{1000 + host}" for host in range(1, 181)] for guest in range(count)]
    declared = {f"guest{guest}": {"id": 300 + guest, "holes": own} for guest, own in enumerate(holes)}
    text = stacks.text(stacks.ISOLATED, {"network.slots": 30, "guests": declared})
    files.write(file := station.lab.root / "stacks/Pulumi.holes.yaml", text)
    yield "check, 180 holes each", station.agentvm("check", "--stack", "holes", says="is valid")
    yield "preview of that new stack", station.agentvm("preview", "--stack", "holes", says=f"guest{count - 1}")
    file.unlink()

    for number in range(211, 210 + count):
        station.lab.guests[f"guest{number}"] = {"id": number, "address": f"192.0.2.{number}"}
        station.lab.plant_guest(name=f"guest{number}", running=True)
    yield "status", station.agentvm("status", says=f"guest{209 + count}")
    _add_records(station, 100 * scale)
    yield "status, with 100 and 1,000 records", station.agentvm("status")


def records(station: Workstation, scale: int) -> Costs:
    """100 and 1,000 records of 100 tool calls"""
    prompt = _add_records(station, 100 * scale)
    yield "runs", station.agentvm("runs", says="done")
    yield "runs --json", station.agentvm("runs", "--json")
    yield "runs show", station.agentvm("runs", "show", says="Transcript")
    yield "runs open", station.agentvm("runs", "open", "--no-browser")
    yield "run --detach", station.agentvm("run", "--detach", "--repo", station.app, prompt)
    station.wait_for_runs()
    yield "runs watch, collecting one", station.agentvm("runs", "watch", "--until-idle", says="done")


def repository(station: Workstation, scale: int) -> Costs:
    """10,000 and 100,000 files, of which the agent edits a hundredth"""
    _commit_files(station.app, 10_000 * scale)
    edit = "git ls-files '*00.py' | xargs sed -i 's/return/yield/' && git commit -qam Edit"
    yield "push", station.agentvm("push", station.app, says="Sent main")
    yield "push again", station.agentvm("push", station.app, says="Sent main")
    sh(station.guest.home / "work/app", edit)
    station.lab.deployment().vm(station.lab.machine()).snapshots.take("base")
    yield "rollback, refused for that work", station.agentvm("rollback", status=1, says="work would be lost")
    yield "pull", station.agentvm("pull", station.app, says="Edit")
    station.agentvm("run", "--detach", "--repo", station.app, edit)
    station.wait_for_runs()
    yield "runs, collecting one", station.agentvm("runs", says="done")
    yield "runs diff", station.agentvm("runs", "diff", says="+    yield")


def log(station: Workstation, scale: int) -> Costs:
    """25.6 and 256 MiB from the agent, of which the guest keeps 48 MiB"""
    one_call = len(_transcript(station, 1).read_bytes())
    events = _transcript(station, scale * (256 << 20) // 10 // one_call)
    station.agentvm("run", "--detach", "--repo", station.app, f"cat {events}; {_COMMIT}")
    station.wait_for_runs()
    yield "runs, collecting it", station.agentvm("runs", says="done")
    yield "runs log --transcript", station.agentvm("runs", "log", "--transcript", says="pytest")
    yield "runs show", station.agentvm("runs", "show", says="is cut short" if scale > 1 else "pytest")
    yield "runs open", station.agentvm("runs", "open", "--no-browser")
    store = Records(station.lab.files)
    events.replace(store.transcript(store.find(None).id))
    yield "runs log --transcript, were it kept whole", station.agentvm("runs", "log", "--transcript", says="pytest")


def gateway(station: Workstation, scale: int) -> Costs:
    """10,000 and 100,000 lines of the gateway's log, the most that `log` takes"""
    lines = [f"{1_700_000_000 + second} agent tls pypi.org allowed\n" for second in range(10_000 * scale)]
    files.write(station.root / "journal", "".join(lines))
    station.lab.isolate()
    yield "log", station.agentvm("log", "--lines", str(len(lines)), says="pypi.org")
    yield "log --json", station.agentvm("log", "--lines", str(len(lines)), "--json", says="pypi.org")


def _transcript(station: Workstation, calls: int) -> Path:
    with (path := station.root / "events").open("w") as file:
        for _ in range(calls):
            for event in (said("I will run the tests again."), *called("Bash", "pytest tests/test_import.py", _OUTPUT)):
                del event["agentvm_time"]  # The guest adds it.
                file.write(json.dumps(event) + "\n")
    return path


def _add_records(station: Workstation, count: int) -> str:
    """Make one real run, and copy its record into the past at ten runs a day. Return its prompt."""
    prompt = f"cat {_transcript(station, 100)}; {_COMMIT}"
    station.agentvm("run", "--guest", "agent", "--repo", station.app, prompt)
    store = Records(station.lab.files)
    (real,) = store.all()
    for number in range(1, count):
        run, age = f"{number:06x}", timedelta(days=number / 10)
        copy = real.model_copy(update={"submitted": real.submitted - age, "batch": run, "session": run})
        copy.started = copy.ended = copy.submitted
        store.directory(run).mkdir()
        (store.directory(run) / "record.json").write_text(copy.model_dump_json(indent=2).replace(real.id, run))
        notices = (store.directory(real.id) / "notices.json").read_text()
        (store.directory(run) / "notices.json").write_text(notices.replace(real.id, run))
        store.transcript(run).hardlink_to(store.transcript(real.id))
    return prompt


def _commit_files(repository: Path, count: int) -> None:
    """Commit that many small files, in directories of a hundred. They are packed, as in a clone."""
    stream = ["commit refs/heads/main\ncommitter Owner <owner@example.org> 0 +0000\ndata 0\nfrom refs/heads/main^0\n"]
    for number in range(count):
        content = f"def number():\n    return {number}\n"
        stream.append(f"M 644 inline src/{number // 100}/file{number}.py\ndata {len(content)}\n{content}")
    subprocess.run(["git", "fast-import", "--quiet"], input="".join(stream), text=True, cwd=repository, check=True)
    sh(repository, "git reset -q --hard")
