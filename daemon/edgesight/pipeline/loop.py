"""The frame loop that the daemon, `watch` and `replay` share."""

import math
import time
from abc import ABC, abstractmethod

from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Item, Offline
from edgesight.pipeline.pipeline import Pipeline
from edgesight.values.results import EndReason, Report

POLL_SECONDS = 0.2
GAP_SECONDS = 15.0  # of an outage, for which the tracks that stand still are kept


class FrameLoop(ABC):
    """Takes what a reader gives through a pipeline. Subclasses handle failures, and pass reports on."""

    def __init__(self) -> None:
        self._pipeline: Pipeline | None = None  # until the model has been read
        self._is_analysing = False
        self._gap_ends = math.inf  # on the monotonic clock

    @abstractmethod
    def _on_frame(self, frame: Frame) -> None:
        """Analyse a frame, and call `_resume` if that works."""

    @abstractmethod
    def _on_outage(self, reason: str) -> None:
        """Call `_interrupt` or `_finish`, as the source has failed."""

    @abstractmethod
    def _go_offline(self, report: Report) -> None:
        """Clear `_is_analysing`, and pass on a report that ends tracks."""

    def _handle(self, item: Item | None) -> None:
        if time.monotonic() >= self._gap_ends:
            self._finish("offline")
        if isinstance(item, Frame):
            self._on_frame(item)
        elif isinstance(item, Offline):
            self._on_outage(item.reason)

    def _interrupt(self) -> None:
        """End the tracks that move. The others end too, unless a frame comes within `GAP_SECONDS`."""
        if self._pipeline and (self._is_analysing or self._gap_ends < math.inf):
            self._gap_ends = min(self._gap_ends, time.monotonic() + GAP_SECONDS)
            self._go_offline(self._pipeline.interrupt())
        else:
            self._finish("offline")

    def _resume(self, frame: Frame) -> None:
        """Close any gap, and tell a watched folder that the frame is analysed."""
        self._gap_ends = math.inf
        if frame.origin:
            frame.origin.on_done(True)

    def _finish(self, reason: EndReason) -> None:
        self._gap_ends = math.inf
        self._go_offline(self._pipeline.finish(reason) if self._pipeline else Report())
