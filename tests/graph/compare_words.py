"""OWL-ViT beside transformers', for compare_networks.py: scores, CPU time, and AP50 if `coco64` is there."""

import json
import time

import numpy as np
import torch
from faster_coco_eval import COCO, COCOeval_faster
from PIL import Image
from transformers import OwlViTForObjectDetection, OwlViTProcessor

from edgesight.cameras.frame import RgbPicture
from edgesight.cameras.sources.files import read_picture
from edgesight.config.schema import Config, ModelConfig
from edgesight.graph.networks import fetch, owl_vit
from edgesight.inference.launcher import PROMPTABLE_TIMEOUT as TIMEOUT
from edgesight.inference.pool import start_worker
from edgesight.inference.probing import make_request, probe_backend
from edgesight.models.catalogue import COCO_80, OWL_VIT, TOKENIZER_FILES, WORD_DETECTOR
from edgesight.models.preprocess import preprocess
from edgesight.plumbing.downloads import mirror_folder
from tests.support.samples import sample_rgb

PICTURES = ("cats_and_dogs.jpg", "parrot.jpg", "segmentation_input_rotation0.jpg")
ODD_WORDS = ("Wheelie  bin", "child's 2nd bike", "café-sign", "猫")
SCORE_TOLERANCE, MIN_AP50, MAX_MEGABYTES = 0.06, 0.55, 120
LOWEST_SCORE, USUAL_SCORE = 0.01, 0.05  # the other detectors are scored at the second


def compare_words():
    settings = ModelConfig(name=WORD_DETECTOR, find=COCO_80, threads=1)
    ours = probe_backend("xnnpack", make_request("words", settings, Config()))
    megabytes = ours.model.path.stat().st_size / 1e6
    print(f"owl-vit  {megabytes:.0f} MB")
    yield megabytes <= MAX_MEGABYTES
    with start_worker(ours.specs[0], None, TIMEOUT) as worker:
        yield from _beside_pytorch(ours.model, worker)
        if (mirror := mirror_folder()) and (mirror / "coco64").is_dir():
            yield _ap50(ours.model, worker, mirror / "coco64") >= MIN_AP50
        else:
            print("owl-vit  AP50 is not measured: EDGESIGHT_MIRROR has no coco64")


def _beside_pytorch(model, worker):
    """PyTorch's time leaves its text tower out, as ours does."""
    theirs = OwlViTForObjectDetection.from_pretrained(OWL_VIT.repository, revision=OWL_VIT.revision).eval()
    processor = OwlViTProcessor.from_pretrained(OWL_VIT.repository, revision=OWL_VIT.revision)
    prompts = [f"a photo of a {words}" for words in (*COCO_80, *ODD_WORDS)]
    files = [fetch(OWL_VIT, *file) for file in TOKENIZER_FILES.items()]
    same = owl_vit.tokenise((*COCO_80, *ODD_WORDS), *files) == processor.tokenizer(prompts).input_ids
    print(f"owl-vit  the same tokens for {len(prompts)} phrases: {same}")
    yield same

    text = processor.tokenizer(prompts[: len(COCO_80)], padding=True, return_tensors="pt")
    queries = theirs.owlvit.text_projection(theirs.owlvit.text_model(**text).pooler_output)[None]
    seconds = []
    for name in PICTURES:
        rgb = Image.fromarray(sample_rgb(name)).resize(model.pixels.size, Image.Resampling.BICUBIC)
        pixels = processor.image_processor(rgb, return_tensors="pt").pixel_values
        began = time.process_time()
        grid = theirs.image_embedder(pixels)[0]
        logits = theirs.class_predictor(grid.flatten(1, 2), queries)[0]
        boxes = theirs.box_predictor(grid.flatten(1, 2), grid).numpy()
        took = time.process_time() - began
        reply = worker.invoke(preprocess(model, RgbPicture(np.asarray(rgb))).tensors, TIMEOUT)
        seconds.append((reply.cpu_seconds, took))
        scores = torch.sigmoid(logits).numpy()
        error, found = np.abs(reply.outputs[1] - scores).max(), scores.max(-1) > 0.15
        print(
            f"owl-vit  {name}  best score {scores.max():.2f}  largest difference in scores {error:.3f}, "
            f"and in found boxes {np.abs(reply.outputs[0] - boxes)[found].max():.3f}"
        )
        yield error <= SCORE_TOLERANCE
    our_time, their_time = np.min(seconds, 0)
    print(
        f"owl-vit  CPU time {our_time:.2f} s, PyTorch {their_time:.2f} s, ratio {our_time / their_time:.2f}"
    )
    yield our_time <= their_time


def _ap50(model, worker, folder):
    labels = json.loads((folder / "annotations.json").read_text())
    categories, found = {each["name"]: each["id"] for each in labels["categories"]}, []
    for image in labels["images"]:
        picture = read_picture(folder / image["file_name"])
        outputs = worker.invoke(preprocess(model, picture).tensors, TIMEOUT).outputs
        for each in model.decode(outputs, threshold=LOWEST_SCORE):
            x0, y0, x1, y1 = (np.array(each.box) * ((picture.width, picture.height) * 2)).tolist()
            place = {"image_id": image["id"], "bbox": [x0, y0, x1 - x0, y1 - y0]}
            found.append(place | {"category_id": categories[each.label], "score": each.score})
    truth, ap50 = COCO(labels), {}
    for lowest in (LOWEST_SCORE, USUAL_SCORE, 0.15):
        kept = [dict(each) for each in found if each["score"] >= lowest]
        evaluation = COCOeval_faster(truth, truth.loadRes(kept), "bbox")
        evaluation.run()
        ap50[lowest] = evaluation.stats[1]
        print(f"owl-vit  AP50 on {len(labels['images'])} pictures at threshold {lowest}: {ap50[lowest]:.3f}")
    return ap50[USUAL_SCORE]
