"""One camera's pipeline with no broker and no saved state: live, or on a recording at full speed."""

import os
import re
from collections.abc import Generator, Mapping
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
from edgesight.pipeline.loop import POLL_SECONDS, FrameLoop
from edgesight.pipeline.pipeline import DEFAULTS, Parameters, with_origin
from edgesight.plumbing.redaction import is_address
from edgesight.values.results import Report

STOP_SECONDS = 5.0

Step = tuple[Frame | None, Report]


class CameraRun(FrameLoop):
    """The only camera of a config, analysed on the caller's thread."""

    def __init__(self, config: Config, parameters: Parameters = DEFAULTS, *, is_live: bool = True) -> None:
        """A live run outlasts a failure of its source or its model. Any other ends at the first."""
        super().__init__()
        self._steps: list[Step] = []  # not yielded yet
        self._is_finite = False  # as its reader will say
        self._config, self._parameters, self._is_live = config, parameters, is_live
        ((self.name, self.camera),) = config.cameras.items()
        self.device = config.device.name
        check_source(self.camera)

    def reports(self) -> Generator[Step, None, None]:
        """Yield each analysed frame and its report. One with no frame ends tracks, at an outage or the end.

        A clip that is cut short gives what it has, and then raises InputError.
        """
        with ExitStack() as stack:
            pipeline = make_pipeline(*self._start_models(stack), self._parameters)
            self._pipeline = stack.enter_context(closing(pipeline))
            analysed = () if self._is_live else None  # None: a watched folder is read just once
            reader = CameraReader(self.name, self.camera, analysed=analysed, scene=pipeline)
            self._is_finite = reader.is_finite
            reader.start()
            # A silent camera holds its thread until the read times out.
            stack.callback(reader.stop, STOP_SECONDS + (self.camera.timeout if self._is_live else 0))
            item = None
            while not isinstance(item, Ended):
                self._handle(item := reader.take(POLL_SECONDS))
                if isinstance(item, Ended):
                    self._finish("finished")
                yield from self._steps
                self._steps.clear()
                if isinstance(item, Offline) and reader.is_finite:
                    raise InputError(item.reason)

    def _on_frame(self, frame: Frame) -> None:
        assert self._pipeline
        try:
            report = self._pipeline.process(frame)
        except Unavailable:  # the model logs why, and is tried again
            if not self._is_live:
                raise
            if self._is_analysing:
                self._interrupt()
        else:
            self._is_analysing = True
            self._steps.append((frame, with_origin(report, frame, self.device, self.name)))
            self._resume(frame)

    def _on_outage(self, reason: str) -> None:
        if self._is_finite:
            self._finish("offline")
        elif self._is_analysing:
            self._interrupt()

    def _go_offline(self, report: Report) -> None:
        self._is_analysing = False
        self._steps.append((None, report))

    def _start_models(self, stack: ExitStack) -> tuple[CameraConfig, dict[str, Predictor]]:
        """Start the camera's models, and check its labels against theirs, as `run` does."""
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
        # The error doesn't quote the clip, as a URL can hold a password.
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
        """The clip's length in seconds, if that is known."""
        path = Path(self.camera.source)
        if self.camera.watch:
            return None
        if kind_of(self.camera.source).stands_alone:
            return (len(list_pictures(path)) if path.is_dir() else 1) * picture_interval(self.camera)
        from edgesight.cameras.sources.video import video_duration

        return video_duration(path)
