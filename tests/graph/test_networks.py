"""These networks on real pictures and real faults. scripts/compare-networks holds them against PyTorch."""

import json
import os
import signal
from dataclasses import replace

import cv2
import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file

from edgesight import graph as g
from edgesight import load
from edgesight.backends import gpu
from edgesight.cameras.frame import RgbPicture
from edgesight.cli.segment import segment
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import InputError, Unavailable
from edgesight.graph import networks
from edgesight.graph.networks import sam
from edgesight.inference.launcher import warm_up
from edgesight.inference.pool import Reply, WorkerProcess
from edgesight.inference.predictor import Predictor
from edgesight.inference.probing import make_request, probe_backend
from edgesight.models import catalogue
from edgesight.models.decoders.sam import encode_prompt
from tests.support.daemon import BASE
from tests.support.samples import sample, sample_rgb
from tests.support.scene import still_life
from tests.support.system import edgesight, wait_for

pytestmark = pytest.mark.slow


SAM = "sam2.1-tiny"
CORGI, POODLE = (0.51, 0.26, 0.76, 1.0), (0.33, 0.37, 0.53, 1.0)  # in cats_and_dogs.jpg


def test_resnet18_knows_a_macaw(build):
    build("resnet18")
    with load("resnet18", backend="xnnpack") as model:
        assert model(sample_rgb("parrot.jpg")).classes[0].label == "macaw"


def test_segment_outlines_what_is_pointed_at(build, tmp_path):
    build(SAM)
    done = edgesight("segment", sample("cats_and_dogs.jpg"), "--point", "0.65,0.6", "--annotate", tmp_path)
    (corgi,) = json.loads(done.stdout)["segments"]
    np.testing.assert_allclose(corgi["box"], CORGI, atol=0.03)
    assert cv2.contourArea(np.float32(corgi["polygons"][0])) == pytest.approx(corgi["area"], rel=0.05)
    assert cv2.imread(str(tmp_path / "cats_and_dogs.jpg")).shape == (600, 1200, 3)


def test_an_outliner_answers_each_prompt_and_outlives_its_worker(build):
    build(SAM)
    picture = RgbPicture(sample_rgb("cats_and_dogs.jpg"))
    with Predictor("sam", ModelConfig(name=SAM), Config()) as outliner:
        outliner.wait_ready()
        by_points = outliner.outline(picture, points=[(0.42, 0.5), (0.43, 0.85)])
        by_box = outliner.outline(picture, box=CORGI)  # from the features that the worker kept
        np.testing.assert_allclose(
            [by_points.segments[0].box, by_box.segments[0].box], [POODLE, CORGI], atol=0.03
        )

        (first,) = outliner.worker_pids()
        os.kill(first, signal.SIGKILL)
        (second,) = wait_for(lambda: set(outliner.worker_pids()) - {first}, 120)
        assert outliner.outline(picture, box=CORGI).segments == by_box.segments
        assert (outliner.stats().inferences, outliner.stats().failures) == (3, 1)
    wait_for(lambda: not psutil.pid_exists(second))


def test_the_daemon_outlines_each_track_once(build, run_daemon, subscriber, colour_model, tmp_path):
    build(SAM)
    camera = {"source": still_life(tmp_path / "red.jpg"), "loop": True, "model": "colours"}
    camera |= {"motion": False, "refine": {"outline": {"model": "sam"}}}
    run_daemon(cameras={"desk": camera}, models={"colours": colour_model, "sam": {"name": SAM}})

    def is_refine(message):
        return message.json["type"] == "refine"

    event = subscriber.wait(f"{BASE}/desk/event", is_refine, seconds=150).json
    np.testing.assert_allclose(event["segments"][0]["box"], (0.25, 0.25, 0.5, 0.75), atol=0.02)
    subscriber.wait_count(f"{BASE}/desk/result", len(subscriber.received(f"{BASE}/desk/result")) + 10)
    assert len(subscriber.received(f"{BASE}/desk/event", is_refine)) == 1


