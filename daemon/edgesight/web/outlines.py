"""What a viewer asks of a picture: an outline by taps or by words, and following that."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import falcon

from edgesight import limits
from edgesight.cameras.frame import Picture
from edgesight.config.loading import choose_model
from edgesight.errors import Unavailable
from edgesight.inference.outlines import Follower, Prompt
from edgesight.inference.predictor import Predictor
from edgesight.models.catalogue import FOLLOWER, WORD_DETECTOR, word_model
from edgesight.models.decoders.sam import check_prompt
from edgesight.values.geometry import Point
from edgesight.values.results import Result
from edgesight.web.daemon_view import DaemonView

IDLE_SECONDS = 15.0  # a follower's worker is closed after this long without a request


class OutlineService:
    """Makes one outline at a time, and follows for one viewer at a time: each takes most of a board."""

    def __init__(self, daemon: DaemonView) -> None:
        self._daemon = daemon
        self._busy = threading.Lock()
        self._following: tuple[str, Predictor, Follower] | None = None  # with its viewer first
        self._idle: threading.Timer | None = None

    def outline(self, picture: Picture, points: Sequence[Point], outside: Sequence[Point]) -> Result:
        """Outline the object under `points`."""
        with self._turn() as outliner:
            return outliner.outline(picture, points=points, outside=outside)

    def find(self, picture: Picture, words: str) -> Result:
        """An outline of each of the best matches. The model for the words lives only for this call."""
        config = self._daemon.config
        if (name := word_model(config)) is None:
            raise falcon.HTTPNotFound(description=f"Words need {WORD_DETECTOR} in the config.")
        chosen = choose_model(name, config, {"find": [words]})
        with self._turn() as outliner:
            with Predictor(*chosen, config) as finder:
                finder.wait_ready()
                result = finder.predict(picture)
            segments = [
                replace(segment, label=f"{match.label} {match.score:.0%}")
                for match in (result.detections or ())[: limits.WEB_OUTLINES]
                for segment in outliner.outline(picture, box=match.box).segments or ()
            ]
        return replace(result, detections=None, segments=tuple(segments))

    def follow(self, viewer: str, picture: Picture, prompts: Sequence[Prompt] = ()) -> Result:
        """Follow the objects into this picture. `prompts` start anew, and take over from other viewers."""
        for prompt in prompts:
            check_prompt(prompt.points, prompt.box)
        with self._turn() as outliner:
            if prompts:
                self._stop_following()
                settings = replace(outliner.settings, name=FOLLOWER)
                predictor = Predictor(FOLLOWER, settings, self._daemon.config)
                predictor.start()
                by_track = {str(number): prompt for number, prompt in enumerate(prompts)}
                self._following = viewer, predictor, Follower(predictor, by_track)
            if not self._following or self._following[0] != viewer:
                raise falcon.HTTPGone(
                    description="Following has stopped, or another viewer has taken it over."
                )
            try:
                self._following[1].wait_ready()
                return self._following[2].step(picture)
            finally:
                self._restart_idle_timer()

    def outliner(self) -> Predictor:
        """The config's promptable model."""
        if (outliner := self._daemon.outliner()) is None:
            raise falcon.HTTPNotFound(description="No model that outlines is configured.")
        return outliner

    @contextmanager
    def _turn(self) -> Iterator[Predictor]:
        outliner = self.outliner()
        if not self._busy.acquire(blocking=False):
            raise falcon.HTTPLocked(description="Another outline is being made.")
        try:
            yield outliner
        except Unavailable:
            cause = "The model isn't ready. See Health, or the log."
            raise falcon.HTTPServiceUnavailable(description=cause) from None
        finally:
            self._busy.release()

    def _restart_idle_timer(self) -> None:
        def expire() -> None:
            with self._busy:
                if self._idle is timer:
                    self._stop_following()

        if self._idle:
            self._idle.cancel()
        self._idle = timer = threading.Timer(IDLE_SECONDS, expire)
        timer.daemon = True
        timer.start()

    def _stop_following(self) -> None:
        following, self._following = self._following, None
        if following:
            following[1].close()
