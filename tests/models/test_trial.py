"""A model that is misread is refused, whether the file or a key chose the reading."""

import json
import math
import tomllib
from contextlib import suppress

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given, settings
from hypothesis import strategies as st

import edgesight
from edgesight import graph as g
from edgesight.cameras.frame import RgbPicture
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import InputError
from edgesight.inference.predictor import Predictor
from edgesight.models.decoders import FAMILIES
from edgesight.models.preprocess import preprocess
from edgesight.models.reading import read_model
from edgesight.models.structure import UnreadableModel
from edgesight.models.trial import has_trial, try_plain_pictures
from tests.support import system
from tests.support.networks import fixed_answers
from tests.support.samples import SSD, sample

pytestmark = pytest.mark.slow


DETECTORS = [name for name, family in FAMILIES.items() if family.task == "detection"]
CELLS = 8 * 8 + 4 * 4 + 2 * 2
# Mostly the sides that some family goes by, since others are refused at once.
SIDES = st.sampled_from(
    [1, 2, 4, 5, 6, 7, 8, 16, 17, 32, 38, 56, 64, CELLS, 85, 100, 3 * CELLS]
) | st.integers(1, 40)
SHAPES = st.lists(SIDES, min_size=1, max_size=3).filter(lambda sides: math.prod(sides) < 30_000)
ENDINGS = st.sampled_from(
    [lambda x: x, g.sigmoid, g.softmax, g.relu, g.tanh, g.exp, lambda x: g.sigmoid(x) * 64]
)
TABLES = st.lists(SIDES, min_size=2, max_size=2)
OUTPUTS = st.tuples(st.tuples(TABLES, ENDINGS)) | st.lists(st.tuples(SHAPES, ENDINGS), min_size=1, max_size=3)


def in_process(path, **keys):
    """The model and a function that runs it, if it is read and passes its trial."""
    model = read_model(path, ModelConfig(**keys))
    interpreter = Interpreter(model_content=path.read_bytes())
    interpreter.allocate_tensors()

    def run(tensors):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], tensors[0])
        interpreter.invoke()
        return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]

    if has_trial(model):
        try_plain_pictures(model, run)
    return model, run


@settings(max_examples=120)
@given(OUTPUTS, st.sampled_from([-6, -2, 0, 1]), st.integers(0, 1000))
def test_odd_outputs_are_refused_or_find_nothing_in_a_blank_picture(tmp_path_factory, outputs, bias, seed):
    random, image = np.random.default_rng(seed), g.placeholder("image", (1, 64, 64, 3))
    tensors = []
    for shape, ending in outputs:
        weights, biases = (
            random.normal(size=(math.prod(shape), 3)),
            random.normal(bias, size=math.prod(shape)),
        )
        tensors.append(
            ending(g.fully_connected(g.reduce_mean(image, (1, 2)), weights, biases).reshape(1, *shape))
        )
    path = g.Graph(image, tensors).save(tmp_path_factory.getbasetemp() / "odd.tflite")
    for decoder in (None, *random.choice(DETECTORS, 3)):
        with suppress(InputError, UnreadableModel):
            model, run = in_process(path, decoder=decoder)
            for level in (0, 128, 255) if model.task == "detection" else ():
                blank = preprocess(model, RgbPicture(np.full((48, 64, 3), level, np.uint8)))
                assert model.decode(run(blank.tensors), blank.window, threshold=0.5) == ()


@pytest.mark.parametrize(
    "name",
    [
        "yolov8n_224_float_io.tflite",
        "yolov8n_pose_256_bare.tflite",
        "yolox_nano_416.tflite",
        "blazeface_short_128.tflite",
        "fomo_face_96.tflite",
        "yolov8n_192_split_outputs.tflite",
        "yolo_lc_192_grid.tflite",
    ],
)
def test_no_wrong_decoder_key_is_taken_in_silence(name):
    right = None if "grid" in name else read_model(sample(name)).decoder
    # FOMO's grid is a sound class map too.
    for decoder in FAMILIES.keys() - {right, "segmentation" if right == "fomo" else None}:
        with suppress(InputError, UnreadableModel):
            model, _ = in_process(sample(name), decoder=decoder)
            assert right is None and "seems to be" in model.warnings[0], decoder


