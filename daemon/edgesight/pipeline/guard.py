"""A camera's whole pipeline: tamper detection, in front of its states and its own model."""

from collections.abc import Mapping
from dataclasses import replace

from edgesight.cameras.frame import Frame, Picture
from edgesight.cameras.sources import Source, kind_of
from edgesight.config.schema import CameraConfig
from edgesight.inference.predictor import Predictor
from edgesight.pipeline.judging.tampering import TamperDetector, Tampering
from edgesight.pipeline.pipeline import DEFAULTS, Pipeline, StoredLabels
from edgesight.values.geometry import area
from edgesight.values.results import EndReason, Report

# A smart codec sends a key frame every 30 s, and some cameras renew a JPEG only once a minute.
FROZEN_SECONDS, FROZEN_JPEG_SECONDS = 35.0, 110.0
PROBLEM_SECONDS = 10.0  # a lorry or a visitor at the lens blocks the view for less
LARGE_STATE = 0.3  # of the frame; when such a state changes, so may the whole picture
HOLD_SECONDS = 600.0  # after these, a blurred or turned picture is analysed for what it is


class GuardedPipeline(Pipeline):
    """Keeps a picture that has lost its scene from changing tracks and states, and says what is wrong."""

    def __init__(
        self,
        own: Pipeline | None,
        config: CameraConfig,
        models: Mapping[str, Predictor],
        labels: StoredLabels,
    ) -> None:
        super().__init__(config, models[config.main_model], DEFAULTS)
        self._own, self._labels = own, labels
        self._inner = self._with_states(config, models) if config.states or own is None else own
        self._problem: str | None = None
        self._detector = self._new_detector()

    @property
    def labels(self) -> dict[str, str]:
        return self._inner.labels

    @property
    def problem(self) -> str | None:
        return self._problem

    @property
    def is_idle(self) -> bool:
        return self._inner.is_idle

    @property
    def needs_more_frames(self) -> bool:
        return bool(self._own and self._own.needs_more_frames)

    def is_unchanged(self, picture: Picture) -> bool:
        return self._inner.is_unchanged(picture)

    def configure(self, config: CameraConfig, models: Mapping[str, Predictor]) -> Report:
        before = self._config
        self._take_config(config)
        # A reload accepts a new aim, and a new mask hides a part of the scene on purpose.
        if (before.privacy_masks, before.motion) != (config.privacy_masks, config.motion) or (
            self._detector and self._detector.tampering is Tampering.MOVED
        ):
            self._detector, self._problem = self._new_detector(), None
        if config.states and self._inner is self._own:
            self._inner = self._with_states(config, models)
        return self._inner.configure(config, models)

    def process(self, frame: Frame) -> Report:
        if (detector := self._detector) is None:
            return self._analyse(frame)
        (x, y), was_shifted = detector.offset, detector.is_shifted
        detector.update(frame.picture, frame.position)
        tampering, seconds = detector.tampering, frame.position - detector.since
        self._problem = tampering.value if tampering and seconds >= PROBLEM_SECONDS else None
        is_held = seconds < HOLD_SECONDS
        if (
            tampering is Tampering.BLANK
            or (tampering is Tampering.BLURRED and is_held)
            or (tampering is Tampering.FROZEN and kind_of(self._config.source).is_live)
        ):
            return Report(frame=frame.index, position=frame.position)
        if tampering is Tampering.MOVED and is_held:
            frame = replace(frame, is_turned=True)
        if was_shifted or detector.is_shifted:
            frame = replace(frame, shift=(detector.offset[0] - x, detector.offset[1] - y))
        return self._analyse(frame)

    def finish(self, reason: EndReason) -> Report:
        self._problem = None
        if reason != "offline":  # a camera that comes back covered is still covered
            self._detector = self._new_detector()
        return self._inner.finish(reason)

    def interrupt(self) -> Report:
        self._problem = None
        return self._own.interrupt() if self._own else Report()

    def close(self) -> None:
        self._inner.close()

    def _analyse(self, frame: Frame) -> Report:
        report = self._inner.process(frame)
        self.stage_seconds = self._inner.stage_seconds
        return report

    def _with_states(self, config: CameraConfig, models: Mapping[str, Predictor]) -> Pipeline:
        from edgesight.pipeline.judging.states import StatesPipeline

        return StatesPipeline(self._own, config, models, self._labels)

    def _new_detector(self) -> TamperDetector | None:
        """Return a tamper detector, unless the pictures stand alone."""
        config = self._config
        if (kind := Source(config).kind).stands_alone:
            return None
        seconds = FROZEN_JPEG_SECONDS if kind.sends_jpegs else FROZEN_SECONDS
        is_steady = config.motion and all(area(state.box) < LARGE_STATE for state in config.states.values())
        return TamperDetector(seconds, is_fixed=config.motion, is_steady=is_steady)
