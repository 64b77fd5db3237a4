"""The CPU, through the runtime's own kernels, with XNNPACK declined."""

from edgesight.backends.interpreter import InterpreterSession, load_runtime
from edgesight.backends.session import Launch, Session


def prepare() -> None:
    load_runtime()


def open_session(launch: Launch) -> Session:
    return InterpreterSession(launch, xnnpack=False)
