"""A watched folder's pipeline: each picture stands alone, and each video is a scene of its own."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from edgesight.cameras.frame import Frame
from edgesight.cameras.origin import Origin
from edgesight.config.schema import CameraConfig
from edgesight.inference.predictor import Predictor
from edgesight.pipeline.finding.single_pictures import SinglePicturePipeline
from edgesight.pipeline.finding.whole_frame import WholeFramePipeline
from edgesight.pipeline.pipeline import Parameters, Pipeline, with_file
from edgesight.values.results import EndReason, Report

Factory = Callable[[CameraConfig, Mapping[str, Predictor], Parameters], Pipeline]


class FolderPipeline(Pipeline):
    """Passes pictures and videos to a pipeline each. Counts stay at 0, as a file doesn't show the present."""

    def __init__(
        self,
        config: CameraConfig,
        models: Mapping[str, Predictor],
        parameters: Parameters,
        for_videos: Factory,
    ) -> None:
        super().__init__(config, predictor := models[config.model], parameters)
        self._pictures: Pipeline = (
            SinglePicturePipeline(config, models, parameters)
            if predictor.model and predictor.model.task == "detection"
            else WholeFramePipeline(config, predictor, parameters)
        )
        self._models, self._for_videos = models, for_videos
        self._videos: Pipeline | None = None  # until the first video
        self._playing: Origin | None = None  # of the latest frame of a video that hasn't ended
        self._unreported = Report()  # an unfinished video's ends; they outlast a frame that raises

    def configure(self, config: CameraConfig, models: Mapping[str, Predictor]) -> Report:
        self._take_config(config)
        self._models = models
        report = self._pictures.configure(config, models)
        if self._videos:
            report = _joined(report, self._videos.configure(_as_recording(config), models))
        return with_file(report, self._playing) if self._playing else report

    def process(self, frame: Frame) -> Report:
        origin = frame.origin
        if self._playing and (not origin or origin.is_first):  # the reader was replaced within a video
            self._unreported = _joined(self._unreported, self._end_video("reloaded"))
        if origin and origin.kind == "video":
            report = self._play(frame, origin)
        else:
            report = self._pictures.process(frame)
        if origin and origin.kind == "preview":
            report = replace(report, events=(), snapshots=(), steady_class=None)
        self._add_up_stages()
        both, self._unreported = _joined(self._unreported, report), Report()
        return replace(report, events=both.events, snapshots=both.snapshots)

    def finish(self, reason: EndReason) -> Report:
        report = _joined(self._pictures.finish(reason), self._unreported)
        self._unreported = Report()
        return _joined(report, self._end_video(reason))

    def close(self) -> None:
        for pipeline in filter(None, (self._pictures, self._videos)):
            pipeline.close()

    def _play(self, frame: Frame, origin: Origin) -> Report:
        if self._videos is None:
            seed = self._parameters.seed  # another one, or its tracks would repeat the pictures' ids
            parameters = replace(self._parameters, seed=None if seed is None else seed + 1)
            self._videos = self._for_videos(_as_recording(self._config), self._models, parameters)
        self._playing = origin
        report = replace(self._videos.process(frame), counts=None, moving=None)
        return _joined(report, self._end_video("finished")) if origin.is_last else report

    def _end_video(self, reason: EndReason) -> Report:
        origin, self._playing = self._playing, None
        return with_file(self._videos.finish(reason), origin) if self._videos and origin else Report()

    def _add_up_stages(self) -> None:
        videos = self._videos.stage_seconds if self._videos else {}
        self.stage_seconds = {
            stage: seconds + videos.get(stage, 0.0) for stage, seconds in self._pictures.stage_seconds.items()
        }


def _as_recording(config: CameraConfig) -> CameraConfig:
    return replace(config, watch=False, realtime=False, states={})


def _joined(report: Report, later: Report) -> Report:
    """`report`, followed by the events and snapshots of `later`."""
    return replace(
        report,
        events=(*report.events, *later.events),
        snapshots=(*report.snapshots, *later.snapshots),
        age=max(report.age, later.age),
    )
