"""The CPU, through XNNPACK's kernels."""

from edgesight.backends.interpreter import InterpreterSession, describe_runtime, has_xnnpack, load_runtime
from edgesight.backends.session import Launch, Session
from edgesight.errors import Unavailable


def prepare() -> None:
    if not has_xnnpack(runtime := load_runtime()):
        raise Unavailable(f"this build of {describe_runtime(runtime)} has no XNNPACK")


def open_session(launch: Launch) -> Session:
    return InterpreterSession(launch)
