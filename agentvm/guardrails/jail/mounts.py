"""Turns a view into bubblewrap's options."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentvm.guardrails.jail.view import JailMount, View


@contextmanager
def bubblewrap_options(view: View) -> Iterator[tuple[list[str | Path], list[int]]]:
    """Yield the options for the view's mounts, and the file descriptors that bubblewrap must inherit for them."""
    options: list[str | Path] = []
    descriptors: list[int] = []
    mounts = view.ordered_mounts()
    try:
        for path, mount in mounts:
            options += [*_option(mount, descriptors), path]
        for sealed in [path for path, mount in mounts if mount.kind == "sealed"]:
            options += ["--remount-ro", sealed]
        yield [*options, "--remount-ro", "/"], descriptors
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _option(mount: JailMount, descriptors: list[int]) -> list[str | Path]:
    if mount.kind == "data":
        descriptors.append(os.memfd_create("agentvm-jail"))
        os.pwrite(descriptors[-1], mount.content, 0)
        return ["--perms", "0644", "--ro-bind-data", str(descriptors[-1])]
    if mount.source:
        return [{"read": "--ro-bind", "write": "--bind", "link": "--symlink"}[mount.kind], mount.source]
    return ["--tmpfs"]
