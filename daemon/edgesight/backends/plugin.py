"""Any library with the entry points of a TFLite delegate plugin."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from edgesight.backends.interpreter import InterpreterSession, load_runtime
from edgesight.backends.session import Launch, Session
from edgesight.errors import Unavailable

ENTRY_POINTS = ("tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate")


def prepare() -> None:
    load_runtime()


def open_session(launch: Launch) -> Session:
    assert launch.library is not None
    delegate = load_plugin(launch.library, launch.options)
    return InterpreterSession(launch, [delegate], device=Path(launch.library).name)


def load_plugin(library: str, options: Mapping[str, str], runtime: ModuleType | None = None) -> Any:
    runtime = runtime or load_runtime()
    try:
        loaded = ctypes.CDLL(library)
    except OSError as error:
        raise Unavailable(f"can't load {library}: {str(error).removeprefix(f'{library}: ')}") from None
    for name in ENTRY_POINTS:
        if not hasattr(loaded, name):
            raise Unavailable(f"{library} is not a delegate plugin: it lacks {name}")
    try:
        return runtime.load_delegate(library, dict(options))
    except ValueError as error:
        reason = " ".join(str(error).partition("\n")[2].split()) or "it gave no reason; is its device there?"
        raise Unavailable(f"{library} returned no delegate (NULL): {reason}") from None
