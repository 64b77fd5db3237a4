"""One camera's pipeline with no broker and no saved state: live, or on a recording at full speed."""

import math
import os
import re
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgesight.backends.tpus import TpuAllocator
from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Ended, Offline
from edgesight.cameras.reader import CameraReader
from edgesight.cameras.sources import check_source, kind_of
from edgesight.cameras.sources.files import list_pictures, picture_interval
from edgesight.config.document import ConfigErrors
from edgesight.config.labels import ModelSummary, fit_to_models
from edgesight.config.loading import with_one_camera
from edgesight.config.schema import CameraConfig, Config
from edgesight.errors import InputError, Unavailable
from edgesight.inference.predictor import Predictor
from edgesight.pipeline.factory import make_pipeline
from edgesight.pipeline.pipeline import (
    DEFAULTS,
    GAP_SECONDS,
    Parameters,
    Pipeline,
    with_origin,
)
from edgesight.plumbing.redaction import is_address
from edgesight.values.results import Report

STOP_SECONDS = 5.0
POLL_SECONDS = 0.2

Step = tuple[Frame | None, Report]


class CameraRun:
    """The only camera of a config, analysed on the caller's thread."""

    def __init__(self, config: Config, parameters: Parameters = DEFAULTS, *, is_live: bool = True) -> None:
        """A live run outlasts a failure of its source or its model. Any other ends at the first."""
        self._config, self._parameters, self._is_live = config, parameters, is_live
        ((self.name, self.camera),) = config.cameras.items()
        self.device = config.device.name
        check_source(self.camera)

    def reports(self) -> Generator[Step, None, None]:
        """Each analysed frame and its report. One with no frame ends tracks, at an outage or the end.

        A clip that is cut short gives what it has, and then raises InputError.
        """
        with ExitStack() as stack:
            pipeline = stack.enter_context(
                closing(make_pipeline(*self._start_models(stack), self._parameters))
            )
            analysed = () if self._is_live else None  # None: a watched folder is read just once
            reader = CameraReader(self.name, self.camera, analysed=analysed, scene=pipeline)
            reader.start()
            # A silent camera holds its thread until the read times out.
            stack.callback(reader.stop, STOP_SECONDS + self.camera.timeout * self._is_live)
            yield from self._analyse(reader, pipeline)

    def _analyse(self, reader: CameraReader, pipeline: Pipeline) -> Iterator[Step]:
        is_analysing, gap_ends = False, math.inf
        while True:
            item = reader.take(None if gap_ends == math.inf else POLL_SECONDS)
            if time.monotonic() >= gap_ends:
                gap_ends = math.inf
                yield None, pipeline.finish("offline")
            match item:
                case Frame() as frame if report := self._process(pipeline, frame):
                    is_analysing, gap_ends = True, math.inf
                    yield frame, report
                case Offline(reason) if reader.is_finite:
                    yield None, pipeline.finish("offline")
                    raise InputError(reason)
                case Frame() | Offline() if is_analysing:  # as in the daemon, what stands still is kept
                    is_analysing, gap_ends = False, time.monotonic() + GAP_SECONDS
                    yield None, pipeline.interrupt()
                case Ended():
                    yield None, pipeline.finish("finished")
                    return

    def _process(self, pipeline: Pipeline, frame: Frame) -> Report | None:
        """None while a live run's model can't run. The model logs why, and is tried again."""
        try:
            report = pipeline.process(frame)
        except Unavailable:
            if self._is_live:
                return None
            raise
        if frame.origin and self._is_live:
            frame.origin.on_done(True)
        return with_origin(report, frame, self.device, self.name)

    def _start_models(self, stack: ExitStack) -> tuple[CameraConfig, dict[str, Predictor]]:
        """Also checks the camera's labels against its model's, as `run` does."""
        config, tpus = self._config, TpuAllocator(self._config)
        models = {
            name: stack.enter_context(Predictor(name, config.models[name], config, tpus))
            for name in sorted(self.camera.model_names)
        }
        for predictor in models.values():
            predictor.wait_ready()
        key, camera, errors = f"cameras.{self.name}" if config.file else "", self.camera, ConfigErrors()
        summaries = {name: ModelSummary.of(each.model) for name, each in models.items() if each.model}
        camera = fit_to_models(key, camera, summaries, errors)
        errors.raise_first()
        return camera, models


class Replay(CameraRun):
    """Reads a clip as the daemon reads a file with `realtime = false`, so the events are the same."""

    def __init__(
        self,
        clip: str | os.PathLike[str],
        config: Config,
        camera: str | None = None,
        seed: int | None = None,
        parameters: Parameters = DEFAULTS,
        keys: Mapping[str, Any] | None = None,
    ) -> None:
        """`keys` replace the camera's own."""
        path, keys = Path(clip).absolute(), keys or {}
        # Not quoted, as a URL can hold a password.
        is_url = is_address(os.fspath(clip)) or (re.match(r"\w+:", os.fspath(clip)) and not path.exists())
        if is_url or kind_of(str(path)).is_live:
            raise InputError("replay takes a video file or a folder of pictures, not a live camera")
        if fixed := sorted(keys.keys() & {"source", "realtime", "loop"}):
            raise InputError(f"{fixed[0]}: replay reads its clip once, at full speed; `watch` takes this key")
        config = with_one_camera(config, camera, keys)
        ((name, own),) = config.cameras.items()
        own = replace(own, source=str(path), realtime=False, loop=False, watch=own.watch and path.is_dir())
        super().__init__(replace(config, cameras={name: own}), replace(parameters, seed=seed), is_live=False)

    def duration(self) -> float | None:
        """In seconds, if the file tells."""
        path = Path(self.camera.source)
        if self.camera.watch:
            return None
        if kind_of(self.camera.source).stands_alone:
            return (len(list_pictures(path)) if path.is_dir() else 1) * picture_interval(self.camera)
        from edgesight.cameras.sources.video import video_duration

        return video_duration(path)
