"""The device's state: switches, totals, open tracks and waiting events."""

import shutil
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Protocol, get_args

from edgesight.cameras.frame import Frame
from edgesight.config import taught
from edgesight.config.schema import Config, hardware_suffix
from edgesight.device.following import as_named_now, doubts_about, expire, follow
from edgesight.device.recording import Recording
from edgesight.errors import InputError
from edgesight.store.outbox import Outbox
from edgesight.store.state import KnownShape, LineTotals, Timestamp, now
from edgesight.store.writer import StoreWriter
from edgesight.values.results import Direction, Report
from edgesight.values.stats import OutboxStats

DAY_SECONDS = 86_400


class Feed(NamedTuple):
    """Where a report comes from."""

    camera: str
    shapes: Mapping[str, KnownShape] | None = None  # as they were under the config that it was made by
    is_lossless: bool = False  # its camera can wait, so that nothing need be dropped


class Sink(Protocol):
    """A consumer of the cameras' reports, called on their threads."""

    def take(self, feed: Feed, frame: Frame | None, report: Report) -> Report:
        """Use a report, and return it, or one with more in it, for the next sink."""


class Listener(Protocol):
    """What shows the state to the outside. Its methods are called under the state's lock."""

    def recorded(self, camera: str, report: Report, numbers: list[int]) -> None:
        """A report has been taken in. `numbers` has the `seq` of each of its events."""

    def changed(self, camera: str | None) -> None:
        """A camera's switch or totals have been set, or with None, the mode."""

    def went_online(self, camera: str, is_online: bool) -> None:
        """A camera's frames are being analysed, or no longer."""

    def saved(self) -> None:
        """The disk has done some of what was asked of it."""


def restored_path(config: Config) -> Path | None:
    """Where `edgesight restore` leaves a state file for this config, for whoever opens the state next."""
    return config.device.state_dir / f"restored-{config.file.key}.db" if config.file else None


