"""Events from the moment they are made until the broker has them, whatever the disk does."""

import logging
import secrets
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count, islice

from edgesight.config.schema import DeviceConfig, safe_level
from edgesight.errors import Unavailable
from edgesight.results import Event, to_plain
from edgesight.stats import OutboxStats
from edgesight.store import state
from edgesight.store.state import DamagedFile, Database, ForeignFile, PersistentState, StoredEvent

log = logging.getLogger(__name__)


MAX_UNSAVED_EVENTS = 2000  # in memory, while the disk fails; past this the oldest of them go
READ_EVENTS = 100


class Outbox:
    """A queue of at most `capacity` events, which drops the oldest. Not thread-safe.

    Changes, those to `state` too, are made in memory, and `save` writes them in one transaction.
    If it fails they stay in memory for the next.
    """

    def __init__(self, device: DeviceConfig, capacity: int) -> None:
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
        """Returns the event's `seq`."""
        self.state.last_seq = seq = self.state.last_seq + 1
        header = {"id": f"{self._run}-{seq}", "seq": seq, "device": self.device.name, "camera": camera}
        self._unsaved.append(StoredEvent(seq, state.now(), header | to_plain(event)))
        self.depth += 1
        return seq

    def events_after(self, seq: int, most: int) -> list[StoredEvent]:
        """The next few, in order. Only an empty list means that there is nothing more to send just now."""
        seq = max(seq, self._removed_up_to)
        if self._cached and self._cached[0].seq <= seq + 1 <= self._cached[-1].seq:
            return _first_after(self._cached, seq, most)
        if self._database and self.depth > len(self._unsaved) and seq < self._last_on_disk:
            with self._surviving_faults():
                self._cached = self._database.events_after(seq, READ_EVENTS)
                return _first_after(self._cached or self._unsaved, seq, most)
            return []  # nothing may overtake what can't be read just now
        return _first_after(self._unsaved, seq, most)

    def remove(self, seq: int, *, delivered: bool) -> None:
        """Take out the oldest event, unless it has been dropped meanwhile."""
        if seq <= self._removed_up_to:
            return
        self._removed_up_to = seq
        while self._unsaved and self._unsaved[0].seq <= seq:
            self._unsaved.popleft()
        self.depth = max(self.depth - 1, 1) if seq < self.state.last_seq else 0
        self.state.dropped += not delivered
        self._overflowing &= self.depth > 0
        self.needs_saving = True

    def save(self) -> None:
        self._drop_excess()
        self.needs_saving = True
        with self._surviving_faults():
            database = self._database or self._open(resume=False)
            try:
                database.save(self.state, self._unsaved, self._removed_up_to)
            except DamagedFile as damage:
                self._abandon(database, damage)
                database.save(self.state, self._unsaved, self._removed_up_to)
            self._cached = list(self._unsaved)
            self._unsaved.clear()
            self.needs_saving = False
            if self._fault:
                log.info("The outbox is on disk again")
                self._fault = None
        while len(self._unsaved) > MAX_UNSAVED_EVENTS:
            self._unsaved.popleft()
            self.depth -= 1
            self.state.dropped += 1

    def stats(self) -> OutboxStats:
        return OutboxStats(depth=self.depth, dropped=self.state.dropped, problem=self._fault or self._notice)

    def close(self) -> None:
        self.save()
        if self._database:
            self._database.close()

    @property
    def _last_on_disk(self) -> int:
        return self.state.last_seq - len(self._unsaved)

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


def _first_after(events: Iterable[StoredEvent], seq: int, most: int) -> list[StoredEvent]:
    return list(islice((event for event in events if event.seq > seq), most))
