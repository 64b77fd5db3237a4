"""Events in state files that no daemon has open: sent if they are this device's, and otherwise reported."""

import logging
from contextlib import closing, suppress
from pathlib import Path

from edgesight.config.schema import safe_level
from edgesight.errors import Unavailable
from edgesight.plumbing.files import file_fingerprint
from edgesight.store.database import DamagedFile, Database
from edgesight.store.outbox import READ_EVENTS, Outbox

log = logging.getLogger(__name__)


class StrandedEvents:
    """Looks after the other files in the outbox's folder, and in any `earlier_folder` of this run.

    Another name's events aren't sent: they may be those of a stopped daemon that has another broker.
    """

    def __init__(self, outbox: Outbox, earlier_folder: Path | None = None) -> None:
        self._outbox = outbox
        self._folders = {outbox.device.state_dir, earlier_folder or outbox.device.state_dir}
        self._found: dict[Path, tuple[str, int]] = {}  # each file's fingerprint, and its events

    @property
    def count(self) -> int:
        """How many events wait in other files."""
        return sum(depth for _, depth in self._found.values())

    @property
    def problem(self) -> str | None:
        """Where they are, and how to send them."""
        if places := [f"{depth} in {path}" for path, (_, depth) in self._found.items() if depth]:
            return (
                f"events of another device name were never sent ({', '.join(places)}); "
                "run once under that name to send them, or delete the file"
            )
        return None

    def scan(self) -> None:
        """Look at each other file that is new or has changed. Call on the thread that saves the outbox."""
        before, found = self.problem, {}
        with suppress(OSError):
            for path in sorted(path for folder in self._folders for path in folder.glob("*.sqlite3")):
                if self._outbox.path and path != self._outbox.path:
                    with suppress(Unavailable, DamagedFile):  # it is in use, or nothing can be told of it
                        found[path] = self._visit(path)
        self._found = found
        if self.problem and self.problem != before:
            log.warning("%s", self.problem)

    def _visit(self, path: Path) -> tuple[str, int]:
        is_ours = path.stem.partition("#")[0] == safe_level(self._outbox.device.name)
        with closing(Database(path)) as database:
            fingerprint, depth = self._found.get(path, ("", 0))
            if fingerprint != _fingerprint(path) or (is_ours and depth):
                depth = self._adopt(database) if is_ours else database.load()[1]
        return _fingerprint(path), depth

    def _adopt(self, database: Database) -> int:
        """Move a file's events here, saving first so that a crash loses none. Returns how many are left."""
        outbox, (state, depth) = self._outbox, database.load()
        if state is None or not (depth or any(known.tracks for known in state.cameras.values())):
            return 0
        log.info("Taking over %d unsent events from %s", depth, database.path)
        seq = 0
        while outbox.is_saved and (events := database.events_after(seq, READ_EVENTS)):
            for event in events:
                outbox.adopt(event.made, event.payload)
            outbox.save()
            seq, depth = events[-1].seq, depth - len(events)
        if not depth:
            outbox.end_open_tracks(state)
            outbox.save()
        database.save({group: state.rows(group) for group in state.groups()}, (), seq)
        return depth


def _fingerprint(path: Path) -> str:
    return f"{file_fingerprint(path)} {file_fingerprint(f'{path}-wal')}"
