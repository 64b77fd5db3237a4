"""Our networks beside their publishers' own code. scripts/compare-networks runs this; pytest doesn't.

Each side does its own resizing and its own choosing of a mask, so SAM is compared from end to end.
"""

import sys

import numpy as np
import timm
import torch
from PIL import Image
from transformers import Sam2Config, Sam2Model, Sam2Processor

from edgesight import graph as g
from edgesight.cameras.frame import RgbPicture
from edgesight.config.schema import Config, ModelConfig
from edgesight.inference.launcher import PROMPTABLE_TIMEOUT as TIMEOUT
from edgesight.inference.pool import start_worker
from edgesight.inference.probing import make_request, probe_backend
from edgesight.models.catalogue import RESNET, SAM, SAM_SIDES, build_from_checkpoint
from edgesight.models.decoders import sam
from edgesight.values.geometry import shrunk
from tests.graph.compare_following import check_gpu, check_memory, compare_following
from tests.graph.compare_words import compare_words
from tests.support.samples import sample_rgb

LOGIT_TOLERANCE, MIN_IOU = 1e-3, 0.99
PROMPTS = {  # points and a box, as fractions
    "cats_and_dogs.jpg": [
        ([(0.65, 0.6)], None),
        ([], (0.32, 0.35, 0.54, 1.0)),
        ([(0.28, 0.8), (0.12, 0.92)], None),
    ],
    "parrot.jpg": [([(0.5, 0.4)], None), ([(0.5, 0.4)], (0.1, 0.05, 0.9, 0.95))],
    "segmentation_input_rotation0.jpg": [([(0.3, 0.5)], None), ([], (0.4, 0.1, 0.95, 0.95))],
}


def compare_resnet():
    theirs, ours = (
        timm.create_model(f"hf_hub:{RESNET.repository}", pretrained=True).eval(),
        g.Chain(build_from_checkpoint("resnet18")),
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    for name in PROMPTS:
        pixels = transform(Image.fromarray(sample_rgb(name)))[None]
        error = np.abs(ours(pixels.permute(0, 2, 3, 1).numpy()) - theirs(pixels).numpy()).max()
        print(f"resnet18  {name}  largest difference in logits {error:.1e}")
        yield error <= LOGIT_TOLERANCE


def compare_sam(model):
    theirs = TheirSam(SAM_SIDES[model])
    ours = probe_backend("xnnpack", make_request(model, ModelConfig(name=model), Config()))
    with start_worker(ours.specs[0], None, TIMEOUT) as worker:
        for name, prompts in PROMPTS.items():
            picture = RgbPicture(sample_rgb(name))
            theirs.look_at(picture.rgb())
            for points, box in prompts:
                tensors = [sam.encode_picture(ours.model, picture), *sam.encode_prompt(points, box)]
                size = shrunk((picture.width, picture.height), sam.MAX_MASK_SIDE)
                mask = sam.choose_mask(
                    worker.invoke(tensors, TIMEOUT).outputs, size, len(points) == 1 and not box
                )
                expected = theirs.mask(points, box, mask.shape)
                overlap = (mask & expected).sum() / (mask | expected).sum()
                print(
                    f"{model}  {name}  points {points}  box {box}  area {mask.mean():.3f}  IoU {overlap:.4f}"
                )
                yield overlap >= MIN_IOU


class TheirSam:
    def __init__(self, side):
        config = Sam2Config.from_pretrained(SAM.repository)
        config.prompt_encoder_config.image_size = side
        config.vision_config.backbone_config.image_size = [side, side]
        config.vision_config.backbone_feature_sizes = [[side // step] * 2 for step in (4, 8, 16)]
        self._side = side
        self._model = Sam2Model.from_pretrained(SAM.repository, config=config).eval()
        self._processor = Sam2Processor.from_pretrained(SAM.repository)

    def look_at(self, rgb):
        size = {"height": self._side, "width": self._side}
        pixels = self._processor.image_processor(Image.fromarray(rgb), size=size, return_tensors="pt")
        self._features = self._model.get_image_embeddings(pixels["pixel_values"])

    def mask(self, points, box, shape):
        answer = self._model(
            image_embeddings=self._features,
            input_points=torch.tensor([[points]]) * self._side if points else None,
            input_boxes=torch.tensor([[box]]) * self._side if box else None,
            multimask_output=len(points) == 1 and not box,
        )
        (masks,) = self._processor.post_process_masks(answer.pred_masks, [shape])
        return masks[0, answer.iou_scores.argmax()].numpy()


if __name__ == "__main__":
    comparisons = {
        "resnet": compare_resnet,
        "sam": lambda: (ok for model in ("sam2.1-tiny", "sam2.1-tiny-1024") for ok in compare_sam(model)),
        "words": compare_words,
        "following": compare_following,
        "memory": check_memory,
        "gpu": check_gpu,
    }
    if not comparisons.keys() >= set(sys.argv[1:]):
        sys.exit(f"usage: scripts/compare-networks [{' | '.join(comparisons)}]...")
    torch.set_num_threads(1)
    with torch.no_grad():
        agreed = [ok for name in sys.argv[1:] or comparisons for ok in comparisons[name]()]
    print(f"{sum(agreed)} of {len(agreed)} agree")
    sys.exit(not all(agreed))
