"""Feeds the history from the device's state, so that it has each event once, whenever the daemon is killed.

An event is recorded after the save that puts it in the outbox, and before the one that takes it out. What a
kill leaves between the two is found in the outbox at the next start.
"""

from contextlib import suppress
from typing import Any

from edgesight.cameras.sources.listing import printable
from edgesight.config.schema import Config
from edgesight.history.file import history_path
from edgesight.history.recorder import RECENT_EVENTS, Recorder, recent_events_in
from edgesight.store.outbox import MAX_UNSAVED_EVENTS, READ_EVENTS, Outbox, state_path
from edgesight.store.state import Timestamp
from edgesight.values.results import opposite


class Recording:
    """Passes events to the history. Make it after `follow`; all but `write` needs the state's lock."""

    def __init__(self, outbox: Outbox, config: Config) -> None:
        self.recorder = Recorder(history_path(outbox.path or state_path(outbox.device)))
        self._state, self._old_list = outbox.state, outbox.device.state_dir / RECENT_EVENTS
        self._has_old_list = False
        self.configure(config)
        self._catch_up(outbox)
        outbox.on_event = self._add

    def configure(self, config: Config) -> None:
        """Give the history the present name of each id, and how many days to keep."""
        names = {known.id: (name, False) for name, known in self._state.cameras.items()}
        for known in self._state.cameras.values():
            names |= {each.id: (key.partition("/")[2], each.is_flipped) for key, each in known.shapes.items()}
        self.recorder.days = config.history.days
        self.recorder.set_names({key: (name.partition("#")[0], flip) for key, (name, flip) in names.items()})

    def write(self, count: int) -> None:
        """Record the first `count` events that wait."""
        self.recorder.write(count)
        if self._has_old_list and not (self.recorder.waiting or self.recorder.problem):
            self._has_old_list = False
            with suppress(OSError):
                self._old_list.rename(f"{self._old_list}.migrated")

    def _catch_up(self, outbox: Outbox) -> None:
        listed, events = recent_events_in(self._old_list.parent), []
        seq = max(self._state.last_seq - MAX_UNSAVED_EVENTS, 0) if self.recorder.path.exists() else 0
        while found := outbox.events_after(seq, READ_EVENTS):
            events += [each.payload for each in found]
            seq = found[-1].seq
        waiting = {(each.get("type"), each.get("track"), each.get("time")) for each in events}
        for event in listed:
            if (event["type"], event.get("track"), event["time"]) not in waiting:
                # Earlier releases saved names that aren't UTF-8 as they were.
                source = {"source": printable(event["source"])} if event.get("source") else {}
                self._add(None, event | source)
        for event in events:
            self._add(None, event)
        self._has_old_list = bool(listed)

    def _add(self, made: Timestamp | None, payload: dict[str, Any]) -> None:
        event = dict(payload)
        if known := self._state.cameras.get(event["camera"]):
            event["camera"] = known.id
            for key in ("zone", "line", "state"):
                if shape := known.shapes.get(f"{key}s/{event.get(key)}"):
                    event[key] = shape.id
                    if "direction" in event and shape.is_flipped:
                        event["direction"] = opposite(event["direction"])
        self.recorder.add(event, None if "source" in event else made)
