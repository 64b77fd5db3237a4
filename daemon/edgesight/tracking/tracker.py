"""The tracker: when a track begins, is confirmed and ends."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from edgesight.tracking.association import are_nested, assign_blobs, associate, find_lost_track, merge_aliases
from edgesight.tracking.kalman import edges_touched
from edgesight.tracking.parameters import TrackerParameters
from edgesight.tracking.track import Observation, Presence, Track
from edgesight.values.geometry import (
    Box,
    Point,
    area,
    centre,
    clip_box,
    grown,
    iou,
    moved,
    share_inside,
    shared_area,
    sides,
    union,
)

DEFAULTS = TrackerParameters()
MISSES_TO_END = 2
FIRST_SCAN_SECONDS = 1.0  # the first scans of a scene take this long


class Coverage(NamedTuple):
    """Where the model could have found an object on one frame. A track elsewhere isn't missed."""

    crops: Sequence[Box] = ()
    min_sides: Point | None = None  # if it saw the whole frame: the least width or height that shows there
    min_share: float = 0.85  # of a box, inside a crop

    def covers(self, box: Box) -> bool:
        """Whether the model could have found an object with this box."""
        if self.min_sides and any(side >= low for side, low in zip(sides(box), self.min_sides, strict=True)):
            return True
        return any(share_inside(box, crop) > self.min_share for crop in self.crops)


EVERYWHERE, NOWHERE = Coverage(min_sides=(0.0, 0.0)), Coverage()

# Runs the model on any part of the frame. It is given the tracks, predicted to the present frame.
Detect = Callable[[Sequence[Track]], tuple[Sequence[Observation], Coverage]]


class Scene:
    """The tracker's questions about one frame's pixels. These defaults leave detections alone to decide."""

    aspect = 1.0  # the frame's width over its height
    began_at = 0.0  # the time of the first frame that showed this scene
    is_new = False  # the frame is unrelated to the one before
    is_turned = False  # the camera is turned away or blocked
    shift: Point = (0.0, 0.0)  # since the frame before

    def blobs(self, explained: Iterable[Box]) -> Sequence[Box]:
        """The foreground blobs outside these boxes."""
        return ()

    def share_changed(self, box: Box, since: float) -> float:
        """The share of the box's pixels that have changed since that time."""
        return 1.0

    def share_foreground(self, box: Box) -> float:
        """The share of the box's pixels that differ from the background."""
        return 0.0

    def presence(self, track: Track) -> Presence:
        """Whether a resting track that the model has missed is still there."""
        return Presence.OCCLUDED

    def matches_background(self, box: Box) -> bool:
        """Whether this place has long looked as it does."""
        return False

    def label_for_unknown(self, box: Box) -> str | None:
        """The label for a moving object that the model never detects, if the camera wants one."""
        return None


NO_PIXELS = Scene()


class TrackerUpdate(NamedTuple):
    """What one frame changed."""

    started: list[Track]  # confirmed just now
    ended: list[Track]
    rejected: list[Track]  # tentative tracks that were given up
    unmatched: list[Observation]


def track_ids(seed: int | None = None) -> Iterator[str]:
    """Yield ids of twelve hex digits. Unseeded, they are random, so no restart or clock step repeats one."""
    chance = random.Random(seed)
    while True:
        yield f"{chance.randrange(0xA << 44, 1 << 48):x}"  # a letter first, or some would read as numbers


