"""A broker inside this process, so that the demo needs nothing installed."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from edgesight.errors import InputError


@contextmanager
def embedded_broker(port: int | None = None) -> Iterator[int]:
    """Runs amqtt on a loopback port, a free one unless it is given, and yields the port."""
    port = port or free_port()
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="broker", daemon=True)
    thread.start()
    try:
        broker = asyncio.run_coroutine_threadsafe(_start(port), loop).result()
        try:
            yield port
        finally:
            asyncio.run_coroutine_threadsafe(_stop(broker), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


async def _start(port: int) -> Any:
    try:
        from amqtt.broker import Broker
    except ImportError:
        raise InputError('the embedded broker needs amqtt; install edgesight with its "demo" extra') from None
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)  # they warn whenever a client leaves
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    await broker.start()
    return broker


async def _stop(broker: Any) -> None:
    await asyncio.wait([asyncio.create_task(broker.shutdown())], timeout=1)
    leftovers = asyncio.all_tasks() - {asyncio.current_task()}
    for task in leftovers:
        task.cancel()
    await asyncio.gather(*leftovers, return_exceptions=True)
