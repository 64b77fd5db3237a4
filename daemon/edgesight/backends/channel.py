"""A child's end of its socket to the daemon: one JSON value a line."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Iterator
from typing import Any

from edgesight.errors import EdgesightError, InputError


class Channel:
    def __init__(self, socket: int) -> None:
        os.set_inheritable(socket, False)
        self._reader = os.fdopen(socket, "rb")
        self._writer = os.fdopen(socket, "wb", closefd=False)

    def __iter__(self) -> Iterator[Any]:
        """The daemon's requests, until it hangs up."""
        return map(json.loads, self._reader)

    def receive(self) -> Any:
        return next(iter(self))

    def send(self, value: Any) -> None:
        self._write({"value": value})

    def send_error(self, error: Exception) -> None:
        text = str(error) if isinstance(error, EdgesightError) else f"{type(error).__name__}: {error}"
        self._write({"error": text, "bad_input": isinstance(error, InputError)})

    def _write(self, reply: dict[str, Any]) -> None:
        self._writer.write(json.dumps(reply, default=os.fspath).encode() + b"\n")
        self._writer.flush()


def answer_one_call(channel: Channel) -> None:
    target, arguments = channel.receive()
    module, _, function = target.partition(":")
    channel.send(getattr(importlib.import_module(module), function)(*arguments))
