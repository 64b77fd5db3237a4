"""`segment --follow` beside transformers' Sam2VideoModel, for compare_networks.py."""

import os
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import cv2
import numpy as np
import psutil

from edgesight import load
from edgesight.boards.system import memory_mb
from edgesight.cameras.frame import RgbPicture
from edgesight.cameras.sources.files import read_frames
from edgesight.config.schema import Config, ModelConfig
from edgesight.graph import Weights
from edgesight.graph.networks import fetch, sam_video
from edgesight.inference.launcher import PROMPTABLE_TIMEOUT as TIMEOUT
from edgesight.inference.outlines import Follower, Prompt
from edgesight.inference.predictor import Predictor
from edgesight.models.catalogue import FOLLOWER, SAM, SAM_SIDES, build_from_checkpoint
from edgesight.plumbing.isolation import call_isolated
from tests.support.samples import sample
from tests.support.scoring import read_labels
from tests.support.system import ROOT
from tests.support.vulkan import software_vulkan

FRAMES, MIN_MEAN_IOU = 20, 0.95
GPU_SIDE, GPU_TOLERANCE = 128, 0.01
LONG_RUN, SETTLED, MAX_GROWTH_MB = 200, 20, 5


def clips():
    """Each one's name, its frames, and a box for each object on the first."""
    # At 2 fps from 41 s. The man leaves at 45 s, and someone else comes at 50.4 s.
    room = [
        frame.picture.rgb()
        for _, frame in islice(read_frames(sample("one_by_one.mp4")), 410, 410 + 5 * FRAMES, 5)
    ]
    with load("ssd-mobilenet-v1", backend="xnnpack", optimize=False) as detector:
        man = next(each.box for each in detector(room[0]).detections if each.label == "person")
    yield "one_by_one.mp4", room, [man]
    yield "pets09_s2l1.avi", [picture.rgb() for picture in _pets(FRAMES)], _people_in_pets()


def compare_following():
    with _predictor() as predictor:
        predictor.wait_ready()
        for name, frames, boxes in clips():
            (ours, our_time), (theirs, their_time) = (
                our_masks(predictor, frames, boxes),
                their_masks(frames, boxes),
            )
            yield from judge(name, ours, theirs)
            print(
                f"{name}  CPU time a frame {our_time / FRAMES:.2f} s, PyTorch {their_time / FRAMES:.2f} s, "
                f"ratio {our_time / their_time:.2f}"
            )
            yield our_time <= their_time


def judge(name, ours, theirs):
    """Masks that are empty on both sides don't count towards the mean."""
    shared, either = (ours & theirs).sum((2, 3)), (ours | theirs).sum((2, 3))
    overlaps = shared[either > 0] / either[either > 0]
    our_gaps, their_gaps = (np.flatnonzero(~masks.any((2, 3)).all(1)).tolist() for masks in (ours, theirs))
    print(f"{name}  {ours.shape[1]} objects  mean IoU {overlaps.mean():.4f}, least {overlaps.min():.4f}")
    print(f"{name}  frames with a hidden object: ours {our_gaps}, theirs {their_gaps}")
    yield overlaps.mean() >= MIN_MEAN_IOU
    yield np.array_equal(ours.any((2, 3)), theirs.any((2, 3)))


def check_memory():
    """Of this process and the worker together, while one object is followed."""
    with _predictor() as predictor:
        predictor.wait_ready()
        follower, sizes = Follower(predictor, {"one": Prompt(box=_people_in_pets()[0])}), []
        for picture in _pets(LONG_RUN):
            follower.step(picture)
            sizes.append(
                (memory_mb(predictor.worker_pids()), psutil.Process().memory_full_info().uss / 2**20)
            )
    early, late = np.median(sizes[SETTLED : 2 * SETTLED], 0), np.median(sizes[-SETTLED:], 0)
    print(
        f"MB of the worker and caller: {early.round(1)} once settled, {late.round(1)} by frame {len(sizes)}"
    )
    yield late.sum() - early.sum() <= MAX_GROWTH_MB


