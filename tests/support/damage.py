"""Testing how commands cope with damaged files, by emptying and then halving every file that they read."""

import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentvm.errors import AgentvmError


def misreadings(directories, commands, *, every_reader=False, also_read=lambda command, path: False):
    """Damage each file, and report commands that neither give their usual answer nor name the file with a remedy.

    `commands` maps a name to a function that returns `status`, `out` and `err`. Only the first command that reads a
    file is tried on it, unless `every_reader` is set. `also_read` says which files a command reads through another
    program.
    """
    healthy, read = {}, {}
    for name, command in commands.items():
        command()  # The first run may create or collect files, so it is not the baseline.
        with _recording_reads() as read[name]:
            healthy[name] = command()
        assert healthy[name].status == 0, (name, healthy[name])
    paths = sorted({path.resolve() for each in directories for path in each.rglob("*") if path.is_file()})
    wrong, tried = [], set()
    for path in [path for path in paths if path.stat().st_size]:
        readers = [name for name in commands if path in read[name] or also_read(name, path)]
        for name in readers if every_reader else readers[:1]:
            tried.add(path.name)
            for fraction in (0, 0.5):
                with _truncated(path, fraction):
                    ended = commands[name]()
                is_named = path.name in ended.err and ("fix: " in ended.err or "warning: " in ended.err)
                if not is_named and (ended.status, ended.out) != (0, healthy[name].out):
                    wrong.append(f"{name}, with {fraction:.0%} of {path}: {ended.err or ended.out}")
    return SimpleNamespace(wrong=wrong, tried=tried)


def as_command(function):
    """Wrap a function so that it returns a command's result, for code that only Pulumi or a slow command calls."""

    def run():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "tracebacklimit", 1000, raising=False)  # A step that fails sets it to 0.
            try:
                return SimpleNamespace(status=0, out=repr(function()), err="")
            except AgentvmError as error:
                return SimpleNamespace(status=error.exit_status, out="", err=str(error))

    return run


@contextmanager
def _recording_reads():
    seen, open_ = set(), Path.open

    def watched(path, mode="r", *arguments, **options):
        if "r" in mode:
            seen.add(path.resolve())
        return open_(path, mode, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "open", watched)
        yield seen


@contextmanager
def _truncated(path, fraction):
    content, mode = path.read_bytes(), path.stat().st_mode
    path.write_bytes(content[: int(len(content) * fraction)])
    try:
        yield
    finally:
        path.write_bytes(content)
        path.chmod(mode)
