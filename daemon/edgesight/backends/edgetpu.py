"""One Coral Edge TPU. The option `port` says which, and `clock` how fast it runs."""

from __future__ import annotations

import socket
import sys
from collections.abc import Sequence

from edgesight.backends import libedgetpu
from edgesight.backends.interpreter import InterpreterSession, describe_runtime
from edgesight.backends.session import Launch, Session
from edgesight.boards import coral_claims
from edgesight.boards.coral import Coral, find_corals
from edgesight.boards.coral_faults import held_by_edgesight, owner_fault, setup_fault
from edgesight.errors import Unavailable
from edgesight.tensors import Array


class EdgeTpuSession:
    def __init__(self, session: InterpreterSession, claim: socket.socket) -> None:
        self.placement = session.placement
        self._session = session
        self._claim = claim

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return self._session.invoke(inputs)

    def close(self) -> None:
        self._session.close()
        self._claim.close()


def open_session(launch: Launch) -> Session:
    driver = libedgetpu.reach(launch.library or libedgetpu.LIBRARY)
    _leave_last_words(
        f"a crash now suggests that libedgetpu was not built for {describe_runtime(driver.runtime)}"
    )
    with coral_claims.wait_for_turn_to_open():
        coral = _find(launch.options["port"])
        claim = _claim(coral)
        options = {"device": _listed_name(coral, driver.devices())}
        if clock := launch.options.get("clock"):
            options["Performance"] = clock.capitalize()
        try:
            delegate = driver.delegate(options)
        except Unavailable:
            raise Unavailable(f"libedgetpu lists {coral}, but failed to open it") from None
    session = InterpreterSession(launch, [delegate], str(coral), driver.runtime)
    _leave_last_words(f"running on {coral}")
    return EdgeTpuSession(session, claim)


def _find(port: str) -> Coral:
    for coral in find_corals():
        if coral.port == port:
            return coral
    raise Unavailable(f"the Coral at {port} is gone")


def _claim(coral: Coral) -> socket.socket:
    if fault := owner_fault(coral) or setup_fault(coral):
        raise Unavailable(str(fault))
    if claim := coral_claims.claim(coral):
        return claim
    raise Unavailable(str(held_by_edgesight(coral)))


def _listed_name(coral: Coral, devices: list[tuple[str, str]]) -> str:
    """libedgetpu counts cold Corals before warm ones, so its number for one is not ours, and doesn't last."""
    paths = [path for bus, path in devices if bus == coral.bus]
    if coral.path in paths:
        return f"{coral.bus}:{paths.index(coral.path)}"
    if len(paths) == len(find_corals([coral.bus])) == 1:  # however it spells the path, there is no other
        return f"{coral.bus}:0"
    raise Unavailable(f"the kernel shows {coral}, but libedgetpu doesn't list it")


def _leave_last_words(text: str) -> None:
    """If a worker dies, the user is shown the last line that it printed."""
    print(text, file=sys.stderr, flush=True)
