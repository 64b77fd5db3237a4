"""Following, with SAM's real weights at a small size. scripts/compare-networks checks the real size."""

import json
import os
import signal

import av
import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgesight import graph as g
from edgesight.cameras.frame import RgbPicture
from edgesight.cli.segment import marked_prompts, segment
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import InputError, Unavailable
from edgesight.graph import networks
from edgesight.graph.networks import sam_video
from edgesight.inference.outlines import Follower, Prompt
from edgesight.inference.predictor import Predictor
from edgesight.models import catalogue
from edgesight.models.decoders.sam_video import MemoryBank
from tests.support.system import wait_for

SIDE, PICTURE_SIDE, RADIUS = 128, 200, 0.15
HIDDEN_ON = 2  # the frame without the red disc


@pytest.fixture(scope="module")
def small_file(tmp_path_factory):
    try:
        weights = g.Weights(networks.fetch(catalogue.SAM))
    except Unavailable as error:
        pytest.skip(str(error))
    sam_video.write(weights, path := tmp_path_factory.mktemp("sam") / "small.tflite", SIDE)
    return path


@pytest.fixture
def small_model(small_file, monkeypatch):
    monkeypatch.setattr("edgesight.inference.probing.catalogue_files", lambda _: (small_file, None))
    for name in ("sam2.1-tiny", catalogue.FOLLOWER):
        monkeypatch.setitem(catalogue.SAM_SIDES, name, SIDE)


def boxes_on(index):
    """Of a red disc that moves right, and a blue square that moves left."""
    centres = (0.25 + 0.05 * index, 0.25), (0.75 - 0.05 * index, 0.75)
    return [(x - RADIUS, y - RADIUS, x + RADIUS, y + RADIUS) for x, y in centres]


def draw(index):
    rgb = np.full((PICTURE_SIDE, PICTURE_SIDE, 3), 120, np.uint8)
    disc, square = (np.rint(np.multiply(box, PICTURE_SIDE)).astype(int) for box in boxes_on(index))
    if index != HIDDEN_ON:
        cv2.circle(
            rgb, ((disc[:2] + disc[2:]) // 2).tolist(), round(RADIUS * PICTURE_SIDE), (230, 30, 30), -1
        )
    return cv2.rectangle(rgb, square[:2].tolist(), square[2:].tolist(), (30, 60, 230), -1)


def run_segment(*arguments):
    done = CliRunner().invoke(segment, [*map(str, arguments), "--backend", "xnnpack"], catch_exceptions=False)
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.slow
def test_each_object_keeps_its_track_and_has_no_mask_while_hidden(small_model, tmp_path):
    for index in range(4):
        cv2.imwrite(str(tmp_path / f"{index}.png"), draw(index)[..., ::-1])
    boxes = [f"--box={','.join(map(str, box))}" for box in boxes_on(0)]
    results = run_segment(tmp_path, "--follow", *boxes, "--video", tmp_path / "out.mp4")
    tracks = [each["track"] for each in results[0]["segments"]]
    assert len(set(tracks)) == 2
    assert [(each["frame"], each["position"]) for each in results] == [(n, n / 10) for n in range(4)]
    for index, result in enumerate(results):
        expected = list(zip(tracks, boxes_on(index), strict=True))[index == HIDDEN_ON :]
        assert [each["track"] for each in result["segments"]] == [track for track, _ in expected]
        found = [each["box"] for each in result["segments"]]
        np.testing.assert_allclose(found, [box for _, box in expected], atol=0.05)
    with av.open(tmp_path / "out.mp4") as video:
        assert len(list(video.decode())) == 4


@pytest.mark.slow
def test_a_worker_can_die_between_frames(small_model):
    settings = ModelConfig(name=catalogue.FOLLOWER, backends=("xnnpack",))
    with Predictor("sam", settings, Config()) as predictor:
        predictor.wait_ready()
        calm, troubled = (Follower(predictor, {"disc": Prompt(points=((0.25, 0.25),))}) for _ in range(2))
        expected = [calm.step(RgbPicture(draw(index))).segments for index in range(2)]
        troubled.step(RgbPicture(draw(0)))
        (worker,) = predictor.worker_pids()
        os.kill(worker, signal.SIGKILL)
        wait_for(lambda: set(predictor.worker_pids()) - {worker}, 120)
        assert troubled.step(RgbPicture(draw(1))).segments == expected[1]
    np.testing.assert_allclose(expected[1][0].box, boxes_on(1)[0], atol=0.05)


@pytest.mark.slow
def test_every_op_of_the_step_is_on_the_gpu(small_file, on_gpu):
    placed = on_gpu("place_sam", small_file)
    assert placed["ops_claimed"] == placed["ops_total"] > 0
    assert placed["stays_on_gpu"]


def test_a_bank_keeps_the_first_frame_and_the_newest():
    def outputs(index):
        return np.full((1, 2, 2, 3), index), np.full((1, 1, 1, 6), index)

    bank = MemoryBank(*outputs(100))
    for index in range(1, 21):
        bank.add(*outputs(index))
    memories, pointers, age = bank.tensors
    assert memories[0, :, 0, 0].tolist() == [100, *range(20, 14, -1)]
    assert pointers[0, :, 0].tolist() == [100, *range(20, 5, -1)]
    assert age.item() == 21


def test_a_point_belongs_to_the_smallest_box_round_it():
    large, small, inside, outside = (0, 0, 0.5, 0.5), (0, 0, 0.2, 0.2), (0.1, 0.1), (0.9, 0.9)
    expected = [Prompt((), large), Prompt((inside,), small), Prompt((outside,))]
    assert marked_prompts([inside, outside], [large, small], one_object=False) == expected
    assert marked_prompts([outside], [small], one_object=True) == [Prompt((outside,), small)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--point 0.5,0.5 --video out.mp4", "--video needs --follow"),
        ("--point 0.5,0.5 --follow --video clip.mp4", "in use as an input"),
        ("--point 0.5,0.5 --follow --model sam2.1-tiny-1024", "can't follow objects"),
        ("--point 0.5,0.5 --threshold 0.2", "needs --find"),
        ("--box 0,0,1,1 " * 33, "the limit of 32"),
        ("--find ox --find OX", "is there twice"),
    ],
)
def test_a_bad_request_is_refused_before_any_download(arguments, message):
    with pytest.raises(InputError, match=message):
        run_segment("clip.mp4", *arguments.split())
