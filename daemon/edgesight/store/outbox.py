"""Events until the broker has them, and the totals and switches saved with them, whatever the disk does."""

import logging
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from typing import Any

from edgesight.config.schema import DeviceConfig, safe_level
from edgesight.errors import Unavailable
from edgesight.store.database import DamagedFile, Database, ForeignFile
from edgesight.store.recovery import SEQ_GAP, replace_history, salvage, save_spare, spare_rows, take_over
from edgesight.store.state import COUNTERS, PersistentState, StoredEvent, Timestamp, now
from edgesight.values.results import Event, to_plain
from edgesight.values.stats import OutboxStats

log = logging.getLogger(__name__)

MAX_UNSAVED_EVENTS = 2000  # in memory, while the disk fails; past this the oldest of them go
READ_EVENTS = 100
LOCK_SECONDS = 0.5  # another daemon may be looking into the file, or about to exit
SPARE_SECONDS = 600.0  # by which the totals in the spare copy may be behind


def state_path(device: DeviceConfig, number: int = 1) -> Path:
    """The device's state file, or one of those that stand in for it."""
    return device.state_dir / f"{safe_level(device.name)}{f'#{number}' if number > 1 else ''}.sqlite3"


class Outbox:
    """A queue of at most `capacity` events, which drops the oldest, and the `state` that they add up to.

    Changes are made in memory under `lock`, which is never held across the disk. `save` writes them in one
    transaction; if it fails they stay for the next. Only `save`, `events_after` and `close` touch the disk,
    and only one thread at a time may call those.

    The file of an `owner` follows its device's name. With no file, the state is the `earlier` one.
    A `restored` file, if it is there, replaces it.
    """

    def __init__(
        self,
        device: DeviceConfig,
        capacity: int,
        *,
        owner: str = "",
        earlier: PersistentState | None = None,
        restored: Path | None = None,
    ) -> None:
        self.lock = threading.RLock()
        self.state = earlier or PersistentState()
        self.depth = 0
        self.needs_saving = self.needs_spare = False
        self.is_queueing = True  # false with no broker: then events are only counted
        self.on_event: Callable[[Timestamp, dict[str, Any]], None] = lambda _made, _payload: None
        self._next_spare = 0.0
        self.device = device
        self.capacity = capacity
        self._run = secrets.token_hex(6)  # keeps ids unique even if `seq` has to start again
        self._unsaved: deque[StoredEvent] = deque()
        self._cached: list[StoredEvent] = []  # what was last written or read: all that follows `_cached_from`
        self._cached_from = self._removed_up_to = self._last_on_disk = self._writing_up_to = 0
        self._database: Database | None = None
        self._fault: str | None = None  # until a save works
        self._notice: str | None = None  # until the daemon stops
        self._overflowing = False
        if owner:
            take_over(state_path(device), owner)
        with self._surviving_faults():
            self._open(resume=True)
        self.state.owner = owner
        if self._database and restored and os.path.exists(restored):  # noqa: PTH110 (Path's can raise)
            with self._surviving_faults():
                self._replace_by(restored, self._database)

    @property
    def path(self) -> Path | None:
        """The state file, once one could be opened."""
        return self._database.path if self._database else None

    @property
    def is_saved(self) -> bool:
        """Whether the last save worked."""
        return self._fault is None

    def add(self, camera: str, event: Event, age: float = 0.0) -> int:
        """Queue an event, and count it in the line totals and open tracks. Returns its `seq`."""
        with self.lock:
            boot, uptime, wall = now()
            made = Timestamp(boot, uptime - age, wall - age)
            if event.alert:
                self.state.raised[event.alert] = made
                self.state.touch("raised", event.alert)
            elif known := self.state.cameras.get(camera):
                known.apply(event)
                self.state.touch("cameras", camera)
            if not self.is_queueing:
                self.on_event(made, {"camera": camera} | to_plain(event))
                return 0
            seq = self.state.last_seq + 1
            header = {"id": f"{self._run}-{seq}", "seq": seq, "device": self.device.name, "camera": camera}
            self.adopt(made, header | to_plain(event))
        return seq

    def adopt(self, made: Timestamp, payload: dict[str, Any]) -> None:
        """Queue an event that has its `id` already. It gets the next `seq`."""
        with self.lock:
            self.state.last_seq = seq = self.state.last_seq + 1
            self._unsaved.append(StoredEvent(seq, made, payload | {"seq": seq}))
            self.depth += 1
            self.on_event(made, payload)

    def end_open_tracks(self, state: PersistentState) -> None:
        """End the tracks that a crash left open in `state`, which is this outbox's or another file's."""
        for camera, known in state.cameras.items():
            for track_id, track in list(known.tracks.items()):
                for event in track.closing_events(track_id):
                    self.add(camera, event)
            known.tracks.clear()

    def cached_after(self, seq: int, limit: int) -> list[StoredEvent] | None:
        """The next few events in order, or None if they would have to be read from the disk."""
        with self.lock:
            seq = max(seq, self._removed_up_to)
            if seq >= self._last_on_disk:
                return _first_after(self._unsaved, seq, limit)
            return (_first_after(self._cached, seq, limit) or None) if seq >= self._cached_from else None

    def events_after(self, seq: int, limit: int) -> list[StoredEvent]:
        """The next few events, from the disk if need be. Only an empty list means that none can go now."""
        if (events := self.cached_after(seq, limit)) is not None:
            return events
        with self._surviving_faults():
            assert self._database
            seq = max(seq, self._removed_up_to)
            read = self._database.events_after(seq, READ_EVENTS)
            with self.lock:
                self._cached, self._cached_from = read, seq
                if not read:
                    self._last_on_disk = seq
                return _first_after(read or self._unsaved, seq, limit)
        return []  # nothing may overtake what can't be read just now

    def remove(self, seq: int, *, delivered: bool) -> None:
        """Take out the oldest event, unless it has been dropped meanwhile."""
        with self.lock:
            if seq <= self._removed_up_to:
                return
            self._removed_up_to = seq
            while self._unsaved and self._unsaved[0].seq <= seq:
                self._unsaved.popleft()
            self.depth = max(self.depth - 1, 1) if seq < self.state.last_seq else 0
            if not delivered:
                self.state.dropped += 1
            self._overflowing &= self.depth > 0
            self.needs_saving = True

    def save(self) -> None:
        """Write what has changed. A fault is not raised, but shown in `stats`."""
        self._drop_excess()
        with self._surviving_faults():
            database = self._database or self._open(resume=False)
            try:
                self._write(database)
            except DamagedFile as damage:
                self._abandon(database, damage)
                self._write(database)
        if self._fault:
            self.limit_unsaved()

    def limit_unsaved(self) -> None:
        """While the disk fails or hangs, drop the oldest events past the bound that aren't being written."""
        with self.lock:
            if len(self._unsaved) <= MAX_UNSAVED_EVENTS:
                return
            writing = sum(event.seq <= self._writing_up_to for event in self._unsaved)
            while len(self._unsaved) - writing > MAX_UNSAVED_EVENTS:
                del self._unsaved[writing]
                self.depth -= 1
                self.state.dropped += 1

    def stats(self) -> OutboxStats:
        """The outbox's part of `stats`."""
        return OutboxStats(depth=self.depth, dropped=self.state.dropped, problem=self._fault or self._notice)

    def close(self) -> None:
        """Save, and let go of the file."""
        self.needs_spare = True
        self.save()
        if self._database:
            self._database.close()

    def _write(self, database: Database) -> None:
        with self.lock:
            state, events, removed_up_to = self.state, list(self._unsaved), self._removed_up_to
            groups = state.groups() if database.needs_all_rows else [COUNTERS, *state.touched]
            rows = {group: state.rows(group) for group in groups}
            state.touched, self.needs_saving, self._writing_up_to = {}, False, state.last_seq
            is_spare_due = self.needs_spare or time.monotonic() >= self._next_spare
            spare, self.needs_spare = spare_rows(state) if is_spare_due else None, False
        if spare:
            self._next_spare = 0.0  # until it is written
        try:
            database.save(rows, events, removed_up_to)
            with self.lock:
                if events:
                    self._cached, self._cached_from = events[:READ_EVENTS], self._last_on_disk
                    self._last_on_disk = events[-1].seq
                while self._unsaved and self._unsaved[0].seq <= self._last_on_disk:
                    self._unsaved.popleft()
        finally:
            self._writing_up_to = 0
        if spare:
            with suppress(OSError):
                save_spare(database.path, spare)
                self._next_spare = time.monotonic() + SPARE_SECONDS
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
        for number in count(1):
            try:
                self._database = Database(state_path(self.device, number), LOCK_SECONDS)
                self._load(self._database, resume=resume)
                return self._database
            except Unavailable as refusal:
                database, self._database = self._database, None
                if database:
                    database.close()
                    if resume:  # its events stay in it, for whoever can open it
                        self.state = salvage(database.path)[0] or self.state
                if not isinstance(refusal, ForeignFile):
                    raise
                self._notify(f"{refusal}; this daemon keeps its events and totals in another file")
        raise AssertionError

    def _load(self, database: Database, *, resume: bool) -> None:
        try:
            state, depth = database.load()
        except DamagedFile as damage:
            if resume:
                self._continue_from(*salvage(database.path))
            with self._surviving_faults():
                self._abandon(database, damage)
            return
        if state and not resume:
            raise ForeignFile(f"{database.path} could not be read at start, and waits for a restart")
        if state:
            self.state, self.depth = state, depth
            self._last_on_disk = self._cached_from = state.last_seq
            self._removed_up_to = 0 if depth else state.last_seq
        elif resume:
            self._continue_from(*salvage(database.path))

    def _continue_from(self, state: PersistentState | None, events: Iterable[StoredEvent]) -> None:
        self.state = state or self.state
        for event in events:
            self.adopt(event.made, event.payload)

    def _replace_by(self, restored: Path, database: Database) -> None:
        """Put the file aside, and go on from a backup's. `seq` never goes back."""
        present, (state, events) = self.state, salvage(restored)
        if state:
            if present.last_seq or present.cameras:
                aside = database.put_aside("replaced")
                log.info("The state is restored; the one before is kept as %s", aside)
            replace_history(restored, database.path)
            state.last_seq, state.owner = max(state.last_seq, present.last_seq + SEQ_GAP), present.owner
            state.catch_up_with_broker(present)
            self._unsaved.clear()
            self._cached, self._last_on_disk, self._cached_from, self.depth = [], 0, 0, 0
            self._continue_from(state, events)
            self.needs_spare = True
            self._write(database)
        with suppress(OSError):
            restored.unlink()

    def _abandon(self, database: Database, damage: DamagedFile) -> None:
        with self.lock:
            self.state.dropped += self.depth - len(self._unsaved)
            self.depth = len(self._unsaved)
            self._removed_up_to = max(self._removed_up_to, self._last_on_disk)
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