class Tracker:
    """A SORT-style tracker, with low-score matches as in ByteTrack, that also tracks motion blobs.

    Blobs carry a track while the model misses it. Call `update` once for each frame, and read `tracks`.
    """

    def __init__(self, parameters: TrackerParameters = DEFAULTS, ids: Iterator[str] | None = None) -> None:
        self.tracks: list[Track] = []
        self._parameters = parameters
        self._ids = ids or track_ids()
        self._trail: deque[tuple[float, list[Box]]] = deque()  # recent boxes of tentative tracks

    def update(self, time: float, detect: Detect, scene: Scene = NO_PIXELS) -> TrackerUpdate:
        """Process the frame at `time`: predict, match blobs, detect, associate, confirm and delete."""
        p = self._parameters
        if scene.is_new:  # observations in unrelated pictures must not add up to a track
            self.tracks = [track for track in self.tracks if track.id]
        for track in self.tracks:
            track.predict(time, scene.share_changed(track.observed_box, track.verified_at), scene.shift)
        self._follow_motion(time, scene)

        found, coverage = detect(self.tracks)
        observations = merge_aliases(found, p.association)
        matches = associate(self.tracks, observations, p.association) if observations else {}
        taken = set(matches.values())
        unmatched = [observation for observation in observations if observation not in taken]
        for track in self.tracks:
            if observation := matches.get(track):
                self._apply_detection(track, observation, scene)
            elif coverage is not NOWHERE and coverage.covers(track.search_box):
                track.mark_missed()
            if track.checked_at == time and not track.id:
                track.unwanted_hits += any(self._is_unwanted_hit(each, track) for each in observations)
            if track.id and track.misses and not track.is_observed:
                self._check_presence(track, time, scene)
        for observation in unmatched:
            self._add_tentative(observation, time, scene)

        self._drop_explained_blobs(scene)
        candidates = [track for track in self.tracks if track.is_observed and not track.id]
        started = [track for track in candidates if self._try_to_confirm(track, time, scene)]
        self._trail.append((time, [t.observed_box for t in candidates if not t.id and t.has_whole_path]))
        while time - self._trail[0][0] > 3 * p.trace_seconds:
            self._trail.popleft()
        expired = [track for track in self.tracks if self._has_expired(track, time, scene)]
        if expired:
            self.tracks = [track for track in self.tracks if track not in expired]
        ended, rejected = [t for t in expired if t.id], [t for t in expired if not t.id]
        return TrackerUpdate(started, ended, rejected, unmatched)

    def confirm_all(self, observations: Sequence[Observation], time: float) -> list[Track]:
        """Begin and confirm a track for each wanted object, in a picture that stands alone."""
        usable = [o for o in observations if o.can_begin_track]
        for observation in merge_aliases(usable, self._parameters.association):
            self._add_tentative(observation, time, NO_PIXELS)
        for track in self.tracks:
            track.confirm(next(self._ids), arrived=True)
        return self.tracks

    def _follow_motion(self, now: float, scene: Scene) -> None:
        """Give blobs to the tentative and missed tracks, and begin a track for each other blob."""
        p = self._parameters
        moving = [track for track in self.tracks if not (track.is_stationary and track.hits)]
        blobs = scene.blobs(
            clip_box(grown(union(track.observed_box, track.box), p.explained_margin))
            for track in moving
            if track.id and not track.is_missed and self._is_foreground(track, scene)
        )
        if not blobs:
            return
        undetected = [
            track
            for track in moving
            if (track.is_missed or not track.id) and not (track.was_background and track.is_slow)
        ]
        matches, unexplained = assign_blobs(undetected, blobs, p.association)
        for track, blob in matches.items():
            track.update_from_blob(blob)
        room = p.max_tracks // 3 - sum(track.is_blob for track in self.tracks)
        self.tracks += [Track(blob, now, scene.aspect, p) for blob in unexplained[: max(room, 0)]]

    def _apply_detection(self, track: Track, observation: Observation, scene: Scene) -> None:
        box, least = observation.detection.box, self._parameters.foreground_share
        if not (track.id or track.was_background) and scene.share_foreground(box) < least:
            track.was_background = scene.matches_background(box)
        track.update(observation)

    def _is_foreground(self, track: Track, scene: Scene) -> bool:
        return scene.share_foreground(track.box) >= self._parameters.foreground_share

    def _is_unwanted_hit(self, observation: Observation, track: Track) -> bool:
        is_other = observation.is_confident and observation.can_move and not observation.is_wanted
        return is_other and are_nested(observation.detection.box, track.box, self._parameters.association)

    def _check_presence(self, track: Track, now: float, scene: Scene) -> None:
        """Ask the scene about a missed, resting track, if it was just checked or its pixels changed."""
        if scene.is_turned and track.is_slow:
            track.mark_presence(Presence.OTHER_LIGHT)
        elif track.is_slow and (track.checked_at == now or not track.is_unchanged):
            presence = scene.presence(track)
            if presence is Presence.GONE and any(_may_occlude(other, track) for other in self.tracks):
                presence = Presence.OCCLUDED
            # An exiting object's last box is mostly background, so unchanged pixels prove nothing.
            if any(edges_touched(track.box)) and not (
                track.is_stationary or self._is_foreground(track, scene)
            ):
                presence = Presence.GONE
            track.mark_presence(presence)

    def _add_tentative(self, observation: Observation, now: float, scene: Scene) -> None:
        p = self._parameters
        has_room = sum(not track.is_blob for track in self.tracks) < p.max_tracks
        if has_room and any(each.can_begin_track for each in observation.variants):
            self.tracks.append(track := Track(observation.detection.box, now, scene.aspect, p))
            self._apply_detection(track, observation, scene)

    def _drop_explained_blobs(self, scene: Scene) -> None:
        """Delete the blob tracks that lie within a detected object."""
        p = self._parameters
        found = [
            grown(t.box, p.explained_margin)
            for t in self.tracks
            if t.is_detected and self._is_foreground(t, scene)
        ]
        if found:
            self.tracks = [
                track
                for track in self.tracks
                if not track.is_blob
                or track.has_travelled
                or all(share_inside(track.box, box) < p.association.nested_share for box in found)
            ]

    def _try_to_confirm(self, track: Track, now: float, scene: Scene) -> bool:
        """Confirm a track that has enough evidence, unless it is a known object or a part of one."""
        p, label = self._parameters, None
        others = [other for other in self.tracks if other.id and (other.is_visible or other.is_stationary)]
        nested = [other for other in others if are_nested(other.box, track.box, p.association)]
        if track.created_at == now:
            track.parent = max(nested, key=lambda other: iou(other.box, track.box), default=None)
        if any(not other.is_slow and other.is_observed for other in nested):  # the motion may be the other's
            track.forget_path()
        if not (self._may_confirm(track, now, scene) or (label := self._label_as_unknown(track, scene))):
            return False
        if not label and (earlier := self._reidentify(track, nested)):
            earlier.merge(track)
            self.tracks.remove(track)
            return False
        if self._may_be_duplicate(track, nested, now):
            return False
        track.confirm(next(self._ids), arrived=self._has_arrived(track, scene), label=label)
        self._extend_path_backwards(track, now)
        # A part can be detected along with the whole, before either is confirmed.
        for other in (each for each in self.tracks if each.hits and not (each.id or each.parent)):
            if are_nested(other.box, track.box, p.association):
                other.parent = track
        return True

    def _reidentify(self, track: Track, nested: Sequence[Track]) -> Track | None:
        """The missed track that this one continues: one that it began in, overlaps, or appeared near."""
        for other in (track.parent, *(other for other in nested if not other.is_stationary)):
            if not (other and other.misses and other in self.tracks and other.matches_label(track.label)):
                continue
            if other.presence is Presence.GONE if other.is_stationary else other in nested:
                return other
        return find_lost_track(track, self.tracks, self._parameters.association)

    def _may_be_duplicate(self, track: Track, nested: Sequence[Track], now: float) -> bool:
        """Whether it may be a second box of a confirmed object: nested, and young or sharing its edges."""
        p, parent = self._parameters, track.parent
        if any(iou(track.box, other.box) > p.association.same_iou for other in nested):
            return True
        if not (parent and parent in self.tracks and parent.matches_label(track.label)):
            return False
        if parent not in nested:
            return parent.misses > 0 and shared_area(parent.box, track.box) > 0
        gaps = zip(track.box, parent.box, sides(union(track.box, parent.box)) * 2, strict=True)
        shared_edges = sum(abs(a - b) < p.explained_margin * side for a, b, side in gaps)
        return now - track.created_at < p.duplicate_seconds or shared_edges > 1

    def _extend_path_backwards(self, track: Track, now: float) -> None:
        """Extrapolate the path into the past, as far as tentative tracks lay on it.

        A fast object's first blobs and detections often fail to join up, and may lie before a line.
        """
        if not track.has_whole_path or track.is_slow or now == track.created_at:
            return
        (x0, y0), (x1, y1) = centre(first := track.path[0]), centre(track.observed_box)
        for time, boxes in reversed(self._trail):
            if (seconds := track.created_at - time) <= 0:
                continue
            share = seconds / (now - track.created_at)
            box = clip_box(moved(first, ((x0 - x1) * share, (y0 - y1) * share)))
            is_on_course = sum(share_inside(box, each) for each in boxes) >= 0.3
            if seconds > self._parameters.trace_seconds or not is_on_course:
                return
            track.path.appendleft(box)

    def _may_confirm(self, track: Track, now: float, scene: Scene) -> bool:
        p = self._parameters
        if not track.confident_hits:
            return False
        is_wanted = track.confident_hits > track.unwanted_hits
        if is_wanted and len(track.path) >= p.confirm_hits and self._is_travelling(track, scene):
            return True
        is_young = track.hits < p.confirm_hits and now - track.created_at < p.confirm_seconds
        if track.confident_hits < 2 or is_young or not track.is_detected:
            return False
        has_streak = track.hit_streak >= p.confirm_streak and track.evidence > 0
        return has_streak or track.evidence >= p.confirm_evidence

    def _label_as_unknown(self, track: Track, scene: Scene) -> str | None:
        """The label for an `unknown` object, if this one travels by itself and the model keeps missing it."""
        p = self._parameters
        if (
            len(track.path) < p.confirm_blobs
            or track.checks - track.confident_hits < MISSES_TO_END
            or track.is_unwanted
            or track.prediction_iou < p.min_prediction_iou
            or scene.share_foreground(track.box) < 2 * p.foreground_share  # a shaken edge is sparse
            or not (label := scene.label_for_unknown(track.box))
            or not self._is_travelling(track, scene)
        ):
            return None
        larger = (o for o in self.tracks if not o.is_slow and (o.id or area(o.box) > area(track.box)))
        is_shadow = any(shared_area(track.box, grown(other.box, 2 * p.explained_margin)) for other in larger)
        return None if is_shadow else label

    def _is_travelling(self, track: Track, scene: Scene) -> bool:
        """Whether it really travels, and isn't hopping along background such as a row of parked cars."""
        return track.has_travelled and not track.is_slow and not scene.matches_background(track.observed_box)

    def _has_arrived(self, track: Track, scene: Scene) -> bool:
        """Whether it came into the scene, unlike a parked car that the model was slow to find."""
        age = track.created_at - scene.began_at
        if age <= 0 or (age <= FIRST_SCAN_SECONDS and not any(edges_touched(track.path[0]))):
            return False
        return not track.was_background or self._is_travelling(track, scene)

    def _has_expired(self, track: Track, now: float, scene: Scene) -> bool:
        p = self._parameters
        if track.is_observed:
            return False
        if not track.id:
            return self._is_rejected(track, now - track.observed_at, scene)
        if track.misses < MISSES_TO_END:
            return False
        if track.presence is Presence.SAME:
            return now - track.presence_since > p.max_hidden_timeout
        stood = track.resting_seconds if track.is_stationary else 0.0
        if track.presence is Presence.GONE:  # someone who pauses in front of it looks much the same
            extra = min(p.gone_timeout_growth * stood, p.occluded_timeout)
            return now - track.presence_since > p.gone_timeout + extra
        if track.is_leaving:
            return now - track.present_at > p.gone_timeout
        return now - track.present_at > min(p.occluded_timeout + stood, p.max_hidden_timeout)

    def _is_rejected(self, track: Track, unseen_seconds: float, scene: Scene) -> bool:
        """Whether to delete a tentative track that wasn't observed on this frame."""
        p = self._parameters
        if track.was_background and track.is_slow:  # kept for long, or each crop nearby would begin it anew
            return unseen_seconds > p.max_hidden_timeout or (track.misses > 1 and not track.is_unchanged)
        if track.is_motion_only or (track.misses and self._is_foreground(track, scene)):
            return unseen_seconds > p.visible_timeout
        return track.misses >= (1 if track.hits == 1 and track.evidence < 0.1 else MISSES_TO_END)


def _may_occlude(other: Track, track: Track) -> bool:
    """Whether `other` is passing and covers most of the track, or has another label and touches it."""
    if not other.is_observed:
        return False
    if other.unwanted_hits or (other.id and other.label != track.label and not other.is_stationary):
        return shared_area(track.box, other.box) > 0
    is_passing = bool(other.id or other.has_travelled) and not other.is_slow
    return is_passing and share_inside(track.box, other.box) > 0.5
