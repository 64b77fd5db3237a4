"""The Python API: `load` gives a model as a function of a picture, and `replay` and `watch` give reports."""

from __future__ import annotations

import os
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from edgesight import limits
from edgesight.cameras.frame import Picture, RgbPicture
from edgesight.cameras.sources.files import read_picture
from edgesight.config.loading import choose_model, load_config, with_one_camera
from edgesight.config.schema import Config
from edgesight.errors import InputError
from edgesight.inference.predictor import Predictor
from edgesight.plumbing.redaction import is_address
from edgesight.values.results import Report, Result
from edgesight.values.tensors import Array

if TYPE_CHECKING:
    from PIL import Image

    from edgesight.pipeline.replay import CameraRun

StrPath = str | os.PathLike[str]
AnyPicture: TypeAlias = "StrPath | Image.Image | Array"

_WANTED = "expected a uint8 array of height x width x 3"


@dataclass(frozen=True, kw_only=True)
class DrawableResult(Result):
    """A result that draws itself. `Result` can't, as the tracker imports it and must know no pixels."""

    def draw(self, picture: AnyPicture) -> Image.Image:
        """An upright RGB copy of the picture, with the findings on it. Any size of it will do."""
        from PIL import Image

        from edgesight.drawing import Canvas

        canvas = Canvas(_as_picture(picture).rgb())
        canvas.findings(self.findings)
        return Image.fromarray(canvas.rgb())


class LoadedModel:
    """Call it with a picture. It holds a worker process until `close`, or the end of its `with` block."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._closed = False
        predictor.start()
        try:
            predictor.wait_ready()
        except BaseException:
            predictor.close()
            raise

    @property
    def labels(self) -> list[str]:
        """The name of each class, at its `class_id`. Empty if the model has no names."""
        assert self._predictor.model
        names = self._predictor.model.labels
        return [names.get(number) or str(number) for number in range(max(names, default=-1) + 1)]

    def __call__(self, rgb: AnyPicture) -> DrawableResult:
        """Run the model on a picture file's path, a Pillow image, or a uint8 array of height x width x 3."""
        if self._closed:
            raise InputError(f"model {self._predictor.name} is closed")
        now, source = time.time(), os.fspath(rgb) if isinstance(rgb, str | os.PathLike) else None
        result = self._predictor.predict(_as_picture(rgb))
        return DrawableResult(**vars(replace(result, time=now, source=source)))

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
    """Open a model's file, a catalogue name, or a model of `config`. `keys` are those of a [models] table."""
    config = _as_config(config)
    given = {"labels_file": labels, "threshold": threshold, "backends": backend, **keys}
    return LoadedModel(Predictor(*choose_model(os.fspath(model), config, given), config))


def replay(
    clip: StrPath,
    *,
    config: StrPath | Config | None = None,
    camera: str | None = None,
    seed: int | None = None,
    model: StrPath | None = None,
    **keys: Any,
) -> Generator[Report, None, None]:
    """Run a video or a folder of pictures through a camera's pipeline, with no broker and no saved state.

    It yields a report for each analysed frame, and a last one that ends the open tracks. `camera` is needed
    where the config has several. With a `seed`, tracks get the same ids on every run. `model` is as for
    `load`, and `keys` are those of a [cameras] table.
    """
    from edgesight.pipeline.replay import Replay

    yield from _reports(Replay(clip, _as_config(config), camera, seed, keys={"model": model, **keys}))


def watch(
    source: StrPath | None = None,
    *,
    config: StrPath | Config | None = None,
    camera: str | None = None,
    model: StrPath | None = None,
    **keys: Any,
) -> Generator[Report, None, None]:
    """Follow a live camera, with no broker and no saved state. The arguments are as for `replay`.

    With no `source`, it is that of the config's camera. It reconnects until the generator is closed, and a
    caller that is slow gets the newest frame's report.
    """
    from edgesight.pipeline.replay import CameraRun

    config = _as_config(config)
    if source is None and not config.cameras:
        raise InputError("watch needs a camera's URL or device, or a config that has a camera")
    config = with_one_camera(config, camera, {"source": source, "model": model, **keys})
    yield from _reports(CameraRun(config))


def _reports(run: CameraRun) -> Generator[Report, None, None]:
    with closing(run.reports()) as reports:
        for _, report in reports:
            yield replace(report, result=DrawableResult(**vars(report.result))) if report.result else report


def _as_config(config: StrPath | Config | None) -> Config:
    if isinstance(config, Config):
        return config
    return Config() if config is None else load_config(Path(config))


def _as_picture(given: object) -> Picture:
    if isinstance(given, np.ndarray):
        _check_array(given)
        return RgbPicture(np.ascontiguousarray(given))
    if isinstance(given, str | os.PathLike):
        if is_address(os.fspath(given)):  # not quoted, as it can hold a password
            raise InputError("expected a picture's path, found a URL; `edgesight.watch` follows a camera")
        return read_picture(Path(given))
    from PIL import Image

    from edgesight.cameras.picture_formats import picture_of_image

    if isinstance(given, Image.Image):
        return picture_of_image(given)
    raise InputError(f"{_WANTED}, a path or a Pillow image, found {type(given).__name__}")


def _check_array(rgb: Array) -> None:
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        raise InputError(f"{_WANTED}, found {rgb.dtype} {list(rgb.shape)}")
    if rgb.shape[0] * rgb.shape[1] > limits.FRAME_PIXELS:
        raise InputError(f"the picture passes the limit of {limits.FRAME_PIXELS:,} pixels")
