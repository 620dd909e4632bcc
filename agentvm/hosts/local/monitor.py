"""Talking to QEMU. Its client and asyncio are slow to load, and most commands ask nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentvm.errors import UnreachableError
from agentvm.text import tail


def ask(socket: Path, command: str, arguments: dict[str, Any] | None = None) -> Any:
    import asyncio

    from qemu.qmp import QMPError

    try:
        with short(socket) as path:
            return asyncio.run(asyncio.wait_for(_exchange(path, command, arguments), timeout=120))
    except (QMPError, OSError, EOFError) as error:
        raise UnreachableError(
            f"QEMU failed at {command}: {tail(str(error)) or 'no reply'}", f"see the logs in {socket.parent}"
        ) from None


def save_memory(socket: Path, snapshot: str) -> str:
    """Takes a snapshot of the disk with the memory in it. Returns why it could not, or nothing."""
    return tail(ask(socket, "human-monitor-command", {"command-line": f"savevm {snapshot}"}))


@contextmanager
def short(socket: Path) -> Iterator[str]:
    """A socket's path can have about 100 bytes; by way of a descriptor it is short wherever it lies."""
    directory = os.open(socket.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{directory}/{socket.name}"
    finally:
        os.close(directory)


async def _exchange(path: str, command: str, arguments: dict[str, Any] | None) -> object:
    from qemu.qmp import QMPClient

    client = QMPClient()
    client.logger.disabled = True
    await client.connect(path)
    try:
        return await client.execute(command, arguments)
    finally:
        await client.disconnect()
