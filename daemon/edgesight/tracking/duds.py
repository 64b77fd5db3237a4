"""Places that keep changing with nothing to find there, such as a clock overlay or a branch."""

from dataclasses import dataclass

from edgesight.geometry import Box, area
from edgesight.vision.boxes import grown, share_inside

FIRST_REST = 0.1  # seconds; it doubles with each fruitless look
LONGEST_REST = 1.5  # where an object could come and go unseen
LONGEST_REST_IF_TINY = 30.0
TINY = 0.01  # of the frame
MEMORY_SECONDS = 90.0  # longer than a clock's minute
SAME_PLACE = 0.7
MOST_DUDS = 32


@dataclass
class _Dud:
    box: Box
    rest: float
    looked_at: float

    def holds(self, box: Box) -> bool:
        return share_inside(box, self.box) > SAME_PLACE and area(self.box) < 20 * area(box)


class Duds:
    def __init__(self) -> None:
        self._duds: list[_Dud] = []

    def is_resting(self, box: Box, now: float) -> bool:
        return any(now < dud.looked_at + dud.rest and dud.holds(box) for dud in self._duds)

    def add(self, box: Box, now: float) -> None:
        self._duds = [dud for dud in self._duds[-MOST_DUDS:] if now - dud.looked_at < MEMORY_SECONDS]
        earlier = [dud for dud in self._duds if dud.holds(box)]
        longest = LONGEST_REST_IF_TINY if area(box) < TINY else LONGEST_REST
        for dud in earlier:
            if now >= dud.looked_at + dud.rest:
                dud.rest, dud.looked_at = min(2 * dud.rest, longest), now
        if not earlier:
            self._duds.append(_Dud(grown(box, 0.25), FIRST_REST, now))

    def clear(self, box: Box) -> None:
        """Something was found here after all."""
        self._duds = [dud for dud in self._duds if not dud.holds(box)]
