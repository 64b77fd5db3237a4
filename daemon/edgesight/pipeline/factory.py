"""Which pipeline a camera gets. Each kind is imported only when a camera needs it, to save memory."""

from collections.abc import Mapping
from dataclasses import replace

from edgesight.config.schema import CameraConfig
from edgesight.inference.predictor import Predictor
from edgesight.pipeline.finding.scheduler import for_slow_model
from edgesight.pipeline.guard import GuardedPipeline
from edgesight.pipeline.pipeline import DEFAULTS, Parameters, Pipeline, StoredLabels


def make_pipeline(
    config: CameraConfig,
    models: Mapping[str, Predictor],
    parameters: Parameters = DEFAULTS,
    states: StoredLabels = dict,
) -> Pipeline:
    """The pipeline for the task of the camera's model, which must have been read.

    `states` is asked at the start and after each change of the config.
    """
    own = _for_task(config, models, parameters) if config.has_own_model else None
    return GuardedPipeline(own, config, models, states)


def _for_task(config: CameraConfig, models: Mapping[str, Predictor], parameters: Parameters) -> Pipeline:
    if config.watch:
        from edgesight.pipeline.folder import FolderPipeline

        return FolderPipeline(config, models, parameters, make_pipeline)
    predictor = models[config.model]
    assert predictor.model
    if predictor.model.family.is_slow:
        parameters = replace(parameters, scheduler=for_slow_model(parameters.scheduler))
    if predictor.model.task != "detection":
        from edgesight.pipeline.finding.whole_frame import WholeFramePipeline

        return WholeFramePipeline(config, predictor, parameters)
    from edgesight.pipeline.finding.detection import DetectionPipeline

    return DetectionPipeline(config, models, parameters)
