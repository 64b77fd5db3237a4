"""For each label, the best frame of its latest track."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgesight.cameras.frame import Frame, Picture
from edgesight.reports import Snapshot
from edgesight.results import Detection
from edgesight.tracking.track import Track
from edgesight.vision.boxes import shrunk
from edgesight.vision.drawing import encode_jpeg

LONGEST_SIDE = 1280
WORTH_SENDING = 1.15  # times the quality of the best so far
RESEND_SECONDS = 3.0


@dataclass
class _Portrait:
    track: Track
    quality: float
    sent_at: float
    unsent: tuple[Picture, Detection] | None = None


class Snapshots:
    """Holds at most one frame for each label, and encodes only what it sends."""

    def __init__(self) -> None:
        self._portraits: dict[str, _Portrait] = {}

    def start(self, track: Track, frame: Frame) -> Snapshot:
        self._portraits[track.label] = _Portrait(track, track.quality, frame.position)
        return _render(frame.picture, _sighting(track))

    def follow(self, track: Track, frame: Frame) -> None:
        portrait = self._portraits.get(track.label)
        if portrait and portrait.track is track and track.quality > WORTH_SENDING * portrait.quality:
            portrait.quality, portrait.unsent = track.quality, (frame.picture, _sighting(track))

    def take_due(self, now: float, ended: Sequence[Track]) -> list[Snapshot]:
        due = []
        for portrait in self._portraits.values():
            if portrait.unsent and (now - portrait.sent_at >= RESEND_SECONDS or portrait.track in ended):
                due.append(_render(*portrait.unsent))
                portrait.sent_at, portrait.unsent = now, None
        return due


def _sighting(track: Track) -> Detection:
    return replace(track.detection, label=track.label, track=track.name)


def _render(picture: Picture, sighting: Detection) -> Snapshot:
    pixels = picture.rgb(shrunk((picture.width, picture.height), LONGEST_SIDE))
    assert sighting.track
    return Snapshot(sighting.track, sighting.label, encode_jpeg(pixels, [sighting]))
