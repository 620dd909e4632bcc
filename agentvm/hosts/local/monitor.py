"""Talking to QEMU, and to the guest agent behind it."""

import asyncio
import os
from pathlib import Path
from typing import Any

from qemu.qmp import QMPClient, QMPError

from agentvm.errors import UnreachableError
from agentvm.text import tail


def ask(socket: Path, command: str, arguments: dict[str, Any] | None = None, *, agent: bool = False) -> Any:
    """What the guest agent answers is the guest's word."""
    # A socket's path can have about 100 bytes; by way of a descriptor it is short wherever it lies.
    directory = os.open(socket.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        exchange = _exchange(f"/proc/self/fd/{directory}/{socket.name}", command, arguments, agent)
        return asyncio.run(asyncio.wait_for(exchange, timeout=120))
    except (QMPError, OSError, EOFError) as error:
        who = "the guest agent" if agent else "QEMU"
        raise UnreachableError(
            f"{who} failed at {command}: {tail(str(error)) or 'no reply'}", f"see the logs in {socket.parent}"
        ) from None
    finally:
        os.close(directory)


async def _exchange(path: str, command: str, arguments: dict[str, Any] | None, agent: bool) -> object:
    client = QMPClient()
    client.logger.disabled = True
    client.await_greeting = client.negotiate = not agent
    await client.connect(path)
    try:
        return await client.execute(command, arguments)
    finally:
        await client.disconnect()
