"""A short H.264 MP4 of each visit, made from the analysed frames on a thread of its own.

A camera has one encoder, which runs while any of its visits is being filmed. Each clip is a run of
its packets, so a crowd costs no more than one visitor.
"""

import logging
import tempfile
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2

from edgesight.cameras.frame import Frame, Picture
from edgesight.cameras.privacy import Masks, cut_out, masks_on, pinned
from edgesight.device.state import Feed
from edgesight.errors import EdgesightError
from edgesight.pictures.folder import new_name
from edgesight.pictures.jobs import JobQueue
from edgesight.pictures.stamps import Stamp
from edgesight.values.geometry import WHOLE, Size, shrunk
from edgesight.values.results import Report
from edgesight.values.tensors import Array

log = logging.getLogger(__name__)

LEAD_SECONDS, MAX_SECONDS, KEY_SECONDS = 1.5, 30.0, 2.0
FRAME_SECONDS = 0.19  # 5 frames a second at most
LONGEST_SIDE = 512  # at 640, clips add a third to the CPU
MAX_WAITING_FRAMES = 12
TICK = Fraction(1, 1000)
ENCODER_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "28", "colorspace": "smpte170m"}


class Packet(NamedTuple):
    """One encoded frame."""

    position: float
    coded: "av.Packet[Any]"  # the encoder's own, since PyAV 10 can't mark another as a key frame


class _Job(NamedTuple):
    run: Callable[[], None]
    writes: str | None = None  # the name of a clip


@dataclass
class _Recording:
    """One camera's open clips, used only on that camera's thread."""

    lead: deque[tuple[float, Picture]] = field(default_factory=deque)  # the lead-in, kept during activity
    names: dict[str, str] = field(default_factory=dict)  # of each track's clip
    ends: dict[str, float] = field(default_factory=dict)  # the latest end of each open clip, by track
    latest: float = -1e9  # the position of the last frame that was taken


