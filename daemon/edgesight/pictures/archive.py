"""Saves each event's picture and a clean crop, on a thread of its own so that no frame waits."""

import logging
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from edgesight import limits
from edgesight.cameras.frame import Frame, Picture
from edgesight.config.schema import Config
from edgesight.errors import EdgesightError
from edgesight.geometry import shrunk
from edgesight.pictures.folder import PictureFolder, crop_name, is_own_name, new_name
from edgesight.pipeline.refine import square_around
from edgesight.pipeline.snapshots import MAX_SIDE, encode_jpeg, event_jpeg
from edgesight.results import Event, Report
from edgesight.stats import PictureStats

log = logging.getLogger(__name__)

MAX_WAITING_FRAMES, MAX_WAITING_PICTURES = 8, 500
CLOSE_SECONDS = 1.0
RESERVE_BYTES, RESERVE_BYTES_PER_EVENT = 16 * limits.MIB, 600  # of the disk, for the outbox


class _Job(NamedTuple):
    name: str
    picture: Picture
    event: Event


@dataclass
class _Sighting:
    picture: Picture | None = None  # where a moving track was last observed
    name: str | None = None  # of its latest saved picture


class PictureArchive:
    """For any thread. With a `subfolder`, it keeps to that, and bounds that alone."""

    def __init__(self, config: Config, subfolder: str = "") -> None:
        assert config.pictures and config.pictures.folder
        self._root, self._prefix = config.pictures.folder / subfolder, subfolder and f"{subfolder}/"
        reserve = RESERVE_BYTES + RESERVE_BYTES_PER_EVENT * min(config.mqtt.outbox_events, 1_000_000)
        self._folder = PictureFolder(self._root, round(config.pictures.megabytes * 1e6), reserve)
        self._sightings: defaultdict[str, dict[str | None, _Sighting]] = defaultdict(
            dict
        )  # by camera and track
        self._jobs: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._is_closed = False
        self._saved = self._dropped = 0
        self._problem: str | None = None
        threading.Thread(target=self._run, name="pictures", daemon=True).start()

    def add(self, camera: str, frame: Frame | None, report: Report, *, wait: bool = False) -> Report:
        """The report with its events' `picture` and `crop`. Call it with every report of the camera.

        Unless told to `wait`, it leaves a picture out when the disk is too far behind.
        """
        sightings = self._sightings[camera]
        for found in (report.result and report.result.detections) or ():
            if frame and found.track and (found.stationary or not found.predicted):
                # A parked car would keep an old frame in memory for as long as it stands.
                sightings.setdefault(found.track, _Sighting()).picture = (
                    None if found.stationary else frame.picture
                )
        ending = {event.track for event in report.events if event.type == "end"}
        events, done = [], set()
        for event in report.events:
            sighting = sightings.setdefault(event.track, _Sighting())
            picture = sighting.picture or (frame.picture if frame and event.track not in ending else None)
            is_over = event.type == "refine" and not (sighting.picture or sighting.name)  # a late answer
            if is_over:
                ending.add(event.track)
            elif picture and (
                event.track is None or event.track not in done
            ):  # a track's events on one frame share a picture
                sighting.name = self._submit(camera, picture, event, wait=wait)
                done.add(event.track)
            name = sighting.name
            events.append(replace(event, picture=name, crop=name and crop_name(name)))
        for track in ending:
            del sightings[track]
        return replace(report, events=tuple(events)) if events else report

    def find(self, name: str, timeout: float) -> Path | None:
        """The file that an event named, once it is written."""
        with self._changed:
            self._changed.wait_for(
                lambda: all(name not in (j.name, crop_name(j.name)) for j in self._jobs), timeout
            )
        return self._root / name if is_own_name(name) else None

    def stats(self) -> PictureStats:
        """The pictures' part of `stats`."""
        megabytes = round(self._folder.size / 1e6, 1)
        return PictureStats(
            saved=self._saved, dropped=self._dropped, megabytes=megabytes, problem=self._problem
        )

    def close(self, timeout: float | None = CLOSE_SECONDS) -> None:
        """Waits this long for those that are still to be written."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._jobs, timeout)

    def _submit(self, camera: str, picture: Picture, event: Event, *, wait: bool) -> str | None:
        def has_room() -> bool:
            frames = {id(picture), *(id(job.picture) for job in self._jobs)}
            return len(frames) <= MAX_WAITING_FRAMES and len(self._jobs) < MAX_WAITING_PICTURES

        with self._changed:
            if self._is_closed or not self._changed.wait_for(has_room, None if wait else 0):
                self._dropped += 1
                return None
            self._jobs.append(
                job := _Job(new_name(event.time, camera, event.state or "", event.label), picture, event)
            )
            self._changed.notify_all()
        return None if self._problem else self._prefix + job.name  # it is tried, but can't be promised

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._is_closed)
                if not self._jobs:
                    return
            self._save(self._jobs[0])
            with self._changed:
                self._jobs.popleft()
                self._changed.notify_all()

    def _save(self, job: _Job) -> None:
        name, picture, event = job
        window = square_around(event.box, picture) if event.track else event.box  # as a taught model sees it
        try:
            crop = encode_jpeg(picture.rgb(shrunk(picture.size_of(window), MAX_SIDE), window), quality=90)
            self._folder.save({name: event_jpeg(picture, event), crop_name(name): crop})
        except Exception as error:  # whatever it was, later events still need this thread
            problem = f"pictures can't be saved: {error}"
            if not self._problem:
                log.error("%s", problem, exc_info=not isinstance(error, EdgesightError))
            self._problem, self._dropped = problem, self._dropped + 1
        else:
            self._problem, self._saved = None, self._saved + 1
