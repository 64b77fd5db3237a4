"""Saves each event's picture and a clean crop, on a thread of its own so that no frame waits."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from edgesight import limits
from edgesight.cameras.frame import Frame, Picture
from edgesight.cameras.privacy import Masks, masks_on, pinned, whole_pixels
from edgesight.config.schema import CameraConfig, Config
from edgesight.device.state import Feed
from edgesight.drawing import MAX_SIDE, encode_jpeg, event_jpeg, square_around
from edgesight.errors import EdgesightError, InputError
from edgesight.pictures.folder import PictureFolder, crop_name, is_crop, is_own_name, may_be_of, new_name
from edgesight.pictures.jobs import JobQueue
from edgesight.pictures.stamps import Stamp, stamp_of, stamp_of_clip, stamped
from edgesight.values.geometry import WHOLE, shrunk
from edgesight.values.results import Event, Report
from edgesight.values.stats import PictureStats

if TYPE_CHECKING:
    from edgesight.pictures.clips import Clips

log = logging.getLogger(__name__)

MAX_WAITING_FRAMES, MAX_WAITING_PICTURES = 8, 500
CLOSE_SECONDS = 1.0
RESERVE_BYTES, RESERVE_BYTES_PER_EVENT = 16 * limits.MIB, 600  # of the disk, for the outbox


class Withheld(InputError):
    """A saved picture's camera has left the config, so its masks are unknown, or a clip lacks one of them."""


class _Job(NamedTuple):
    name: str
    camera: str
    picture: Picture
    event: Event


@dataclass
class _Sighting:
    picture: Picture | None = None  # where a moving track was last observed
    name: str | None = None  # of the track's latest saved picture


class PictureArchive:
    """The sink that saves pictures; thread-safe. With a `subfolder`, it uses and bounds only that."""

    def __init__(self, config: Config, subfolder: str = "") -> None:
        assert config.pictures and config.pictures.folder
        self._root, self._prefix = config.pictures.folder / subfolder, subfolder and f"{subfolder}/"
        reserve = RESERVE_BYTES + RESERVE_BYTES_PER_EVENT * min(config.mqtt.outbox_events, 1_000_000)
        self._folder = PictureFolder(self._root, round(config.pictures.megabytes * 1e6), reserve)
        self._sightings: defaultdict[str, dict[str | None, _Sighting]] = defaultdict(dict)  # by camera
        self._saved = self._dropped = 0
        self._problem: str | None = None
        self._clips: Clips | None = None
        if config.pictures.clips and not subfolder:
            from edgesight.pictures import clips

            self._clips = clips.Clips(self._folder.save)
        self._jobs = JobQueue("pictures", self._save, self._folder.make_private)

    def take(self, feed: Feed, frame: Frame | None, report: Report) -> Report:
        """Add `picture`, `crop` and `clip` to the report's events. Call it with every report of the camera.

        Unless the feed is lossless, it leaves a picture out when the disk is too far behind.
        """
        if self._clips:
            report = self._clips.take(feed, frame, report)
        camera, wait, sightings = feed.camera, feed.is_lossless, self._sightings[feed.camera]
        for found in (report.result and report.result.detections) or ():
            if frame and found.track and (found.stationary or not found.predicted):
                picture = None if found.stationary else frame.picture  # a parked car mustn't pin a frame
                sightings.setdefault(found.track, _Sighting()).picture = picture
        ending = {event.track for event in report.events if event.type == "end"}
        events, done = [], set()
        for event in report.events:
            sighting = sightings.setdefault(event.track, _Sighting())
            picture = sighting.picture or (frame.picture if frame and event.track not in ending else None)
            if event.type == "refine" and not (sighting.picture or sighting.name):  # it came after the `end`
                ending.add(event.track)
            elif picture and (event.track is None or event.track not in done):  # one picture for each track
                sighting.name = self._submit(camera, picture, event, wait=wait)
                done.add(event.track)
            name = sighting.name
            events.append(replace(event, picture=name, crop=name and crop_name(name)))
        for track in ending:
            del sightings[track]
        return replace(report, events=tuple(events)) if events else report

    def read(self, name: str, cameras: Iterable[tuple[str, CameraConfig]], timeout: float) -> bytes | None:
        """The file that an event named, once it is written, under its camera's masks. Raises Withheld.

        `cameras` has each camera once for each name that it has had.
        """
        if self._clips:
            self._clips.wait_for(name, timeout)
        self._jobs.wait_for(lambda job: name in (job.name, crop_name(job.name)), timeout)
        try:
            return _masked(name, (self._root / name).read_bytes(), cameras) if is_own_name(name) else None
        except OSError:
            return None

    def stats(self) -> PictureStats:
        """The pictures' part of `stats`."""
        megabytes = round(self._folder.size / 1e6, 1)
        problem = self._problem or (self._clips.problem if self._clips else None)
        return PictureStats(saved=self._saved, dropped=self._dropped, megabytes=megabytes, problem=problem)

    def close(self, timeout: float | None = CLOSE_SECONDS) -> None:
        """Stop saving, and wait this long for the files that are still to be written."""
        if self._clips:
            self._clips.close(timeout)
        self._jobs.close(timeout)

    def _submit(self, camera: str, picture: Picture, event: Event, *, wait: bool) -> str | None:
        """Queue a picture, and return its path if it is likely to be saved."""

        def has_room(jobs: Collection[_Job]) -> bool:
            frames = {id(picture), *(id(job.picture) for job in jobs)}
            return len(frames) <= MAX_WAITING_FRAMES and len(jobs) < MAX_WAITING_PICTURES

        name = new_name(event.time, camera, event.state or "", event.label)
        if not self._jobs.submit(_Job(name, camera, picture, event), has_room, wait=wait):
            self._dropped += 1
            return None
        return None if self._problem else self._prefix + name

    def _save(self, job: _Job) -> None:
        name, picture, event = job.name, pinned(job.picture), job.event
        stamp = Stamp(job.camera, WHOLE, masks_on(picture))
        window = square_around(event.box, picture) if event.track else event.box  # as a taught model sees it
        try:
            crop = encode_jpeg(picture.rgb(shrunk(picture.size_of(window), MAX_SIDE), window), quality=90)
            crop = stamped(crop, stamp._replace(shown=whole_pixels(window, picture)))
            self._folder.save({name: stamped(event_jpeg(picture, event), stamp), crop_name(name): crop})
        except Exception as error:  # whatever it was, later events still need this thread
            problem = f"pictures can't be saved: {error}"
            if not self._problem:
                log.error("%s", problem, exc_info=not isinstance(error, EdgesightError))
            self._problem, self._dropped = problem, self._dropped + 1
        else:
            self._problem, self._saved = None, self._saved + 1


def _masked(name: str, content: bytes, cameras: Iterable[tuple[str, CameraConfig]]) -> bytes:
    """The file's bytes, with any newer privacy masks applied. Raises Withheld if they can't be."""
    from edgesight.cameras.picture_formats import decode_still

    is_clip = name.endswith(".mp4")
    stamp = (stamp_of_clip if is_clip else stamp_of)(content) or Stamp(None, None if is_crop(name) else WHOLE)
    in_force = [
        Masks.of(config)
        for camera, config in cameras
        if (camera == stamp.camera if stamp.camera else may_be_of(name, camera))
    ]
    if not in_force:
        raise Withheld("Its camera is no longer in the config, so its privacy masks are unknown.")
    if not stamp.lacks(in_force):
        return content
    if is_clip:
        raise Withheld("This clip was made before one of its camera's privacy masks.")
    return encode_jpeg(stamp.cover(decode_still(content), in_force).rgb(), quality=90)
