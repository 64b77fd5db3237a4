"""All that the device can be told. The page and MQTT each turn their requests into these."""

from concurrent.futures import Future
from dataclasses import dataclass
from queue import Full, Queue

from edgesight import limits
from edgesight.config.text import Table
from edgesight.config.versions import Origin
from edgesight.device.state import DeviceState
from edgesight.errors import InputError, Unavailable
from edgesight.plumbing.redaction import Secret

ANSWER_SECONDS = 10.0


@dataclass(frozen=True)
class Switch:
    """Turn a camera on or off."""

    camera: str
    enabled: bool


@dataclass(frozen=True)
class Reset:
    """Zero a line's totals."""

    camera: str
    line: str


@dataclass(frozen=True)
class SetMode:
    """Go into a mode, such as away."""

    mode: str


@dataclass(frozen=True)
class Edit:
    """Change the config by a merge patch. With a `base`, only if its keys are still as they were there."""

    patch: Table
    origin: Origin
    base: Table | None = None
    is_dry_run: bool = False  # it is only checked


@dataclass(frozen=True)
class RenameCamera:
    """Rename a camera. Unlike a patch, this takes along the keys that only the file can set."""

    old: str
    new: str


@dataclass(frozen=True)
class SetPassword:
    """Give the page another password."""

    password: Secret


@dataclass(frozen=True)
class Undo:
    """Take back the change that led to this version of the config."""

    version: int


@dataclass(frozen=True)
class Refresh:
    """Look again for the models of the taught states."""


Change = Edit | RenameCamera | SetPassword | Undo | Refresh
Command = Switch | Reset | SetMode | Change


class Commands:
    """Takes commands from any thread. Changes of the config wait for the main thread; the rest don't."""

    def __init__(self, state: DeviceState) -> None:
        self.state = state
        self.changes: Queue[tuple[Change, Future[None]]] = Queue(limits.WAITING_CHANGES)

    def submit(self, command: Command) -> Future[None]:
        """Carry out or queue a command. The future fails with an EdgesightError if it is refused."""
        outcome = Future[None]()
        try:
            match command:
                case Switch(camera, enabled):
                    self.state.set_enabled(camera, enabled)
                case Reset(camera, line):
                    self.state.reset_line(camera, line)
                case SetMode(mode):
                    self.state.set_mode(mode)
                case _:
                    self.changes.put_nowait((command, outcome))
                    return outcome
            outcome.set_result(None)
        except InputError as error:
            outcome.set_exception(error)
        except Full:
            cause = f"more than the limit of {limits.WAITING_CHANGES} changes wait"
            outcome.set_exception(Unavailable(cause))
        return outcome

    def run(self, command: Command) -> None:
        """Submit a command, and wait for it. Raises EdgesightError."""
        try:
            self.submit(command).result(ANSWER_SECONDS)
        except TimeoutError:
            raise Unavailable("it will be tried once the daemon is less busy") from None