class Clips:
    """Records visits. `save` stores a clip under its name, and is called on the clips' own thread."""

    def __init__(self, save: Callable[[dict[str, bytes]], None]) -> None:
        self.problem: str | None = None
        self._save = save
        self._cameras: dict[str, _Recording] = {}
        self._encoders: dict[str, _Encoder] = {}
        self._jobs = JobQueue("clips", self._run)

    def take(self, feed: Feed, frame: Frame | None, report: Report) -> Report:
        """The report, with a `clip` on each `end`."""
        camera = self._cameras.setdefault(feed.camera, _Recording())
        started = [event for event in report.events if event.type == "start" and event.track]
        if frame is None or (frame.origin and frame.origin.is_first):
            camera.lead.clear()
        for event in started if frame else ():
            track, name = event.track or "", new_name(event.time, feed.camera, event.label, suffix=".mp4")
            camera.names[track] = name
            camera.ends[track] = event.position + MAX_SECONDS - LEAD_SECONDS - KEY_SECONDS - 1
            self._jobs.submit(_Job(partial(self._begin, feed.camera, name, event.position - LEAD_SECONDS)))
        ended = {event.track for event in report.events if event.type == "end"}
        for track in [k for k, end in camera.ends.items() if frame and frame.position > end]:
            self._finish(feed.camera, camera, track)
        if frame:
            self._record(feed, camera, frame, report, is_needed=bool(started))
        for track in [each for each in camera.ends if each in ended]:
            self._finish(feed.camera, camera, track)
        if not ended:
            return report
        names = {track: camera.names.pop(track or "", None) for track in ended}
        events = (
            replace(e, clip=names[e.track]) if e.type == "end" and not self.problem else e
            for e in report.events
        )
        return replace(report, events=tuple(events))

    def wait_for(self, name: str, timeout: float) -> None:
        """Wait until a clip that has ended is written."""
        self._jobs.wait_for(lambda job: job.writes == name, timeout)

    def close(self, timeout: float | None) -> None:
        """Finish the open clips, and wait this long for them to be written."""
        for name, camera in list(self._cameras.items()):
            for track in list(camera.ends):
                self._finish(name, camera, track)
        self._jobs.close(timeout)

    def _record(self, feed: Feed, camera: _Recording, frame: Frame, report: Report, is_needed: bool) -> None:
        """Keep the frame for a lead-in, or queue it for the encoder. A needed frame is never dropped."""
        while camera.lead and camera.lead[0][0] < frame.position - LEAD_SECONDS:
            camera.lead.popleft()
        is_due = is_needed or frame.position - camera.latest >= FRAME_SECONDS
        if is_due and (camera.ends or _has_activity(report)):
            width, height = shrunk((frame.picture.width, frame.picture.height), LONGEST_SIDE)
            size = max(width // 2 * 2, 2), max(height // 2 * 2, 2)  # 4:2:0 needs even sides
            camera.lead.append((frame.position, cut_out(frame.picture, size, WHOLE)))
            camera.latest = frame.position
        while camera.ends and camera.lead:
            job = _Job(partial(self._encode, feed.camera, *camera.lead.popleft()))
            is_queued = self._jobs.submit(
                job, lambda jobs: len(jobs) < MAX_WAITING_FRAMES, wait=feed.is_lossless
            )
            if is_needed and not is_queued:
                self._jobs.submit(job)

    def _finish(self, name: str, camera: _Recording, track: str) -> None:
        if camera.ends.pop(track, None) is not None:
            self._jobs.submit(_Job(partial(self._write, name, camera.names[track]), camera.names[track]))

    def _run(self, job: _Job) -> None:
        try:
            job.run()
        except Exception as error:  # whatever it was, later visits still need this thread
            lacks_encoder = isinstance(error, av.codec.codec.UnknownCodecError)
            problem = f"clips can't be saved: {'FFmpeg has no H.264 encoder' if lacks_encoder else error}"
            if not self.problem:
                log.error("%s", problem, exc_info=not (lacks_encoder or isinstance(error, EdgesightError)))
            self.problem = problem

    def _begin(self, camera: str, name: str, position: float) -> None:
        self._encoders.setdefault(camera, _Encoder()).starts[name] = position

    def _encode(self, camera: str, position: float, picture: Picture) -> None:
        self._encoders[camera].add(position, pinned(picture))

    def _write(self, camera: str, name: str) -> None:
        encoder = self._encoders[camera]
        packets = encoder.packets_from(encoder.starts.pop(name))
        if not encoder.starts:
            del self._encoders[camera]
        if packets:
            self._save({name: _as_mp4(packets, encoder.size, Stamp(camera, WHOLE, encoder.masks))})
            self.problem = None


class _Encoder:
    """One camera's packets, back to the earliest of `starts`."""

    def __init__(self) -> None:
        self.starts: dict[str, float] = {}  # of the open clips, by name
        self.size, self.masks = (0, 0), Masks()
        self._packets: list[Packet] = []
        self._codec: Any = None

    def add(self, position: float, picture: Picture) -> None:
        """Encode a frame. If the size or the privacy masks have changed, drop the earlier packets."""
        if (self.size, self.masks) != ((picture.width, picture.height), masks_on(picture)) or not self._codec:
            self.size, self.masks, self._packets = (picture.width, picture.height), masks_on(picture), []
            self._codec = _configured(av.CodecContext.create("h264", "w"), self.size)
        planes: Array = cv2.cvtColor(picture.rgb(), cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        if self._packets:
            position = max(position, self._packets[-1].position + 2 * TICK)
        frame.pts, frame.time_base = round(position / TICK), TICK
        self._packets += [Packet(position, each) for each in self._codec.encode(frame)]
        self._packets = self.packets_from(min(self.starts.values()), MAX_SECONDS + KEY_SECONDS)

    def packets_from(self, position: float, seconds: float = MAX_SECONDS - 1) -> list[Packet]:
        """The packets from the last key frame before `position`, or a later one if over `seconds` ago."""
        keys = [
            n
            for n, p in enumerate(self._packets)
            if p.coded.is_keyframe and self._packets[-1].position - p.position <= seconds
        ]
        earlier = [n for n in keys if self._packets[n].position <= position]
        return self._packets[(earlier[-1:] or keys)[0] :] if keys else []


def _has_activity(report: Report) -> bool:
    """Whether there is motion or an untracked detection, which may be about to become a track."""
    found = (report.result and report.result.detections) or ()
    return bool(report.motion) or any(each.track is None for each in found)


def _configured(codec: Any, size: Size) -> Any:
    codec.width, codec.height = size
    codec.pix_fmt, codec.time_base, codec.framerate, codec.thread_count = "yuv420p", TICK, Fraction(5), 1
    codec.gop_size, codec.options = round(KEY_SECONDS / FRAME_SECONDS) - 1, dict(ENCODER_OPTIONS)
    return codec


def _as_mp4(packets: list[Packet], size: Size, stamp: Stamp) -> bytes:
    with tempfile.NamedTemporaryFile(suffix=".mp4") as file:
        # `faststart` puts the index first, so that a browser plays it before it has all of it.
        with av.open(file.name, "w", "mp4", options={"movflags": "+faststart"}) as container:
            container.metadata["comment"] = stamp.as_text()
            stream = container.add_stream("h264", 5)
            _configured(stream.codec_context, size)  # alike, so that its header fits these packets
            for position, packet in packets:
                packet.stream, packet.time_base = stream, TICK
                packet.pts = packet.dts = round((position - packets[0].position) / TICK)
                container.mux(packet)
        return Path(file.name).read_bytes()
