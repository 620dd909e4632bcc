"""Makes up the records of runs, with real commits and transcripts, and writes the page of them."""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta

from agentvm import files
from agentvm.project import Project, StackFiles
from agentvm.work.code.repository import Repository
from agentvm.work.code.summary import summarize
from agentvm.work.page import render
from agentvm.work.runs.follow import CollectionResult
from agentvm.work.runs.record import Boundary, Checkout, Limits, Record, Records
from agentvm.work.runs.summary import RunSummary

EVENING = datetime(2026, 3, 9, 22, 10, tzinfo=UTC)


def said(words, at=None):
    return {"type": "assistant", "agentvm_time": at, "message": {"content": [{"type": "text", "text": words}]}}


def called(name, subject, output="", at=None, *, is_error=False):
    """Return the two events of a tool call."""
    call = {"type": "tool_use", "id": os.urandom(8).hex(), "name": name, "input": {"command": subject}}
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": output, "is_error": is_error}
    return [
        {"type": "assistant", "agentvm_time": at, "message": {"content": [call]}},
        {"type": "user", "agentvm_time": at, "message": {"content": [result]}},
    ]


class Store:
    def __init__(self, root, stack=None):
        self.root, self.collection = root, CollectionResult()
        self.stack = stack or StackFiles(Project(root), "home", scratch=root / "private")
        self.records = Records(self.stack)

    def add(
        self, run, prompt="Do it", *, repo="app", start=0, minutes=10, before=None, after=None, events=(), **fields
    ):
        """Save a run that began `start` minutes into the evening, and changed the files `before` to `after`."""
        started = EVENING + timedelta(minutes=start)
        checkout = Checkout(source=f"~/src/{repo}", repository=self.root / repo, name=f"{repo}-{run}", commit=None)
        given = {
            "guest": "agent",
            "outcome": "done",
            "submitted": started,
            "limits": Limits(seconds=7200),
            "boundary": Boundary(image="e6651dcb", policy="94991b97", checked=started, drift=[], exceptions=[]),
        } | fields
        record = Record(id=run, prompt=prompt, checkout=checkout, session=run, snapshot="pre", **given)
        if record.outcome:
            record.started, record.ended = started, started + timedelta(minutes=minutes)
            self._add_transcript(record, events)
        if after:
            self._add_work(record, before or {}, after)
        self.records.save(record)
        return record

    def page(self):
        path, morning = self.root / "runs.html", EVENING + timedelta(hours=9)
        render.write(path, self.records.all(), {self.stack.name: self.records}, self.collection, morning)
        return path

    def _add_transcript(self, record, events):
        files.write(self.records.transcript(record.id), "".join(json.dumps(event) + "\n" for event in events))
        summary = RunSummary(record.agent)
        for event in events:
            summary.add(json.dumps(event).encode())
        record.tool_calls, record.tool_call_count = list(summary.calls.values()), summary.call_count

    def _add_work(self, record, before, after):
        root = record.checkout.repository
        root.mkdir(exist_ok=True)
        self._git(root, "init", "--quiet")
        self._git(root, "checkout", "--quiet", "--orphan", f"run-{record.id}")
        self._git(root, "rm", "-rfq", "--ignore-unmatch", ".")
        record.checkout.commit = self._commit(root, before, "Begin")
        record.result = self._commit(root, after, record.prompt.partition("\n")[0][:60])
        ref = f"refs/agentvm/{record.guest}/{record.checkout.name}/heads/main"
        record.work = [summarize(Repository(root), ref, record.result, record.checkout.commit)]
        if record.tests:
            record.tests.commit = record.result

    def _commit(self, root, contents, subject):
        """Write the files, delete those whose content is None, and commit."""
        for name, content in contents.items():
            if content is None:
                (root / name).unlink()
            else:
                files.write(root / name, content)
        self._git(root, "add", "--all")
        self._git(root, "commit", "--quiet", "--allow-empty", "-m", subject.replace("\0", ""))
        return self._git(root, "rev-parse", "HEAD")

    def _git(self, root, *arguments):
        author = {"NAME": "Agent", "EMAIL": "agent@example.org", "DATE": EVENING.isoformat()}
        variables = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in author.items()}
        variables |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *arguments], cwd=root, env=variables, text=True).strip()
