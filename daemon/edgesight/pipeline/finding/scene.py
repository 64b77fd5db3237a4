"""Answers the tracker's questions about pixels, from the motion detector and the reference frames."""

from collections.abc import Iterable, Sequence

from edgesight.cameras.frame import Frame
from edgesight.pipeline.filters import Filters
from edgesight.pipeline.finding.motion import MotionDetector
from edgesight.pipeline.finding.reference_frames import ReferenceFrames
from edgesight.tracking.track import Presence, Track
from edgesight.tracking.tracker import Scene
from edgesight.values.geometry import Box, area


class FrameScene(Scene):
    """One frame's scene. Creating it updates `motion` and `references`. A moving camera has no `motion`."""

    def __init__(
        self, frame: Frame, motion: MotionDetector | None, references: ReferenceFrames, filters: Filters
    ) -> None:
        self._motion, self._references, self._filters = motion, references, filters
        self.unexplained: Sequence[Box] = ()  # the blobs that the tracker was given
        if motion:
            had_background = motion.has_background  # if not, `motion` may have been switched on just now
            motion.update(frame.picture, frame.position, frame.shift)
            self.is_new, self.shift = motion.is_new_scene and had_background, motion.shift
        references.update(frame, motion)
        self.aspect = frame.picture.width / frame.picture.height
        self.began_at, self.is_turned = references.began_at, frame.is_turned

    def blobs(self, explained: Iterable[Box]) -> Sequence[Box]:
        self.unexplained = self._motion.blobs(explained) if self._motion else ()
        return self.unexplained

    def share_changed(self, box: Box, since: float) -> float:
        return self._motion.share_changed(box, since) if self._motion else 1.0

    def share_foreground(self, box: Box) -> float:
        return self._motion.share_foreground(box) if self._motion else 0.0

    def presence(self, track: Track) -> Presence:
        return self._references.presence(track)

    def matches_background(self, box: Box) -> bool:
        return self._references.matches_background(box)

    def label_for_unknown(self, box: Box) -> str | None:
        filters = self._filters
        label = filters.unknown
        if label is None or filters.wrong_size(label, area(box)) or filters.ignores(box):
            return None
        return label
