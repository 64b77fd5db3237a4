"""Taught models on one base share a worker, and answer as their whole files do."""

import os
import shutil
import signal
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import psutil
import pytest

from edgesight.cameras.frame import RgbPicture
from edgesight.config.schema import CameraConfig, Config, ModelConfig, StateConfig
from edgesight.errors import EdgesightError, InputError, Unavailable
from edgesight.graph.writer import write_model
from edgesight.inference.agreement import compare, raw_findings
from edgesight.inference.predictor import Predictor
from edgesight.models.archive import open_zip
from edgesight.models.preprocess import preprocess
from edgesight.models.reading import read_model
from edgesight.service.daemon import ModelRegistry
from edgesight.teaching.network import Base
from edgesight.teaching.notes import is_taught_file
from edgesight.teaching.regression import Linear
from edgesight.teaching.split import FEATURES, split
from edgesight.teaching.training import DEFAULT_BASE
from tests.support.samples import SSD, sample, sample_rgb
from tests.support.system import wait_for
from tests.teaching.doors import door

pytestmark = pytest.mark.slow


OPEN = RgbPicture(door("open", 30))
FLOAT_BASE = "mobilenet_v1_0.25_224_float_metadata.tflite"


def random_model(path, seed, base=DEFAULT_BASE):
    """With a head of any size, whose gate is half open, where an error in it would show most."""
    network, random = Base(base), np.random.default_rng(seed)
    labels, width = [f"class {n}" for n in range(random.integers(2, 9))], network.feature_count
    head = Linear(random.normal(0, 2, (width, len(labels))), random.normal(0, 1, len(labels)))
    pictures = random.random((random.integers(1, 201), width)) ** 2
    pictures /= np.linalg.norm(pictures, axis=1, keepdims=True)
    network.write_classifier(path, labels, head, pictures, 0.4)
    return path


def on_cpu(path, **keys):
    return ModelConfig(**{"path": path, "backends": ("xnnpack",), "threads": 1, "optimize": False} | keys)


def config_of(models):
    states = {name: StateConfig(model=name) for name in models}
    return Config(models=models, cameras={"c": CameraConfig(source="now.png", model="none", states=states)})


@pytest.fixture
def run():
    """Starts the daemon's models with these settings. A second call is a reload."""
    registry = ModelRegistry(Config())

    def run(**models):
        config = config_of(models)
        registry.close(registry.outdated_by(config, reread_files=True))
        registry.open_missing(config)
        for model in registry.by_name.values():
            model.wait_ready()
        return registry.by_name

    yield run
    registry.close(set(registry.by_name))


def workers(models):
    return {pid for model in models.values() for pid in model.worker_pids()}


def scores(model, picture):
    found = {each.label: each.score for each in model.predict(picture, threshold=0.0).classes}
    return [found.get(label, 0.0) for label in model.model.labels.values()]


def test_models_of_one_base_share_a_worker_and_answer_as_their_files_do(run, door_model, tmp_path):
    other_base = random_model(tmp_path / "c.tflite", 2, ModelConfig(path=sample(FLOAT_BASE)))
    paths = {"door": door_model, "b": random_model(tmp_path / "b.tflite", 1), "c": other_base}
    models = run(**{name: on_cpu(path, top_k=10) for name, path in paths.items()})
    assert len(workers(models)) == 2
    assert models["door"].worker_pids() == models["b"].worker_pids()
    pictures = [OPEN, RgbPicture(door("closed", 31)), RgbPicture(sample_rgb("cats_and_dogs.jpg"))]
    for name, shared in models.items():
        with Predictor(name, shared.settings, Config()) as whole:
            whole.wait_ready()
            expected = np.array([scores(whole, each) for each in pictures])
        assert expected.max() > 0.01
        assert np.array([scores(shared, each) for each in pictures]) == pytest.approx(expected, abs=1e-4)
        assert (shared.stats().inferences, shared.stats().backend) == (3, "xnnpack")


def test_the_base_is_the_same_whatever_the_head(door_model, tmp_path):
    paths = [door_model, *(random_model(tmp_path / f"{seed}.tflite", seed) for seed in range(6))]
    assert len({split(read_model(path)).base.digest for path in paths}) == 1


