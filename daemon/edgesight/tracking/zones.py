"""Whether a track stands in a zone."""

import cv2
import numpy as np

from edgesight.config.schema import ZoneConfig
from edgesight.tracking.footsteps import Footstep

ON_THE_EDGE = 1e-6


class Stay:
    """One track and one zone. It enters at the edge, but leaves only beyond the footstep's margin."""

    def __init__(self, zone: ZoneConfig, step: Footstep) -> None:
        self._polygon = np.array(zone.polygon, np.float32)
        self.is_inside = self._depth(step) >= -ON_THE_EDGE
        self.is_pending = False  # one footstep has said otherwise

    def follow(self, step: Footstep) -> bool:
        """True if the track has just entered or left."""
        inside = self._depth(step) >= -(step.margin if self.is_inside else ON_THE_EDGE)
        differs = inside != self.is_inside
        changed = differs and (self.is_pending or step.stands_alone)
        self.is_inside ^= changed
        self.is_pending = differs and not changed
        return changed

    def _depth(self, step: Footstep) -> float:
        return cv2.pointPolygonTest(self._polygon, step.point, measureDist=True)
