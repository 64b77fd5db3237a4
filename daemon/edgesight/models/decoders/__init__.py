"""The families of models, a file each. To add one, write its `Family` and list it here."""

from edgesight.config.schema import Task
from edgesight.models.decoders import classifier, movenet, segmentation, ssd, yolo, yolox
from edgesight.models.model import Family, ModelInfo, OutputLayout
from edgesight.models.structure import UnreadableModel

# The first that is sure of a file reads it.
_IN_ORDER = (
    ssd.SSD,
    movenet.MOVENET,
    classifier.CLASSIFIER,
    yolo.V8,
    yolo.V5,
    yolox.YOLOX,
    yolo.NMS,
    segmentation.SEMANTIC,
)
FAMILIES = {family.name: family for family in _IN_ORDER}


def recognise(info: ModelInfo, task: Task | None, decoder: str | None) -> tuple[Family, OutputLayout]:
    """The family that reads these outputs, among those that `task` and `decoder` allow."""
    if decoder:
        if (family := FAMILIES.get(decoder)) is None:
            raise UnreadableModel(f'it asks for an unknown decoder, "{decoder[:40]}"')
        if task and family.task != task:
            raise UnreadableModel(f'decoder = "{decoder}" does not do task = "{task}"')
        if (layout := family.recognise(info)) is None:
            raise UnreadableModel(f'its outputs don\'t fit decoder = "{decoder}"')
        return family, layout
    if info.metadata.ultralytics_task not in (None, "detect", "classify"):
        raise UnreadableModel(f'Ultralytics\' "{info.metadata.ultralytics_task}" models are not supported')
    allowed = (family for family in _IN_ORDER if task in (None, family.task))
    fitting = [(family, layout) for family in allowed if (layout := family.recognise(info))]
    sure = [(family, layout) for family, layout in fitting if layout.sure]
    if sure or (task and len(fitting) == 1):
        return (sure or fitting)[0]
    raise UnreadableModel(f"can't tell how to read its outputs{f' for {task}' if task else ''}")
