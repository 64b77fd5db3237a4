"""`find` on a tiny OWL-ViT with random weights. scripts/compare-networks checks the real one."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from safetensors.numpy import save_file

from edgesight import graph as g
from edgesight import load, replay
from edgesight.cameras.frame import Frame, RgbPicture
from edgesight.cli.video_file import VideoFile
from edgesight.config.loading import choose_model, config_from_table
from edgesight.config.schema import ModelConfig
from edgesight.errors import BadKey, InputError
from edgesight.graph.networks import owl_vit
from edgesight.graph.networks.self_test import scene_frames
from edgesight.models import catalogue
from edgesight.models.trial import draw_shapes
from edgesight.service.preflight import load_checked
from edgesight.values.geometry import WHOLE
from tests.support.scene import still_life
from tests.support.system import edgesight

WIDTH, CELLS, PATCH = 64, 4, 8


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """One block in each tower, and a token for each letter."""
    folder, random = tmp_path_factory.mktemp("owl"), np.random.default_rng(0)
    letters = [chr(code) for code in range(33, 324)]  # among them, one for each byte
    names = [*letters, *(f"{letter}</w>" for letter in letters), owl_vit.START, owl_vit.END]
    (folder / "vocab.json").write_text(json.dumps({name: at for at, name in enumerate(names)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")

    text, vision, square = "owlvit.text_model", "owlvit.vision_model", (WIDTH, WIDTH)
    norms = ["layer_norm", f"{text}.final_layer_norm", f"{vision}.pre_layernorm", f"{vision}.post_layernorm"]
    layers = dict.fromkeys(["box_head.dense0", "box_head.dense1", "class_head.dense0"], square)
    layers |= {"box_head.dense2": (4, WIDTH), "owlvit.text_projection": square}
    layers |= dict.fromkeys(["class_head.logit_scale", "class_head.logit_shift"], (1, WIDTH))
    for block in (f"{text}.encoder.layers.0", f"{vision}.encoder.layers.0"):
        norms += [f"{block}.layer_norm1", f"{block}.layer_norm2"]
        parts = ["mlp.fc1", "mlp.fc2", *(f"self_attn.{part}_proj" for part in ("q", "k", "v", "out"))]
        layers |= {f"{block}.{part}": square for part in parts}
    layers |= {
        f"{text}.embeddings.token_embedding": (len(names), WIDTH),
        f"{text}.embeddings.position_embedding": (owl_vit.MAX_TOKENS, WIDTH),
        f"{vision}.embeddings.position_embedding": (CELLS**2 + 1, WIDTH),
        f"{vision}.embeddings.patch_embedding": (WIDTH, 3, PATCH, PATCH),
    }
    arrays = {f"{name}.weight": random.normal(0, 0.1, shape) for name, shape in layers.items()}
    arrays |= {f"{name}.weight": np.ones(WIDTH) for name in norms}
    arrays |= {name.replace("weight", "bias"): np.zeros(len(array)) for name, array in arrays.items()}
    arrays[f"{vision}.embeddings.class_embedding"] = random.normal(size=WIDTH)
    save_file(arrays, folder / "model.safetensors")
    return folder


def tokenise(checkpoint, *words):
    return owl_vit.tokenise(words, checkpoint / "vocab.json", checkpoint / "merges.txt")


@pytest.mark.slow
def test_infer_labels_what_it_finds_with_the_words(checkpoint, tmp_path):
    config = tmp_path / "edgesight.toml"
    config.write_text(f'[models.things]\nname = "owl-vit"\ncheckpoint = "{checkpoint}"\nfind = ["ox"]')
    words = ["--find", "2 cats", "--find", " É, b "]
    done = edgesight("infer", "-c", config, "-m", "things", *words, still_life(tmp_path / "red.jpg"))
    found = json.loads(done.stdout)["detections"]
    assert found
    assert {(each["class_id"], each["label"]) for each in found} <= {(0, "2 cats"), (1, "É, b")}
    assert 0.15 <= min(each["score"] for each in found) < 0.5


@pytest.mark.slow
def test_new_words_reuse_the_tower_and_a_file_stands_alone(checkpoint, tmp_path, monkeypatch):
    tower = catalogue.build_from_checkpoint("owl-vit", checkpoint)
    before = tower.stat().st_mtime_ns
    monkeypatch.setattr(catalogue, "WORD_LISTS_KEPT", 1)
    path = catalogue.build_from_checkpoint("owl-vit", checkpoint, ["cat", "ox"])
    assert tower.stat().st_mtime_ns == before
    assert list(path.parent.glob("*.tflite")) == [path]

    pixels = np.random.default_rng(1).normal(size=(1, CELLS * PATCH, CELLS * PATCH, 3))
    (boxes, features), (same_boxes, scores) = g.Chain(tower)(pixels), g.Chain(path)(pixels)
    queries = owl_vit.encode_words(
        g.Weights(checkpoint / "model.safetensors"), tokenise(checkpoint, "cat", "ox")
    )
    logits = features[..., :-1] @ queries.T + features[..., -1:]
    np.testing.assert_allclose(scores, 1 / (1 + np.exp(-logits)), atol=1e-5)
    np.testing.assert_allclose(same_boxes, boxes, atol=1e-6)
    with load(shutil.copy(path, tmp_path), threshold=0.1, backend="xnnpack", trial=False) as model:
        assert {each.label for each in model(draw_shapes(0)).detections} in ({"cat"}, {"ox"}, {"cat", "ox"})


def test_a_phrase_means_the_same_beside_a_longer_one(checkpoint):
    weights = g.Weights(checkpoint / "model.safetensors")
    (alone,) = owl_vit.encode_words(weights, tokenise(checkpoint, "ox"))
    beside, longer = owl_vit.encode_words(weights, tokenise(checkpoint, "ox", "oxen"))
    np.testing.assert_allclose(beside, alone, atol=1e-5)
    assert np.abs(longer - alone).max() > 1e-3


@pytest.mark.slow
def test_a_camera_looks_sparingly_at_motion_with_nothing_to_find(checkpoint, tmp_path):
    with closing(VideoFile(clip := tmp_path / "busy.mp4", 10)) as video:
        for index, rgb in enumerate(scene_frames(50)):
            video.add(Frame(RgbPicture(rgb), index, 0.0, index / 10), lambda _: None)
    model = {"name": "owl-vit", "checkpoint": str(checkpoint), "find": ["cat", "ox"], "threshold": 1}
    config = config_from_table({"models": {"things": model | {"backends": ["xnnpack"]}}}, tmp_path)
    looks = [report for report in replay(clip, config=config) if report.inferences]
    assert {report.regions for report in looks} == {(WHOLE,)}
    assert 2 <= len(looks) <= 4  # of 50 frames


def test_prompts(checkpoint):
    plain, shouted, with_article = tokenise(checkpoint, "ox", "OX", "A ox")
    assert plain == shouted == with_article
    assert len(plain) == len("aphotoofaox") + 2
    with pytest.raises(InputError, match='"wheelie" is too long for the model, by 2'):
        tokenise(checkpoint, "wheelie")


@pytest.mark.parametrize(
    ("keys", "threshold"),
    [({}, 0.15), ({"Threshold": 0.5}, 0.5), ({"name": "resnet18", "find": []}, 0.5)],
)
def test_only_the_default_threshold_is_lower(keys, threshold, tmp_path):
    config = config_from_table({"models": {"things": {"name": "owl-vit", "find": ["ox"]} | keys}}, tmp_path)
    assert config.models["things"].threshold == threshold


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"find": [], "serve": True}, "needs words to look for"),
        ({"name": "resnet18"}, 'only the model "owl-vit" takes words'),
        ({"find": ["ox", "Ox "]}, '"Ox" is there twice'),
        ({"find": [" "]}, "expected words"),
        ({"find": ["x" * 65]}, "up to 64 characters"),
        ({"find": [str(number) for number in range(257)]}, "limit of 256"),
    ],
)
def test_bad_words_are_refused(keys, message, tmp_path):
    with pytest.raises(BadKey, match=message):
        config_from_table({"models": {"things": {"name": "owl-vit", "find": ["ox"]} | keys}}, tmp_path)


@pytest.mark.slow
def test_with_no_words_it_is_no_cameras_model_and_check_names_each_cameras(tmp_path):
    text = '[models.owl-vit]\n[cameras.door]\nsource = "a.mp4"\nlabels = ["person"]\n'
    (config := tmp_path / "edgesight.toml").write_text(text)
    assert "door (model yolox-nano)" in edgesight("check", "-c", config).stdout
    with pytest.raises(BadKey, match="needs words"):
        choose_model("owl-vit", load_checked(config), {})
    assert choose_model("owl-vit", load_checked(config), {"find": ["ox"]})[1].find == ("ox",)  # as Find asks
    config.write_text(f'{text}model = "owl-vit"')
    with pytest.raises(InputError, match="needs words"):
        load_checked(config)


@pytest.mark.slow
def test_the_hubs_client_finds_a_file_in_its_cache(tmp_path):
    revision = "a" * 40
    (path := tmp_path / f"models--us--tiny/snapshots/{revision}/model.safetensors").parent.mkdir(parents=True)
    path.write_bytes(b"weights")
    checkpoint = catalogue.Checkpoint("us/tiny", revision, hashlib.sha256(b"weights").hexdigest())
    code = f"from edgesight.graph.networks import Checkpoint, fetch; print(fetch({checkpoint!r}))"
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1", "EDGESIGHT_MIRROR": ""}
    assert subprocess.check_output([sys.executable, "-c", code], env=offline, text=True).strip() == str(path)


def test_a_cameras_labels_are_checked_before_any_download(tmp_path):
    (config := tmp_path / "edgesight.toml").write_text(
        '[models.things]\nname = "owl-vit"\nfind = ["parcel"]\n'
        '[cameras.door]\nsource = "a.mp4"\nlabels = ["parcle"]'
    )
    with pytest.raises(InputError, match=r"parcle.*parcel"):
        load_checked(config)


@pytest.mark.parametrize("download", [True, False])
def test_a_small_board_is_told_before_the_download(download, monkeypatch):
    monkeypatch.setattr(catalogue, "memory_limit_mb", lambda: 512)
    monkeypatch.setattr(catalogue, "call_isolated", lambda *_, **__: pytest.fail("it began to build"))
    with pytest.raises(InputError, match=r"owl-vit needs \d+ MB of memory, and only 512 MB"):
        catalogue.catalogue_files(ModelConfig(name="owl-vit", find=("ox",)), download=download)
