"""A recording through a camera's pipeline, at full speed, with no broker and no saved state."""

import os
import re
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Ended, Offline
from edgesight.cameras.reader import CameraReader
from edgesight.cameras.sources import Kind, check_source, kind_of, picture_interval
from edgesight.cameras.sources.files import list_pictures
from edgesight.config.document import ConfigErrors
from edgesight.config.loading import with_one_camera
from edgesight.config.schema import CameraConfig, Config
from edgesight.config.validation import ModelSummary, check_state_models, fit_to_model
from edgesight.errors import InputError
from edgesight.inference.predictor import Predictor
from edgesight.inference.tpus import TpuAllocator
from edgesight.pipeline.pipeline import DEFAULTS, Parameters, make_pipeline, with_origin
from edgesight.redaction import is_address
from edgesight.results import Report

STOP_SECONDS = 5.0


class Replay:
    """Reads a clip as the daemon reads a file with `realtime = false`, so the events are the same."""

    def __init__(
        self,
        clip: str | os.PathLike[str],
        config: Config,
        camera: str | None = None,
        seed: int | None = None,
        parameters: Parameters = DEFAULTS,
    ) -> None:
        path = Path(clip).absolute()
        # Not quoted, as a URL can hold a password.
        is_url = is_address(os.fspath(clip)) or (re.match(r"\w+:", os.fspath(clip)) and not path.exists())
        if is_url or kind_of(str(path)).is_live:
            raise InputError("replay takes a video file or a folder of pictures, not a live camera")
        keys = {"source": str(path), "realtime": False, "loop": False} | (
            {} if path.is_dir() else {"watch": False}
        )
        self._config = with_one_camera(config, camera, **keys)
        ((self.name, self.camera),) = self._config.cameras.items()
        self.device = config.device.name
        self._parameters = replace(parameters, seed=seed)
        if not self.camera.watch:
            check_source(self.camera)

    def duration(self) -> float | None:
        """In seconds, if the file tells."""
        path = Path(self.camera.source)
        if self.camera.watch:
            return None
        if kind_of(self.camera.source) is Kind.PICTURES:
            return (len(list_pictures(path)) if path.is_dir() else 1) * picture_interval(self.camera)
        from edgesight.cameras.sources.video import video_duration

        return video_duration(path)

    def reports(self) -> Generator[tuple[Frame | None, Report], None, None]:
        """Each analysed frame and its report, and last a report with no frame, which ends the open tracks.

        A clip that is cut short gives what it has, and then raises InputError.
        """
        with ExitStack() as stack:
            pipeline = stack.enter_context(
                closing(make_pipeline(*self._start_models(stack), self._parameters))
            )
            reader = CameraReader(self.name, self.camera, scene=pipeline)
            reader.start()
            stack.callback(reader.stop, STOP_SECONDS)
            while True:
                match reader.take(None):
                    case Frame() as frame:
                        yield frame, with_origin(pipeline.process(frame), frame, self.device, self.name)
                    case Offline(reason):
                        yield None, pipeline.finish("offline")
                        raise InputError(reason)
                    case Ended():
                        yield None, pipeline.finish("finished")
                        return

    def _start_models(self, stack: ExitStack) -> tuple[CameraConfig, dict[str, Predictor]]:
        """Also checks the camera's labels against its model's, as `run` does."""
        config, tpus = self._config, TpuAllocator(self._config)
        models = {
            name: stack.enter_context(Predictor(name, config.models[name], config, tpus))
            for name in sorted(self.camera.model_names)
        }
        for predictor in models.values():
            predictor.wait_ready()
        key, camera, errors = f"cameras.{self.name}", self.camera, ConfigErrors()
        check_state_models(key, camera, {name: m.model.task for name, m in models.items() if m.model}, errors)
        if camera.has_own_model and (model := models[camera.model].model):
            camera = fit_to_model(
                key, camera, ModelSummary(model.path.name, model.task, model.labels), errors
            )
        errors.raise_first()
        return camera, models
