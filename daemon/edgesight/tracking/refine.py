"""Which of a track's frames go to a second model, and what its answers add up to."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from typing import Any

from edgesight.cameras.frame import Frame
from edgesight.config.schema import RefineConfig
from edgesight.reports import Event
from edgesight.results import Classification, Detection, Result
from edgesight.tracking.labels import LabelFilter
from edgesight.tracking.refiners import Answer, Refiner
from edgesight.tracking.scene import event_of
from edgesight.tracking.track import Track

CROP_SECONDS = 0.4  # between crops, so that they differ
RETRY_SECONDS = 5.0  # after the model couldn't run
WORTH_ANOTHER = 1.3  # times the quality of the best crop so far


class Refinement:
    def __init__(self, configs: Mapping[str, RefineConfig], refiners: Mapping[str, Refiner]) -> None:
        self._refiners = [(name, refiners[name], LabelFilter(c.labels)) for name, c in configs.items()]
        self._ballots: list[_Ballot] = []

    def start(self, track: Track) -> None:
        self._ballots += [
            _Ballot(name, refiner, track) for name, refiner, labels in self._refiners if track.label in labels
        ]

    def follow(self, frame: Frame, ended: Sequence[Track], patience: float) -> list[Event]:
        """Waits up to `patience` seconds for the answers about tracks that have just ended."""
        closing = [ballot for ballot in self._ballots if ballot.track in ended]
        for ballot in closing:
            ballot.is_closed = True
        if closing and patience:
            wait([answer for ballot in closing for answer in ballot.awaited], patience)
        events = [event for ballot in self._ballots if (event := ballot.follow(frame))]
        self._ballots = [ballot for ballot in self._ballots if ballot.awaited or not ballot.is_closed]
        return events


class _Ballot:
    """One track and one second model."""

    def __init__(self, name: str, refiner: Refiner, track: Track) -> None:
        self.track = track
        self.is_closed = False
        self.awaited: dict[Answer, float] = {}  # with the quality of each crop
        self._name = name
        self._refiner = refiner
        self._votes: list[tuple[float, Result]] = []
        self._next_crop = -math.inf
        self._announced: str | None = None

    def follow(self, frame: Frame) -> Event | None:
        has_news = self._collect(frame.position)
        if self._wants_crop(frame.position) and (
            answer := self._refiner.ask(frame.picture, self.track.sought_box)
        ):
            self.awaited[answer] = self.track.quality
            self._next_crop = frame.position + CROP_SECONDS
        is_final = self.is_closed and not self.awaited
        if not (is_final or (has_news and len(self._votes) >= self._refiner.votes)):
            return None
        winner, details = tally(self._votes)
        if winner in (None, self._announced):
            return None
        self._announced = winner
        return event_of("refine", self.track, frame, refine=self._name, **details)

    def _collect(self, now: float) -> bool:
        before = len(self._votes)
        for answer in [answer for answer in self.awaited if answer.done()]:
            quality = self.awaited.pop(answer)
            if result := answer.result():
                self._votes.append((quality, result))
            else:
                self._next_crop = now + RETRY_SECONDS
        return len(self._votes) > before

    def _wants_crop(self, now: float) -> bool:
        if self.is_closed or self.track.misses or now < self._next_crop:
            return False
        qualities = [*self.awaited.values(), *(quality for quality, _ in self._votes)]
        if len(qualities) < self._refiner.votes:
            return True
        is_better = self.track.quality > WORTH_ANOTHER * max(qualities)
        return is_better and self._refiner.votes > 1 and len(qualities) < 2 * self._refiner.votes


def tally(votes: list[tuple[float, Result]]) -> tuple[str | None, dict[str, Any]]:
    """The winner and the event's fields: labels averaged by crop quality, or the best crop's shapes."""
    answered = [(quality, result) for quality, result in votes if result.findings]
    if not answered:
        return None, {}
    _, best = max(answered, key=lambda vote: vote[0])
    if best.segments or best.poses:
        return "shape", {"segments": best.segments, "poses": best.poses}
    total = sum(quality for quality, _ in answered)
    scores: dict[tuple[str, int], float] = defaultdict(float)
    for quality, result in answered:
        found: Sequence[Classification | Detection] = result.classes or result.detections or ()
        # Worst first, so that a detector's best box of each label is the one that stays.
        for key, score in {(f.label, f.class_id): f.score for f in reversed(found)}.items():
            scores[key] += score * quality / total
    classes = sorted((Classification(*key, score) for key, score in scores.items()), key=lambda c: -c.score)
    return classes[0].label, {"classes": tuple(classes)}