def check_gpu():
    """On software Vulkan: the real size is compiled, and a small one is run."""
    environment = software_vulkan() | {"PYTHONPATH": str(ROOT)}
    with patch.dict(os.environ, environment), TemporaryDirectory() as folder:
        placed = call_isolated(
            "tests.graph.on_gpu:place_sam", build_from_checkpoint(FOLLOWER), timeout=TIMEOUT
        )
        sam_video.write(Weights(fetch(SAM)), small := Path(folder, "small.tflite"), GPU_SIDE)
        ran = call_isolated("tests.graph.on_gpu:follow_on_both", small, timeout=TIMEOUT)
    print(f"{FOLLOWER}  {placed['ops_claimed']} of {placed['ops_total']} ops on the GPU")
    print(f"{FOLLOWER}  at {GPU_SIDE}, the GPU is within {ran['difference']:.1e} of the CPU")
    yield placed["ops_claimed"] == placed["ops_total"] and placed["stays_on_gpu"]
    yield ran["difference"] <= GPU_TOLERANCE and ran["area"] > 0


def our_masks(predictor, frames, boxes):
    """By frame and object, and the CPU time of this process and the worker."""
    follower, masks = Follower(predictor, {str(n): Prompt(box=box) for n, box in enumerate(boxes)}), []
    (worker,) = map(psutil.Process, predictor.worker_pids())
    began = time.process_time() + sum(worker.cpu_times()[:2])
    for rgb in frames:
        follower.step(RgbPicture(rgb))
        masks.append(list(follower.masks.values()))
    return _at_full_size(masks, frames), time.process_time() + sum(worker.cpu_times()[:2]) - began


def their_masks(frames, boxes):
    """As `our_masks`. They are given frames as a stream, as ours are."""
    import torch
    from transformers import Sam2VideoConfig, Sam2VideoModel, Sam2VideoProcessor

    side, config = SAM_SIDES[FOLLOWER], Sam2VideoConfig.from_pretrained(SAM.repository)
    config.image_size = config.prompt_encoder_config.image_size = side
    config.memory_attention_rope_feat_sizes = [side // 16] * 2
    config.vision_config.backbone_config.image_size = [side, side]
    config.vision_config.backbone_feature_sizes = [[side // step] * 2 for step in (4, 8, 16)]
    model = Sam2VideoModel.from_pretrained(SAM.repository, config=config).eval()
    processor = Sam2VideoProcessor.from_pretrained(SAM.repository)
    processor.target_size = side
    session, masks = processor.init_video_session(dtype=torch.float32), []
    height, width, _ = frames[0].shape
    processor.add_inputs_to_inference_session(
        session,
        frame_idx=0,
        obj_ids=list(range(len(boxes))),
        input_boxes=[(np.array(boxes) * (width, height, width, height)).tolist()],
        original_size=(height, width),
    )
    began = time.process_time()
    for rgb in frames:
        pixels = processor.image_processor(rgb, size={"height": side, "width": side}, return_tensors="pt")
        masks.append(model(session, frame=pixels["pixel_values"][0]).pred_masks[:, 0].numpy())
    return _at_full_size(masks, frames), time.process_time() - began


def _at_full_size(masks, frames):
    return np.array([[cv2.resize(logits, frames[0].shape[1::-1]) > 0 for logits in each] for each in masks])


def _predictor():
    return Predictor("sam", ModelConfig(name=FOLLOWER, backends=("xnnpack",), threads=1), Config())


def _pets(count):
    return (frame.picture for _, frame in islice(read_frames(sample("pets09_s2l1.avi")), count))


def _people_in_pets():
    return [tuple(box.tolist()) for box in read_labels(sample("pets09_s2l1_gt.txt"))[0].values()]
