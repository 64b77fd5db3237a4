"""States: classifiers on fixed boxes of the picture, each run when its pixels have changed and settled."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from edgesight.cameras.frame import Frame, Picture
from edgesight.cameras.privacy import Orientation
from edgesight.cameras.shapes import taught_orientation
from edgesight.config.schema import CameraConfig, StateConfig
from edgesight.errors import Unavailable
from edgesight.inference.predictor import Predictor
from edgesight.pipeline.finding.regions import CroppedPicture
from edgesight.pipeline.pipeline import DEFAULTS, Pipeline, StoredLabels
from edgesight.values.results import UNKNOWN, Classification, EndReason, Event, Report
from edgesight.values.tensors import Array

CELLS, SAMPLES = 12, 4  # a box is watched as 12 x 12 cells, each the mean of 4 x 4 samples


@dataclass(frozen=True, kw_only=True)
class StateParameters:
    """Times are in seconds, and shares are of a box's cells."""

    changed_level: float = 0.15  # of the box's mean brightness
    min_changed_level: float = 5  # of 255; above the noise of a dark picture
    changed_share: float = 0.02  # since the model last saw it
    moving_share: float = 0.06  # since it came to rest
    settle_seconds: float = 0.8  # at rest before it is classified; a change is confirmed as much later
    restless_seconds: float = 10.0  # of motion, as of a bush in the wind; then it is classified anyway
    restless_interval: float = 2.0
    restless_votes: int = 3  # results in a row that must agree, while it moves
    periodic_seconds: float = 60.0
    sure_score: float = 0.7
    unsure_seconds: float = 5.0  # for which a label is kept while results are unsure
    min_total_score: float = 0.5  # of the top scores; a taught model's add up to 0 for what is unfamiliar


class State:
    """One box of the picture: when to classify it, and its debounced label."""

    def __init__(self, config: StateConfig, label: str) -> None:
        self.config, self.label, self._parameters = config, label, StateParameters()
        self._resting: Array | None = None  # the cells when they last moved
        self._seen: Array | None = None  # the cells when they were last classified
        self._moved_at = self._restless_since = self._classified_at = -math.inf
        self._candidate: str | None = None
        self._unsure_since: float | None = None
        self._votes = 0
        self._is_settled = False

    @property
    def is_idle(self) -> bool:
        """Whether the box is at rest, and its label is not in doubt."""
        return self._is_settled and not self._is_in_doubt

    @property
    def _is_in_doubt(self) -> bool:
        return self._candidate is not None or self._unsure_since is not None

    def is_unchanged(self, picture: Picture) -> bool:
        """Whether the box looks as it did when it was last classified."""
        return self._share_changed(self._cells_of(picture), self._seen) < self._parameters.changed_share

    def is_due(self, frame: Frame) -> bool:
        """Take each frame, and return whether to classify the box now."""
        p, now = self._parameters, frame.position
        self._cells = cells = self._cells_of(frame.picture)
        is_first = self._resting is None
        if self._share_changed(cells, self._resting) >= p.moving_share:
            if self._is_settled or is_first:
                self._restless_since, self._candidate = now, None
            self._resting, self._moved_at = cells, now
        self._is_settled, waited = now - self._moved_at >= p.settle_seconds - 1e-6, now - self._classified_at
        if not self._is_settled:
            is_restless = now - self._restless_since >= p.restless_seconds
            return (is_first and self.label == UNKNOWN) or (is_restless and waited >= p.restless_interval)
        is_stale = self._is_in_doubt or self._share_changed(cells, self._seen) >= p.changed_share
        return waited >= (p.settle_seconds - 1e-6 if is_stale else p.periodic_seconds)

    def update(self, classes: tuple[Classification, ...], now: float, *, at_once: bool) -> float | None:
        """Take the model's answer. Returns its score if the label has changed."""
        p, total = self._parameters, sum(each.score for each in classes)
        is_first = self._classified_at < 0 and self.label == UNKNOWN
        self._classified_at, self._seen = now, self._cells
        if total < p.min_total_score:
            # Keep the label while the box moves, since a passing object only hides the answer.
            label, score = UNKNOWN if self._is_settled or at_once else self.label, 1 - total
        elif classes[0].score >= p.sure_score * total:
            label, score = classes[0].label, classes[0].score
        else:
            return self._hold_or_give_up(1 - classes[0].score, now, 0.0 if at_once else p.unsure_seconds)
        if label == self.label:
            self._candidate = self._unsure_since = None
            return None
        self._candidate, self._votes = label, self._votes + 1 if label == self._candidate else 1
        if not (at_once or is_first or self._votes >= (2 if self._is_settled else p.restless_votes)):
            return None
        self.label, self._candidate, self._unsure_since = label, None, None
        return score

    def _hold_or_give_up(self, score: float, now: float, hold_seconds: float) -> float | None:
        """Keep the label through a short doubt between classes, and then make it unknown."""
        self._candidate = None
        if self.label == UNKNOWN:
            return None
        if self._unsure_since is None:
            self._unsure_since = now
        if now - self._unsure_since < hold_seconds:
            return None
        self.label, self._unsure_since = UNKNOWN, None
        return score

    def _cells_of(self, picture: Picture) -> Array:
        samples = picture.rgb((CELLS * SAMPLES, CELLS * SAMPLES), self.config.box)
        return cv2.resize(samples, (CELLS, CELLS), interpolation=cv2.INTER_AREA)

    def _share_changed(self, cells: Array, other: Array | None) -> float:
        if other is None:
            return 1.0
        level = max(self._parameters.changed_level * float(other.mean()), self._parameters.min_changed_level)
        return np.count_nonzero(cv2.absdiff(cells, other).max(axis=2) > level) / CELLS**2


