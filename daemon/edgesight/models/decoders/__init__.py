"""The families of models, a file each. To add one, write its `Family` and list it here."""

from dataclasses import replace

from edgesight.config.schema import Task
from edgesight.models.decoders import (
    blazeface,
    classifier,
    detr,
    distributions,
    fomo,
    movenet,
    owl_vit,
    segmentation,
    ssd,
    ssd_anchors,
    unsupported,
    yolo,
    yolo_masks,
    yolo_pose,
    yolo_split,
    yolox,
    yunet,
)
from edgesight.models.model import Family, ModelInfo, OutputLayout
from edgesight.models.structure import UnreadableModel

# The first that is sure of a file reads it.
_IN_ORDER = (
    owl_vit.OWL_VIT,
    ssd.SSD,
    ssd_anchors.SSD_ANCHORS,
    blazeface.BLAZEFACE,
    yunet.YUNET,
    movenet.MOVENET,
    classifier.CLASSIFIER,
    detr.DETR_SOFTMAX,
    detr.RF_DETR,
    detr.DETR,
    distributions.YOLO_CUT,
    distributions.NANODET_PLUS,
    distributions.PICODET,
    distributions.NANODET,
    yolo_pose.POSE,
    yolo_masks.MASKS,
    yolo.V8,
    yolo.V5,
    yolox.YOLOX,
    yolo.NMS,
    yolo_split.SPLIT,
    fomo.FOMO,
    segmentation.SEMANTIC,
)
FAMILIES = {family.name: family for family in _IN_ORDER}


class UnknownOutputs(UnreadableModel):
    """Nothing shows what a model is, so a `task` or `decoder` key may help."""


def recognise(info: ModelInfo, task: Task | None, decoder: str | None) -> tuple[Family, OutputLayout]:
    """The family that reads these outputs, among those that `task` and `decoder` allow."""
    if decoder and decoder not in FAMILIES:
        raise UnreadableModel(f'it asks for an unknown decoder, "{decoder[:40]}"')
    if decoder and task not in (None, FAMILIES[decoder].task, FAMILIES[decoder].also_does):
        raise UnreadableModel(f'decoder = "{decoder}" does not do task = "{task}"')
    if not decoder and (kind := unsupported.stated_kind(info)):
        raise UnreadableModel(f"it is {kind}")
    fitting = [(family, layout) for family in _IN_ORDER if (layout := family.recognise(info))]
    fitting = [
        (family, layout) for family, layout in fitting if family.name == decoder or not layout.only_if_asked
    ]
    unasked = ((family, layout.confirmed) for family, layout in fitting if layout.sure)
    natural, is_proven = next(unasked, (None, False))
    allowed = [
        (family, layout)
        for family, layout in fitting
        if decoder in (None, family.name) and task in (None, family.task, family.also_does)
    ]
    asked = f'decoder = "{decoder}"' if decoder else f'task = "{task}"'
    seems = f'one for decoder = "{natural.name}"' if natural else unsupported.likely_kind(info)
    if chosen := next((pair for pair in allowed if pair[1].sure), None):
        if chosen[0] is natural or chosen[1].confirmed or not is_proven:
            return chosen
    elif (task or decoder) and len(allowed) == 1 and not is_proven:
        family, layout = allowed[0]
        doubt = seems and f"it is read by {asked}, though it seems to be {seems}"
        return family, replace(layout, warning=doubt or layout.warning)
    if natural:
        raise UnreadableModel(f"its outputs don't fit {asked}; it is {seems}, so remove that key")
    if decoder:
        raise UnreadableModel(
            f"its outputs don't fit {asked}" + (f"; it seems to be {seems}" if seems else "")
        )
    if seems:
        # Where the user knows better, only a family that can read these shapes is worth naming.
        others = [family for family, _ in allowed if not family.propose]
        remedy = (
            others and f'. If it does {others[0].task}, give its labels, or set task = "{others[0].task}"'
        )
        raise UnreadableModel(f"it seems to be {seems}{remedy or ''}")
    raise UnknownOutputs(f"can't tell how to read its outputs{f' for {task}' if task else ''}")