def rows_of_six(*row):
    return np.tile(np.float32(row), (1, 300, 1))


@pytest.mark.parametrize(
    ("output", "fault"),
    [
        (rows_of_six(0.1, 0.1, 0.5, 0.5, 7, 0), "scores run from 7 to 7"),
        (rows_of_six(0.1, 0.1, 0.5, 0.5, 0.1, 0.4), "0.4 for a class"),
        (rows_of_six(900, 900, 950, 950, 0.1, 0), "outside the picture"),
        (rows_of_six(0.1, 0.1, 0.5, 0.5, 0.9, 0), "sure of 300 boxes in a plain white picture"),
        (rows_of_six(*[np.nan] * 6), "not a number"),
    ],
)
def test_each_fault_is_named(tmp_path, output, fault):
    with pytest.raises(UnreadableModel, match=fault):
        in_process(fixed_answers(tmp_path / "m.tflite", [output]))


def test_every_way_in_gives_the_trial_unless_it_is_switched_off(tmp_path):
    path = fixed_answers(tmp_path / "m.tflite", [rows_of_six(0.1, 0.1, 0.5, 0.5, 0.9, 0)])
    with pytest.raises(InputError, match="fails the trial"):
        edgesight.load(path)
    (tmp_path / "c.toml").write_text('[models.m]\npath = "m.tflite"\n[cameras.c]\nsource = "/dev/video0"\n')
    for command in (["check", "-c", tmp_path / "c.toml"], ["inspect", path]):
        done = system.edgesight(*command)
        assert (done.returncode, "fails the trial" in done.stderr) == (2, True)
    with edgesight.load(path, backend="xnnpack", trial=False) as model:
        assert len(model(np.zeros((8, 8, 3), np.uint8)).detections) == 300


def test_a_catalogue_file_is_tried_only_with_keys():
    assert not has_trial(read_model(sample(SSD)))
    assert has_trial(read_model(sample(SSD), ModelConfig(mean=(0,))))


def test_a_guess_is_shown_by_check_inspect_and_stats(tmp_path):
    path = sample("wake_words_96_float.tflite")
    (tmp_path / "c.toml").write_text(f'[models.m]\npath = "{path}"\n[cameras.c]\nsource = "/dev/video0"\n')
    assert "0 to 1 is a guess" in system.edgesight("check", "-c", tmp_path / "c.toml").stderr
    facts = json.loads(system.edgesight("inspect", path, "--json").stdout)
    assert facts["scaling_source"] == "guess"
    with Predictor("m", ModelConfig(path=path, backends=("xnnpack",)), Config()) as predictor:
        predictor.wait_ready()
        assert "--try PICTURE" in predictor.stats().warnings[0]


def test_try_shows_each_scaling_with_keys_that_select_it():
    path = sample("selfie_256_float.tflite")
    done = system.edgesight("inspect", path, "--try", sample("segmentation_input_rotation0.jpg"))
    lines = done.stdout.splitlines()
    assert lines[0] == "0 to 1, RGB (in use): 1 over 42%"
    titles = [line.partition(":")[0] for line in lines[4:-1:4]]
    assert len(titles) == 7 and {"-1 to 1, RGB", "0 to 255, BGR", "ImageNet's, RGB"} < set(titles)
    at = 4 * titles.index("0 to 255, BGR") + 5
    model = read_model(path, ModelConfig(**tomllib.loads("\n".join(lines[at : at + 3]))))
    assert (model.pixels.std, model.pixels.channel_order, model.scaling_source) == ([1], "bgr", "config")
