"""Joins detections into tracks."""

import secrets
from dataclasses import replace

import numpy as np

from edgesight.geometry import overlaps
from edgesight.results import Detection
from edgesight.tracking.track import Track


class Tracker:
    def __init__(self, threshold: float) -> None:
        self.tracks: list[Track] = []
        self._threshold = threshold

    def update(self, found: list[Detection], now: float) -> tuple[list[Track], list[Track]]:
        """The tracks that have just been confirmed, and the confirmed ones that have ended."""
        for track in self.tracks:
            track.advance(now)
            track.misses += 1
        fits = overlaps(
            np.array([t.box for t in self.tracks]).reshape(-1, 4),
            np.array([d.box for d in found]).reshape(-1, 4),
        )
        spare = dict(enumerate(found))
        for row, column in sorted(np.argwhere(fits > 0.2).tolist(), key=lambda pair: -fits[*pair]):
            track = self.tracks[row]
            if track.misses and column in spare and found[column].label == track.label:
                track.see(spare.pop(column))
        self.tracks += [Track(d, now) for d in spare.values() if d.score >= self._threshold]
        started = [t for t in self.tracks if not t.name and t.hits >= 3]
        for track in started:
            track.name = secrets.token_hex(6)
            track.sighting = replace(track.sighting, track=track.name)
        over = [t for t in self.tracks if t.misses > 1 and (not t.name or now - t.seen_at > 2)]
        self.tracks = [t for t in self.tracks if t not in over]
        return started, [t for t in over if t.name]
