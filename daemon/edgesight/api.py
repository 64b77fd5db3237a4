"""`edgesight.load`, a model as a function of a picture, and `edgesight.replay`, a clip as reports."""

import os
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from edgesight import limits
from edgesight.cameras.frame import RgbPicture
from edgesight.config.loading import choose_model, load_config
from edgesight.config.schema import Config
from edgesight.errors import InputError
from edgesight.inference.predictor import Predictor
from edgesight.results import Report, Result
from edgesight.tensors import Array

StrPath = str | os.PathLike[str]


class LoadedModel:
    """Call it with an RGB array. It holds a worker process until `close`, or the end of its `with` block."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._closed = False
        predictor.start()
        try:
            predictor.wait_ready()
        except BaseException:
            predictor.close()
            raise

    def __call__(self, rgb: Array) -> Result:
        if self._closed:
            raise InputError(f"model {self._predictor.name} is closed")
        _check_picture(rgb)
        now = time.time()
        return replace(self._predictor.predict(RgbPicture(np.ascontiguousarray(rgb))), time=now)

    def close(self) -> None:
        """Stop the worker. Later calls raise InputError."""
        self._closed = True
        self._predictor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def load(
    model: StrPath,
    *,
    labels: StrPath | None = None,
    threshold: float | None = None,
    backend: str | Sequence[str] | None = None,
    config: StrPath | Config | None = None,
    **keys: Any,
) -> LoadedModel:
    """Open a .tflite file, a catalogue name, or a model of `config`. `keys` are those of a [models] table."""
    config = _as_config(config)
    given = {"labels_file": labels, "threshold": threshold, "backends": backend, **keys}
    return LoadedModel(Predictor(*choose_model(os.fspath(model), config, given), config))


def replay(
    clip: StrPath,
    *,
    config: StrPath | Config | None = None,
    camera: str | None = None,
    seed: int | None = None,
) -> Generator[Report, None, None]:
    """Run a video or a folder of pictures through a camera's pipeline, with no broker and no saved state.

    It yields a report for each analysed frame, and a last one that ends the open tracks. `camera` is needed
    where the config has several. With a `seed`, tracks get the same ids on every run.
    """
    from edgesight.pipeline.replay import Replay

    with closing(Replay(clip, _as_config(config), camera, seed).reports()) as reports:
        yield from (report for _, report in reports)


def _as_config(config: StrPath | Config | None) -> Config:
    return config if isinstance(config, Config) else Config() if config is None else load_config(Path(config))


def _check_picture(rgb: object) -> None:
    wanted = "expected a uint8 array of height x width x 3"
    if not isinstance(rgb, np.ndarray):
        raise InputError(f"{wanted}, found {type(rgb).__name__}")
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        raise InputError(f"{wanted}, found {rgb.dtype} {list(rgb.shape)}")
    if rgb.shape[0] * rgb.shape[1] > limits.FRAME_PIXELS:
        raise InputError(f"the picture passes the limit of {limits.FRAME_PIXELS:,} pixels")
