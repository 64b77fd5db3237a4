"""Drawn scenes for the self-test detector, and a camera that plays them through a real pipeline."""

from dataclasses import replace

import numpy as np

from edgesight.cameras.frame import Frame, RgbPicture, cut
from edgesight.config.schema import CameraConfig
from edgesight.pipeline.factory import make_pipeline

RED, GREEN, BLUE, GREY = (200, 20, 20), (60, 255, 60), (20, 20, 220), (170, 170, 170)
SIZE = (320, 240)


def backdrop(size=SIZE, seed=0):
    """Grey blocks, so that there is something for exposure to act on."""
    blocks = np.random.default_rng(seed).integers(100, 140, (12, 16, 1), np.uint8)
    rows, columns = np.arange(size[1]) * 12 // size[1], np.arange(size[0]) * 16 // size[0]
    return blocks[rows][:, columns].repeat(3, axis=2)


def draw(*things, size=SIZE):
    """Each thing is a colour and a box."""
    pixels = backdrop(size)
    for colour, box in things:
        if box[0] < 1 and box[2] > 0:
            cut(pixels, box)[:] = colour
    return pixels


def standing(x, foot=0.8, width=0.16, height=0.4):
    return x - width / 2, foot - height, x + width / 2, foot


def walk(start, stop, frames, colour=RED, **shape):
    return [draw((colour, standing(x, **shape))) for x in np.linspace(start, stop, frames)]


class Stage:
    def __init__(self, predictor, *, second=None, rate=10, **keys):
        self._config = CameraConfig(source="stage", **{"model": "first"} | keys)
        self._models = {"first": predictor, "second": second or predictor}
        self.pipeline = make_pipeline(self._config, self._models)
        self.reports = []
        self._predictor, self._rate = predictor, rate
        self._earlier_inferences = predictor.stats().inferences
        self._frames = 0

    def play(self, pictures):
        for pixels in pictures:
            position = self._frames / self._rate
            frame = Frame(RgbPicture(pixels), self._frames, 1000 + position, position)
            self._frames += 1
            self.reports.append(self.pipeline.process(frame))
        return self

    def hold(self, pixels, seconds):
        return self.play([pixels] * round(seconds * self._rate))

    def skip(self, seconds):
        self._frames += round(seconds * self._rate)
        return self

    def reload(self, **keys):
        self._config = replace(self._config, **keys)
        self.reports.append(self.pipeline.configure(self._config, self._models))
        return self

    def finish(self, reason="finished"):
        self.reports.append(self.pipeline.finish(reason))
        return self

    def events(self, *types):
        return [e for report in self.reports for e in report.events if not types or e.type in types]

    @property
    def story(self):
        return [event.type for event in self.events()]

    @property
    def results(self):
        return [report.result for report in self.reports if report.result]

    @property
    def counts(self):
        return [dict(report.counts) for report in self.reports if report.counts is not None]

    @property
    def inferences(self):
        return self._predictor.stats().inferences - self._earlier_inferences
