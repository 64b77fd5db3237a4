"""Events until the broker has them, and the totals and switches saved with them, whatever the disk does."""

import logging
import secrets
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count, islice

from edgesight.config.schema import DeviceConfig, safe_level
from edgesight.errors import Unavailable
from edgesight.results import Event, to_plain
from edgesight.stats import OutboxStats
from edgesight.store.state import (
    DamagedFile,
    Database,
    ForeignFile,
    LineTotals,
    PersistentState,
    StoredEvent,
    now,
)

log = logging.getLogger(__name__)


MAX_UNSAVED_EVENTS = 2000  # in memory, while the disk fails; past this the oldest of them go
READ_EVENTS = 100


class Outbox:
    """A queue of at most `capacity` events, which drops the oldest, and the `state` that they add up to.

    Changes are made in memory, and `save` writes them in one transaction. If it fails they stay in memory
    for the next. Hold `lock` from a change to its `save`. `cached_after`, `remove` and `stats` need no lock,
    and never wait for the disk.
    """

    def __init__(self, device: DeviceConfig, capacity: int) -> None:
        self.lock = threading.RLock()
        self._queue_lock = threading.RLock()  # for the fields below; never held across the disk
        self.state = PersistentState()
        self.depth = 0
        self.needs_saving = False
        self.device = device
        self.capacity = capacity
        self._run = secrets.token_hex(6)  # keeps ids unique even if `seq` has to start again
        self._unsaved: deque[StoredEvent] = deque()
        self._cached: list[StoredEvent] = []  # a stretch of the file: what was last written or read
        self._removed_up_to = 0
        self._database: Database | None = None
        self._fault: str | None = None  # until a save works
        self._notice: str | None = None  # until the daemon stops
        self._overflowing = False
        with self._surviving_faults():
            self._open(resume=True)

    def add(self, camera: str, event: Event) -> int:
        """Queue an event, and count it in the line totals and open tracks. Returns its `seq`."""
        if known := self.state.cameras.get(camera):
            known.apply(event)
        with self._queue_lock:
            self.state.last_seq = seq = self.state.last_seq + 1
            header = {"id": f"{self._run}-{seq}", "seq": seq, "device": self.device.name, "camera": camera}
            self._unsaved.append(StoredEvent(seq, now(), header | to_plain(event)))
            self.depth += 1
        return seq

    def end_open_tracks(self) -> None:
        """At a start, those are the ones that a crash left without an `end`."""
        for camera, known in self.state.cameras.items():
            for track_id, track in list(known.tracks.items()):
                for event in track.closing_events(track_id):
                    self.add(camera, event)

    def set_enabled(self, camera: str, enabled: bool) -> None:
        self.state.cameras[camera].enabled = enabled
        self.save()

    def reset_line(self, camera: str, line: str) -> None:
        self.state.cameras[camera].lines[line] = LineTotals()
        self.save()

    def cached_after(self, seq: int, limit: int) -> list[StoredEvent] | None:
        """The next few events in order, or None if they would have to be read from the disk."""
        with self._queue_lock:
            seq = max(seq, self._removed_up_to)
            if self._cached and self._cached[0].seq <= seq + 1 <= self._cached[-1].seq:
                return _first_after(self._cached, seq, limit)
            is_on_disk = self._database and self.depth > len(self._unsaved) and seq < self._last_on_disk
            return None if is_on_disk else _first_after(self._unsaved, seq, limit)

    def events_after(self, seq: int, limit: int) -> list[StoredEvent]:
        """The next few, in order. Only an empty list means that there is nothing more to send just now."""
        if (events := self.cached_after(seq, limit)) is not None:
            return events
        with self.lock, self._surviving_faults():
            assert self._database
            seq = max(seq, self._removed_up_to)
            read = self._database.events_after(seq, READ_EVENTS)
            with self._queue_lock:
                self._cached = read
                return _first_after(read or self._unsaved, seq, limit)
        return []  # nothing may overtake what can't be read just now

    def remove(self, seq: int, *, delivered: bool) -> None:
        """Take out the oldest event, unless it has been dropped meanwhile."""
        with self._queue_lock:
            if seq <= self._removed_up_to:
                return
            self._removed_up_to = seq
            while self._unsaved and self._unsaved[0].seq <= seq:
                self._unsaved.popleft()
            self.depth = max(self.depth - 1, 1) if seq < self.state.last_seq else 0
            self.state.dropped += not delivered
            self._overflowing &= self.depth > 0
            self.needs_saving = True

    def save(self, *, blocking: bool = True) -> None:
        """With `blocking` off, it does nothing while another thread holds `lock`."""
        if not self.lock.acquire(blocking):
            return
        try:
            self._drop_excess()
            with self._surviving_faults():
                database = self._database or self._open(resume=False)
                try:
                    self._write(database)
                except DamagedFile as damage:
                    self._abandon(database, damage)
                    self._write(database)
            with self._queue_lock:
                while len(self._unsaved) > MAX_UNSAVED_EVENTS:
                    self._unsaved.popleft()
                    self.depth -= 1
                    self.state.dropped += 1
        finally:
            self.lock.release()

    def stats(self) -> OutboxStats:
        return OutboxStats(depth=self.depth, dropped=self.state.dropped, problem=self._fault or self._notice)

    def close(self) -> None:
        self.save()
        if self._database:
            self._database.close()

    @property
    def _last_on_disk(self) -> int:
        return self.state.last_seq - len(self._unsaved)

    def _write(self, database: Database) -> None:
        with self._queue_lock:
            events, removed_up_to, self.needs_saving = list(self._unsaved), self._removed_up_to, False
        database.save(self.state, events, removed_up_to)
        with self._queue_lock:
            self._cached = events
            self._unsaved.clear()
        if self._fault:
            log.info("The outbox is on disk again")
            self._fault = None

    def _drop_excess(self) -> None:
        while (excess := self.depth - self.capacity) > 0 and (old := self.events_after(0, excess)):
            if not self._overflowing:
                log.warning("The outbox is full at %d events, so the oldest are dropped", self.capacity)
                self._overflowing = True
            for event in old:
                self.remove(event.seq, delivered=False)

    def _open(self, *, resume: bool) -> Database:
        """Take the device's file, or else the first numbered one that may be used."""
        name = safe_level(self.device.name)
        for number in count(1):
            path = self.device.state_dir / f"{name}{f'#{number}' if number > 1 else ''}.sqlite3"
            try:
                self._database = self._load(Database(path), resume=resume)
                return self._database
            except ForeignFile as refusal:
                self._notify(f"{refusal}; this daemon keeps its events and totals in another file")
        raise AssertionError

    def _load(self, database: Database, *, resume: bool) -> Database:
        try:
            state, depth = database.load()
            if state and not resume:
                raise ForeignFile(f"{database.path} could not be read at start, and waits for a restart")
            if state:
                self.state, self.depth = state, depth
                self._removed_up_to = 0 if depth else state.last_seq
        except DamagedFile as damage:
            with self._surviving_faults():
                self._abandon(database, damage)
        except Unavailable:
            database.close()
            raise
        return database

    def _abandon(self, database: Database, damage: DamagedFile) -> None:
        with self._queue_lock:
            self.state.dropped += self.depth - len(self._unsaved)
            self.depth = len(self._unsaved)
            self._removed_up_to = self._last_on_disk
            self.needs_saving = True
        self._notify(f"{database.path} was damaged ({damage}), and is kept as {database.put_aside().name}")

    def _notify(self, notice: str) -> None:
        log.warning("%s", notice)
        self._notice = notice

    @contextmanager
    def _surviving_faults(self) -> Iterator[None]:
        try:
            try:
                yield
            except DamagedFile as damage:
                assert self._database
                self._abandon(self._database, damage)
        except Unavailable as error:
            if not self._fault:
                log.error("The outbox can't be saved, so events are held in memory: %s", error)
            self._fault = str(error)
            self.needs_saving = True


def _first_after(events: Iterable[StoredEvent], seq: int, limit: int) -> list[StoredEvent]:
    return list(islice((event for event in events if event.seq > seq), limit))
