"""Seeded fuzzing of the model reader: it may accept a file or refuse it, and nothing else."""

import random
import zipfile

import pytest

from edgesight import limits
from edgesight.errors import InputError
from edgesight.models.reading import read_model
from edgesight.models.structure import read_structure
from tests.support.networks import fixed_answers
from tests.support.samples import SSD, sample

SMALL_WITH_METADATA = "mobilenet_v1_0.25_224_float_metadata.tflite"


def refusals(path, contents):
    count = 0
    for content in contents:
        path.write_bytes(content)
        try:
            read_model(path)
        except InputError as error:
            assert str(path) in str(error)
            count += 1
    return count


def mutations(content, start, stop, count):
    chance = random.Random(start)
    for _ in range(count):
        damaged = bytearray(content)
        for _ in range(chance.randint(1, 6)):
            damaged[chance.randrange(start, stop)] = chance.choice([0, 1, 127, 255, chance.randrange(256)])
        yield damaged


@pytest.mark.parametrize("name", [SSD, "ssd_mobilenet_v1_coco_bare.tflite", "yolov8n_224_float_io.tflite"])
def test_a_truncated_model_is_refused(tmp_path, name):
    content = sample(name).read_bytes()
    cuts = [0, 4, 8, 100, *(len(content) * tenths // 10 for tenths in range(1, 10))]
    assert refusals(tmp_path / "m.tflite", (content[:cut] for cut in cuts)) == len(cuts)


@pytest.mark.slow
def test_damage_to_the_structure(tmp_path):
    content = fixed_answers(tmp_path / "m.tflite", [[[0.2, 0.8]]], labels=["a", "b"], mean=[0]).read_bytes()
    assert refusals(tmp_path / "m.tflite", mutations(content, 8, len(content), 1500))


@pytest.mark.slow
def test_damage_to_tflite_metadata(tmp_path):
    content = sample(SMALL_WITH_METADATA).read_bytes()
    metadata = read_structure(content).metadata
    start = content.index(metadata)
    assert refusals(tmp_path / "m.tflite", mutations(content, start, start + len(metadata), 150))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.json", "{'names': " + "[" * 5000),
        ("metadata.json", '{"names": 7}'),
        ("metadata.json", '{"names": {"x": "cat"}}'),
        ("edgesight.json", "[" * 100_000),
        ("edgesight.json", '{"std": [0]}'),
        ("edgesight.json", '{"decoder": "magic"}'),
        ("labels.txt", "x" * (limits.LABEL_BYTES + 1)),
    ],
    ids=lambda value: value[:16],
)
def test_bad_packed_files_are_refused(tmp_path, name, text):
    path = fixed_answers(tmp_path / "m.tflite", [[[0.2, 0.8]]])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, text)
    assert refusals(path, [path.read_bytes()])
