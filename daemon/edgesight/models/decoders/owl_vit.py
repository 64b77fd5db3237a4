"""OWL-ViT as edgesight builds it: a box for each patch, and a score for each of the user's words."""

from collections.abc import Sequence

from edgesight.models.decoders import boxes
from edgesight.models.decoders.boxes import BoxLayout
from edgesight.models.model import Family, Model, ModelInfo, Normalisation, Proposals
from edgesight.values.tensors import Array

NAME = "owl_vit"
CLIP = Normalisation((122.771, 116.746, 104.094), (68.501, 66.632, 70.323))


def _recognise(info: ModelInfo) -> BoxLayout | None:
    """Recognise only a file that names this decoder, since many detectors have these shapes."""
    match [spec.shape for spec in info.structure.outputs]:
        case [(1, rows, 4), (1, scored, words)] if rows == scored and info.metadata.decoder == NAME:
            places, scores = (boxes.table(info, output)[1] for output in (0, 1))
            return BoxLayout(words, confirmed=True, output_order=(0, 1), boxes=places, scores=scores)
    return None


def _propose(model: Model, outputs: Sequence[Array], threshold: float) -> Proposals:
    rows, scores, class_ids = boxes.best_classes(model, outputs, threshold)
    found = boxes.layout_of(model).boxes.read(model, outputs, rows)
    return Proposals(boxes.corners(found[:, :2], found[:, 2:]), scores, class_ids, rows)


OWL_VIT = Family(
    name=NAME,
    task="detection",
    recognise=_recognise,
    propose=_propose,
    decode=boxes.decode,
    normalisation=CLIP,
    takes_crops=False,
    is_slow=True,
)