class DeviceState:
    """Owns the state file until `close`. Thread-safe, by a `lock` that is never held across the disk.

    An `earlier` one, now closed, is continued if the config names a place that has no state yet.
    """

    def __init__(self, config: Config, earlier: "DeviceState | None" = None) -> None:
        self.outbox: Outbox = Outbox(
            config.device,
            config.mqtt.outbox_events,
            owner=config.file.key if config.file else "",
            earlier=earlier.outbox.state if earlier else None,
            restored=restored_path(config),
        )
        outbox, earlier_folder = self.outbox, earlier.outbox.device.state_dir if earlier else None
        self.writer = StoreWriter(outbox, self._on_progress, self._prepare_history, earlier_folder)
        self.lock = threading.Condition(outbox.lock)
        self.listener: Listener | None = None
        self._state, self._day_began, self._request = outbox.state, now().uptime, 0
        self._claim(config)
        self._reset_days: dict[str, int] = {}  # by each `reset_at`: the day on which it was last seen to pass
        self._follow(config)
        self._recording = Recording(outbox, config)
        self.history = self._recording.recorder
        outbox.end_open_tracks(outbox.state)

    def start(self) -> None:
        """Save the state, and start the thread that goes on saving it."""
        self.writer.start()

    def close(self) -> None:
        """Save, and let go of the file."""
        self.writer.close(self.history.close)

    def reviewed(self, config: Config) -> Config:
        """The config with each camera withheld whose masks may be missing or misplaced."""
        with self.lock:
            doubts = doubts_about(self._state, config)
        cameras = {
            name: replace(camera, withheld=doubts[name].cause if name in doubts else None)
            for name, camera in config.cameras.items()
        }
        return replace(config, cameras=cameras)

    def refuse_misplaced(self, config: Config) -> None:
        """Raise InputError if a change turns a camera's picture and not its shapes."""
        with self.lock:
            known = doubts_about(self._state, self.config)
            for name, doubt in doubts_about(self._state, config).items():
                if doubt.is_misplaced and not (name in known and known[name].is_misplaced):
                    raise InputError(f"cameras.{name}: {doubt.cause}")

    def configure(self, config: Config) -> None:
        """Follow a config. `config` then has it as `reviewed`."""
        with self.lock:
            self._follow(config)
            self._recording.configure(config)

    def take(self, feed: Feed, frame: Frame | None, report: Report) -> Report:
        """Count and queue a report's events. A lossless feed waits until they are saved."""
        if not report.has_news:
            return report
        with self.lock:
            known = self._state.cameras.get(feed.camera)
            if known and feed.shapes is not None and feed.shapes is not known.shapes:
                events = tuple(as_named_now(event, feed.shapes, known.shapes) for event in report.events)
                report = replace(report, events=events)
            numbers = [self.outbox.add(feed.camera, event, report.age) for event in report.events]
            if report.receipt:
                self._state.keep_receipt(feed.camera, report.receipt)
            if numbers or report.receipt:
                self._save()
            if self.listener:
                self.listener.recorded(feed.camera, report, numbers)
        if feed.is_lossless:
            self.wait_saved(None)
        return report

    def set_enabled(self, camera: str, enabled: bool) -> None:
        """Switch a camera on or off. Raises InputError."""
        with self.lock:
            if camera not in self.config.cameras:
                raise InputError("the config has no such camera")
            self._state.cameras[camera].enabled = enabled
            self._tell_changed(camera)

    def reset_line(self, camera: str, line: str) -> None:
        """Zero a line's totals. Raises InputError."""
        with self.lock:
            if camera not in self.config.cameras or line not in self.config.cameras[camera].lines:
                raise InputError("the config has no such camera or line")
            self._state.cameras[camera].lines[line] = LineTotals()
            self._tell_changed(camera)

    def set_mode(self, mode: str) -> None:
        """Go into one of the config's modes. Raises InputError."""
        with self.lock:
            if (mode := mode.strip().lower()) not in self.config.modes:
                raise InputError(f"the mode must be one of {', '.join(self.config.modes)}")
            self._state.mode = mode
            self._tell_changed(None)

    def set_online(self, camera: str, is_online: bool) -> None:
        """Say whether a camera's frames are being analysed."""
        with self.lock:
            if known := self._state.cameras.get(camera):
                self.history.set_online(known.id, is_online)
            if self.listener:
                self.listener.went_online(camera, is_online)

    def keep_time(self) -> None:
        """Zero daily nets and expire old records; call it often. Days go by uptime, which can't be wrong."""
        with self.lock:
            self._zero_nets()
            if now().uptime - self._day_began < DAY_SECONDS:
                return
            self._day_began += DAY_SECONDS
            self._state.days_run += 1
            folders = expire(self._state)
            self._save(with_spare=True)
        for name in filter(taught.EXAMPLES_NAME.fullmatch, folders):
            shutil.rmtree(self.config.device.state_dir / taught.FOLDER / name, ignore_errors=True)

    def wait_saved(self, timeout: float | None) -> bool:
        """Wait until every change so far is saved, or the disk has failed. Returns False on a timeout."""
        with self.lock:
            request, give_up = self._request, time.monotonic() + (timeout or DAY_SECONDS)
            while not (is_saved := self.writer.has_saved(request)) and time.monotonic() < give_up:
                self.lock.wait(min(give_up - time.monotonic(), 1))  # nothing wakes it when the disk hangs
            return is_saved

    def is_enabled(self, camera: str) -> bool:
        """The position of a camera's switch."""
        return self._state.is_enabled(camera)

    def is_on(self, camera: str) -> bool:
        """Whether a camera is in the config, is switched on, and is for the present mode."""
        config = self.config.cameras.get(camera)
        return config is not None and self._state.is_on(camera, config)

    @property
    def mode(self) -> str:
        """The present mode, such as home or away."""
        return self._state.mode

    def last_raised(self, alert: str) -> Timestamp | None:
        """When an alert was last raised."""
        return self._state.raised.get(alert)

    def sure_label(self, camera: str, state: str) -> str | None:
        """The label that a state had before it last became unknown."""
        with self.lock:
            known = self._state.cameras.get(camera)
            shape = known and known.shapes.get(f"states/{state}")
            return known.sure_labels.get(shape.id) if known and shape else None

    def line_totals(self, camera: str) -> dict[str, dict[str, int]]:
        """Each line's crossings since its last reset, by direction."""
        with self.lock:
            lines = config.lines if (config := self.config.cameras.get(camera)) else {}
            totals = {name: self._state.cameras[camera].lines[name] for name in lines}
            return {name: {way: getattr(totals[name], way) for way in get_args(Direction)} for name in lines}

    def labels(self, camera: str) -> dict[str, str]:
        """The labels that a camera's states last had."""
        with self.lock:
            return dict(known.states) if (known := self._state.cameras.get(camera)) else {}

    def shapes(self, camera: str) -> Mapping[str, KnownShape]:
        """A camera's shapes as they are now, for its `Feed`."""
        return self._state.cameras[camera].shapes

    def receipts(self, camera: str) -> list[str]:
        """The keys of the files that a watching camera has analysed."""
        with self.lock:
            return self._state.receipts(camera)

    def names_of(self, camera: str) -> tuple[str, ...]:
        """A camera's name, and those that it had."""
        known = self._state.cameras.get(camera)
        return camera, *(known.former_names if known else ())

    def stats(self) -> OutboxStats:
        """The outbox's part of `stats`."""
        stats = self.writer.stats()
        return replace(stats, problem=stats.problem or self.history.problem)

    def _follow(self, config: Config) -> None:
        self.config = self.reviewed(config)
        self.outbox.capacity, self.outbox.is_queueing = config.mqtt.outbox_events, config.mqtt.enabled
        follow(self._state, config)
        self._save(with_spare=True)

    def _claim(self, config: Config) -> None:
        """Make the state this board's. A renamed copy of another's must not clear that board's topics."""
        state, board = self._state, hardware_suffix()
        if state.board not in ("", board) and state.name != config.device.name:
            for table in ("retained", "entities", "pictured"):
                for name in getattr(state, table):
                    state.touch(table, name)
                getattr(state, table).clear()
        state.board, state.name = board, config.device.name

    def _zero_nets(self) -> None:
        """Apply each `reset_at` once a day, even after downtime, but not again for a clock set back."""
        days, present = {}, datetime.fromtimestamp(time.time())
        for camera, config in self.config.cameras.items():
            for name, line in config.lines.items():
                if line.reset_at:
                    hours, minutes = map(int, line.reset_at.split(":"))
                    day = (present - timedelta(hours=hours, minutes=minutes)).toordinal()
                    days[line.reset_at], totals = day, self._state.cameras[camera].lines[name]
                    has_passed = day == self._reset_days.get(line.reset_at, day) + 1
                    if day > totals.net_day or (has_passed and day < totals.net_day - 1):
                        totals.net_from += totals.net if totals.net_day else 0  # not when the key is new
                        totals.net_day = day
                        self._tell_changed(camera)
        self._reset_days = days

    def _prepare_history(self) -> Callable[[], None]:
        count, before = len(self.history.waiting), self.history.today

        def write() -> None:
            self._recording.write(count)
            with self.lock:
                for name in self.config.cameras if before != self.history.today else ():
                    key = self._state.cameras[name].id
                    if self.listener and before.get(key) != self.history.today.get(key):
                        self.listener.changed(name)

        return write

    def _tell_changed(self, camera: str | None) -> None:
        if camera:
            self._state.touch("cameras", camera)
        self._save(with_spare=True)
        if self.listener:
            self.listener.changed(camera)

    def _save(self, *, with_spare: bool = False) -> None:
        self.outbox.needs_spare |= with_spare
        self._request = self.writer.request_save()

    def _on_progress(self) -> None:
        with self.lock:
            if self.listener:
                self.listener.saved()
            self.lock.notify_all()
