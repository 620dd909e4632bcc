"""Empty each file, and cut it in half, under the commands that read it. A new file is found without being listed."""

import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentvm.errors import AgentvmError


def misreadings(directories, commands, *, every_reader=False, also_read=lambda command, path: False):
    """Return what was neither answered as before, nor refused with the file's name and a remedy. A traceback is raised.

    `commands` maps a name to a function that gives `status`, `out` and `err`. Only the first that reads a file is
    tried on it, unless `every_reader`. `also_read` tells what a command reads by way of another program.
    """
    healthy, read = {}, {}
    for name, command in commands.items():
        command()  # It may still have something to make or to collect.
        with _watching_reads() as read[name]:
            healthy[name] = command()
        assert healthy[name].status == 0, (name, healthy[name])
    paths = sorted({path.resolve() for each in directories for path in each.rglob("*") if path.is_file()})
    wrong, tried = [], set()
    for path in [path for path in paths if path.stat().st_size]:
        readers = [name for name in commands if path in read[name] or also_read(name, path)]
        for name in readers if every_reader else readers[:1]:
            tried.add(path.name)
            for fraction in (0, 0.5):
                with _cut(path, fraction):
                    ended = commands[name]()
                is_named = path.name in ended.err and ("fix: " in ended.err or "warning: " in ended.err)
                if not is_named and (ended.status, ended.out) != (0, healthy[name].out):
                    wrong.append(f"{name}, with {fraction:.0%} of {path}: {ended.err or ended.out}")
    return SimpleNamespace(wrong=wrong, tried=tried)


def as_command(function):
    """For what only Pulumi or a long command would call."""

    def run():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "tracebacklimit", 1000, raising=False)  # A step that fails sets it to 0.
            try:
                return SimpleNamespace(status=0, out=repr(function()), err="")
            except AgentvmError as error:
                return SimpleNamespace(status=error.exit_status, out="", err=str(error))

    return run


@contextmanager
def _watching_reads():
    seen, open_ = set(), Path.open

    def watched(path, mode="r", *arguments, **options):
        if "r" in mode:
            seen.add(path.resolve())
        return open_(path, mode, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "open", watched)
        yield seen


@contextmanager
def _cut(path, fraction):
    content, mode = path.read_bytes(), path.stat().st_mode
    path.write_bytes(content[: int(len(content) * fraction)])
    try:
        yield
    finally:
        path.write_bytes(content)
        path.chmod(mode)
