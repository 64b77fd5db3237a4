"""Gives each Coral one owner among all edgesight processes, whoever runs them.

A claim is a name in the kernel's abstract socket namespace. Unlike a lock file it needs no folder that a
sandboxed service and every user can write to, and it ends with its process, however that dies.
"""

from __future__ import annotations

import errno
import socket
import time

from edgesight.boards.coral import Coral

_RETRY_SECONDS = 0.1


def claim(coral: Coral) -> socket.socket | None:
    """Holds the Coral until the result is closed. None if it is held already."""
    return _take(coral.port)


def is_claimed(coral: Coral) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(_address(coral.port)) == 0


def wait_for_turn_to_open() -> socket.socket:
    """libedgetpu numbers USB Corals anew whenever one is opened, so they are opened one at a time.

    The turn lasts until the result is closed. The wait ends at the latest with its holder's deadline.
    """
    while (turn := _take("opening")) is None:
        time.sleep(_RETRY_SECONDS)
    return turn


def _take(name: str) -> socket.socket | None:
    holder = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        holder.bind(_address(name))
    except OSError as error:
        holder.close()
        if error.errno == errno.EADDRINUSE:
            return None
        raise
    return holder


def _address(name: str) -> str:
    return f"\0edgesight/coral/{name}"