class StatesPipeline(Pipeline):
    """A camera's states, beside its own pipeline if it has one."""

    def __init__(
        self,
        inner: Pipeline | None,
        config: CameraConfig,
        models: Mapping[str, Predictor],
        labels: StoredLabels,
    ) -> None:
        super().__init__(config, models[config.main_model], DEFAULTS, "states")
        self._inner, self._stored_labels = inner, labels
        self._states: dict[str, State] = {}
        self._models: dict[str, Predictor] = {}
        self._events: list[Event] = []  # not yet reported; they outlast a frame that raises an exception
        self._configure_states(models)

    @property
    def labels(self) -> dict[str, str]:
        return {name: s.label if name in self._models else UNKNOWN for name, s in self._states.items()}

    @property
    def is_idle(self) -> bool:
        return all(part.is_idle for part in self._running_parts())

    def is_unchanged(self, picture: Picture) -> bool:
        return all(part.is_unchanged(picture) for part in self._running_parts())

    def configure(self, config: CameraConfig, models: Mapping[str, Predictor]) -> Report:
        self._take_config(config)
        self._configure_states(models)
        return self._inner.configure(config, models) if self._inner else Report()

    def process(self, frame: Frame) -> Report:
        self._stage_began = time.perf_counter()
        inferences = sum(self._classify_if_due(name, self._states[name], frame) for name in self._models)
        self._end_stage("states")
        report = Report(frame=frame.index, position=frame.position)
        if self._inner:
            report = self._inner.process(frame)
            self.stage_seconds = self.stage_seconds | self._inner.stage_seconds
        events, self._events = self._events, []
        return replace(report, events=(*report.events, *events), inferences=report.inferences + inferences)

    def finish(self, reason: EndReason) -> Report:
        self._states = {name: State(state.config, state.label) for name, state in self._states.items()}
        report = self._inner.finish(reason) if self._inner else Report()
        events, self._events = self._events, []
        return replace(report, events=(*events, *report.events))

    def close(self) -> None:
        if self._inner:
            self._inner.close()

    def _running_parts(self) -> list[State | Pipeline]:
        """The inner pipeline, and the states that have a model. The others only keep their labels."""
        states = [state for name, state in self._states.items() if name in self._models]
        return [*states, self._inner] if self._inner else [*states]

    def _configure_states(self, models: Mapping[str, Predictor]) -> None:
        states = {}
        labels = {name: state.label for name, state in self._states.items()} | {**self._stored_labels()}
        own = {name: models[s.model] for name, s in self._config.states.items() if s.model is not None}
        for name, config in self._config.states.items():
            old = self._states.get(name)
            is_same = old and old.config == config and self._models.get(name) is own.get(name)
            states[name] = old if old and is_same else State(config, labels.get(name, UNKNOWN))
        self._states, self._models = states, own

    def _classify_if_due(self, name: str, state: State, frame: Frame) -> bool:
        """Update one state, and return whether its model ran."""
        if frame.origin and frame.origin.kind == "preview":
            return False
        model, previous = self._models[name], state.label
        stands_alone = frame.origin.is_last if frame.origin else self._config.watch
        # Give up the label of a failed model, as it could stay stale. A closed one is only being replaced.
        if model.problem and not model.is_closed:
            self._states[name] = State(state.config, UNKNOWN)
            self._report_change(name, previous, 0.0, frame)
            return False
        if frame.is_turned or not (model.can_predict and (state.is_due(frame) or stands_alone)):
            return False
        crop, renamed = CroppedPicture(frame.picture, state.config.box), dict(state.config.renamed)
        as_taught = Orientation.of(self._config).turn(crop, taught_orientation(state.config, self._config))
        try:
            result = model.predict(as_taught, threshold=0.0)
        except Unavailable:  # the model's own status reports it
            return False
        classes = tuple(
            replace(each, label=renamed.get(each.label, each.label)) for each in result.classes or ()
        )
        score = state.update(classes, frame.position, at_once=stands_alone)
        self._report_change(name, previous, score or 0.0, frame)
        return True

    def _report_change(self, name: str, previous: str, score: float, frame: Frame) -> None:
        if (state := self._states[name]).label != previous:
            self._events.append(
                Event(
                    type="state",
                    track=None,
                    label=state.label,
                    score=score,
                    box=state.config.box,
                    state=name,
                    previous=previous,
                    time=frame.time,
                    position=frame.position,
                )
            )
