"""A client for QEMU's monitor (QMP). Its library is slow to load, so it is imported only when used."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentvm.errors import UnreachableError
from agentvm.hosts.local.qemu import MONITOR
from agentvm.text import tail


def execute(vm_directory: Path, command: str, arguments: dict[str, Any] | None = None) -> Any:
    import asyncio

    from qemu.qmp import QMPError

    try:
        with short_path(vm_directory / MONITOR) as path:
            return asyncio.run(asyncio.wait_for(_exchange(path, command, arguments), timeout=120))
    except (QMPError, OSError, EOFError) as error:
        cause = f"QEMU failed at {command}: {tail(str(error)) or 'no reply'}"
        raise UnreachableError(cause, f"see the logs in {vm_directory}") from None


@contextmanager
def short_path(socket: Path) -> Iterator[str]:
    """Yield a short path to the socket, through a file descriptor, since a socket's path is limited to 108 bytes."""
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
