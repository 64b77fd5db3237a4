"""Receives a live source on a thread of its own, so that a backlog is seen and not hidden in buffers."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from edgesight import limits
from edgesight.cameras.frame import Arrival

Packet = TypeVar("Packet")

MAX_WAIT = 1.0  # seconds; a packet that has waited longer is late
MAX_PACKETS, MAX_BYTES = 1000, 16 * limits.MIB
_POLL_SECONDS = 0.1


@contextmanager
def receive(
    packets: Iterator[Packet], size_of: Callable[[Packet], int], is_ending: Callable[[], bool] = lambda: False
) -> Iterator[Iterator[tuple[Packet, Arrival]]]:
    """Gives each packet and its arrival, and then whatever `packets` raised. Leave this before the source.

    Once `is_ending`, it gives the packets that have come and waits for no more.
    """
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

    def take() -> Iterator[tuple[Packet, Arrival]]:
        nonlocal queued_bytes, is_closed
        while True:
            with changed:
                while not (queue or has_ended or is_ending()):
                    changed.wait(_POLL_SECONDS)
                is_closed = is_ending()
                if not queue:
                    break
                packet, at = queue.popleft()
                queued_bytes -= size_of(packet)
                changed.notify()
            yield packet, Arrival(at, is_late=time.monotonic() - at > MAX_WAIT)
        if failure:
            raise failure

    thread = threading.Thread(target=fill, name=f"{threading.current_thread().name} receiver", daemon=True)
    thread.start()
    try:
        yield take()
    finally:
        with changed:
            is_closed = True
            changed.notify()
        thread.join()