def test_the_worker_outlasts_a_retraining_and_a_crash_and_ends_with_its_last_model(run, door_model, tmp_path):
    door_settings, second = on_cpu(door_model), random_model(tmp_path / "b.tflite", 1)
    before = run(door=door_settings, b=on_cpu(second))
    (worker,) = workers(before)
    shutil.copyfile(door_model, second)
    models = run(door=door_settings, b=on_cpu(second))
    assert workers(models) == {worker}
    assert not before["b"].can_predict
    with pytest.raises(Unavailable, match="model b is closed"):
        before["b"].predict(OPEN)

    os.kill(worker, signal.SIGKILL)
    assert [model.predict(OPEN).classes[0].label for model in models.values()] == ["open", "open"]
    assert [model.stats().failures for model in models.values()] == [1, 1]
    (worker,) = workers(models)

    models = run(b=on_cpu(second, backends=("builtin",)))
    wait_for(lambda: not psutil.pid_exists(worker))
    assert models["b"].predict(OPEN).backend == "builtin"


def test_each_keeps_its_own_backends_and_a_served_one_runs_whole(run, door_model):
    models = run(
        listed=on_cpu(door_model, backends=("numpy",)),
        chosen=ModelConfig(path=door_model),
        served=on_cpu(door_model, serve=True),
    )
    assert [model.predict(OPEN).classes[0].label for model in models.values()] == ["open"] * 3
    assert models["listed"].stats().backend == "numpy" != models["chosen"].stats().backend
    assert "sees" not in models["chosen"].stats().reason
    (tensor,) = preprocess(models["served"].model, OPEN).tensors
    assert models["served"].invoke_raw(tensor)[0].shape == (1, 2)


def test_backends_are_compared_by_the_features(door_model, tmp_path):
    """So a sound accelerator is trusted, and one that gives the features of another picture is not."""
    Base(DEFAULT_BASE).write_features(path := tmp_path / "features.tflite")
    base = split(read_model(door_model)).base
    assert base.family is FEATURES
    pictures = [OPEN, RgbPicture(sample_rgb("cats_and_dogs.jpg")), RgbPicture(door("closed", 31))]
    found = []
    with ExitStack() as stack:
        for backend in ("xnnpack", "builtin"):
            model = stack.enter_context(Predictor("m", on_cpu(path, backends=(backend,)), Config()))
            model.wait_ready()
            inputs = [preprocess(base, each) for each in pictures]
            found.append(
                [raw_findings(base, model.invoke_raw(*each.tensors), each.window) for each in inputs]
            )
    for number, other in np.ndindex(3, 3):
        comparison = compare("classification", found[0][number], found[1][other])
        assert comparison.is_conclusive
        assert (comparison.difference is None) == (number == other)


def test_a_file_that_only_claims_to_be_taught_runs_whole(run, door_model, tmp_path):
    Base(DEFAULT_BASE).write_features(path := tmp_path / "features.tflite")
    assert is_taught_file(path)
    assert not any(map(is_taught_file, [sample(SSD), sample(FLOAT_BASE), tmp_path, tmp_path / "absent"]))
    assert len(run(m=on_cpu(path))["m"].predict(OPEN, threshold=0.0).classes) == 5


def test_a_damaged_file_is_split_or_refused_by_name(run, door_model, tmp_path):
    content, random = door_model.read_bytes(), np.random.default_rng(0)
    whole, path = read_model(door_model), tmp_path / "damaged.tflite"
    outcomes = set()
    for _ in range(25):
        spoilt = np.frombuffer(content, np.uint8).copy()
        spoilt[random.integers(8, 3000, 2)] = random.integers(0, 256, 2)  # among the head's tables
        path.write_bytes(spoilt.tobytes())
        try:
            outcomes.add(split(replace(whole, file=read_model(path).file)) is None)
        except EdgesightError:
            outcomes.add("refused")
    assert len(outcomes) > 1

    archive = open_zip(content)
    write_model(path, content[:5000], {name: archive.read(name) for name in archive.namelist()})
    with pytest.raises(InputError, match=r"damaged\.tflite: .*truncated"):
        run(m=on_cpu(path))
