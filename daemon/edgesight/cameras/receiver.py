"""Receives a live source on a thread of its own, so that a backlog is seen and not hidden in buffers."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

from edgesight import limits
from edgesight.cameras.frame import Arrival

Packet = TypeVar("Packet")

MAX_WAIT = 1.0  # seconds; a packet that has waited longer is late
MAX_PACKETS, MAX_BYTES = 1000, 16 * limits.MIB


def receive(
    packets: Iterator[Packet], size_of: Callable[[Packet], int]
) -> Generator[tuple[Packet, Arrival], None, None]:
    """Each packet and its arrival, and then whatever `packets` raised. Close this before the source."""
    queue: deque[tuple[Packet, float]] = deque()
    changed = threading.Condition()
    queued_bytes, is_closed, has_ended = 0, False, False
    failure: Exception | None = None

    def has_room() -> bool:
        return is_closed or (len(queue) < MAX_PACKETS and queued_bytes < MAX_BYTES)

    def fill() -> None:
        nonlocal queued_bytes, has_ended, failure
        try:
            for packet in packets:
                with changed:
                    queue.append((packet, time.monotonic()))
                    queued_bytes += size_of(packet)
                    changed.notify()
                    changed.wait_for(has_room)
                    if is_closed:
                        return
        except Exception as error:  # the consumer raises it
            failure = error
        finally:
            with changed:
                has_ended = True
                changed.notify()

    thread = threading.Thread(target=fill, name=f"{threading.current_thread().name} receiver", daemon=True)
    thread.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: queue or has_ended)
                if not queue:
                    break
                packet, at = queue.popleft()
                queued_bytes -= size_of(packet)
                changed.notify()
            yield packet, Arrival(at, is_late=time.monotonic() - at > MAX_WAIT)
        if failure:
            raise failure
    finally:
        with changed:
            is_closed = True
            changed.notify()
        thread.join()