def test_all_of_sams_ops_and_features_stay_on_the_gpu(build, on_gpu):
    placed = on_gpu("place_sam", build(SAM))
    assert placed["ops_claimed"] == placed["ops_total"] > 0
    assert placed["stays_on_gpu"]


def test_sam_answers_on_the_gpu_as_on_the_cpu(build, on_gpu, tmp_path):
    """At a small size, as a software GPU takes minutes for the real one."""
    build(SAM)
    sam.write(g.Weights(networks.fetch(catalogue.SAM)), tmp_path / "small.tflite", 64)
    inputs = [cv2.resize(sample_rgb("cats_and_dogs.jpg"), (64, 64))[None], *encode_prompt([], CORGI)]
    answers = on_gpu("run_chain", tmp_path / "small.tflite", *(tensor.tolist() for tensor in inputs))
    for got, expected in zip(answers, g.Chain(tmp_path / "small.tflite")(*inputs), strict=True):
        np.testing.assert_allclose(got, expected, atol=0.01)


def test_only_a_worker_that_outlines_a_disc_is_trusted(build, monkeypatch):
    build(SAM)
    request = make_request("sam", ModelConfig(name=SAM, backends=("edgetpu", "xnnpack")), Config())
    on_cpu = probe_backend("xnnpack", request)
    as_gpu = replace(on_cpu, traits=gpu.BACKENDS[0])  # only a GPU gets this check, so the CPU poses as one
    worker, first_seconds = warm_up(as_gpu, on_cpu.specs[0], 120)
    worker.close()
    assert first_seconds > 0

    zeros = [np.zeros((1, 128, 128, 4), np.float32), np.zeros((1, 4), np.float32), np.zeros(1)]
    monkeypatch.setattr(WorkerProcess, "invoke", lambda *_: Reply(zeros, 1.0, 1.0))
    with pytest.raises(Unavailable, match="plain disc wrong"):
        warm_up(as_gpu, on_cpu.specs[0], 120)


def test_sam_fails_over_as_any_model_does(build):
    build(SAM)
    with Predictor("sam", ModelConfig(name=SAM, backends=("edgetpu", "xnnpack")), Config()) as predictor:
        predictor.wait_ready()
        assert predictor.stats().backend == "xnnpack"
        assert "edgetpu: sam2.1-tiny runs only on gpu or xnnpack" in predictor.stats().reason
    nowhere = Predictor("sam", ModelConfig(name=SAM, backends=("numpy",)), Config())
    with nowhere, pytest.raises(InputError, match="runs only on gpu or xnnpack, not numpy"):
        nowhere.wait_ready()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "with a point or a box"),
        ("--point 640,360", "fractions of its width and height from 0 to 1, not pixels"),
        ("--point nan,0.5", "is outside the picture"),
        ("--point 0.5", "expected X,Y"),
        ("--box 0.6,0.1,0.2,0.9", "its top left corner, then its bottom right"),
        ("--point 0.5,0.5 " * 9, "the limit of 8"),
        ("--point 0.5,0.5 --model resnet18", "takes no point or box"),
        (
            "--point 0.5,0.5 --checkpoint nowhere",
            "nowhere: a checkpoint is a folder that holds model.safetensors",
        ),
    ],
)
def test_segment_refuses_a_bad_request_before_any_download(arguments, message, tmp_path):
    done = CliRunner().invoke(segment, [str(still_life(tmp_path / "red.jpg")), *arguments.split()])
    assert isinstance(done.exception, InputError) or done.exit_code == 2
    assert message in f"{done.exception} {done.output}"


def test_a_checkpoint_of_another_network_is_refused(tmp_path):
    save_file({"fc.bias": np.zeros(3)}, tmp_path / "model.safetensors")
    with pytest.raises(
        InputError, match=r"resnet18 needs a checkpoint like timm/resnet18\.a1_in1k: .* has no"
    ):
        catalogue.build_from_checkpoint("resnet18", tmp_path)
    assert not catalogue.is_built("resnet18", tmp_path)
