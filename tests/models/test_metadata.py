"""What TFLite metadata packs with a model: label files for each locale, and score calibration."""

import math
import shutil
import zipfile

import flatbuffers
import numpy as np
import pytest

import edgesight
from edgesight.config.schema import ModelConfig
from edgesight.errors import InputError
from edgesight.graph import objects, writer
from edgesight.models.reading import open_variants, read_model
from tests.support.networks import fixed_answers, ssd_rows
from tests.support.samples import sample

LABELS, CALIBRATION = 2, 4  # kinds of packed file
PETS = ("labels.txt", LABELS, "", "cat\ndog\nbird\n")
SCORES = [[[0.6, 0.3, 0.1]]]


def build(builder, fields):
    """A flatbuffer table from its fields by number. A list holds tables, and an int is one byte."""
    offsets = {}
    for number, value in fields.items():
        if isinstance(value, str):
            offsets[number] = builder.CreateString(value)
        elif isinstance(value, dict):
            offsets[number] = build(builder, value)
        elif isinstance(value, list):
            tables = [build(builder, each) for each in value]
            builder.StartVector(4, len(tables), 4)
            for table in reversed(tables):
                builder.PrependUOffsetTRelative(table)
            offsets[number] = builder.EndVector()
    builder.StartObject(max(fields) + 1)
    for number, value in fields.items():
        if number in offsets:
            builder.PrependUOffsetTRelativeSlot(number, offsets[number], 0)
        else:
            (builder.PrependUint8Slot if isinstance(value, int) else builder.PrependFloat32Slot)(
                number, value, 0
            )
    return builder.EndObject()


def describe(path, *files, transform=0, default=0.0, packed=True):
    """Give a model metadata. Each file is a name, a kind, a locale and a text."""
    tensor = {
        4: [{0: 2, 1: {0: transform, 1: default}}],
        6: [{0: name, 2: kind, 3: locale} for name, kind, locale, _ in files],
    }
    builder = flatbuffers.Builder()
    builder.Finish(build(builder, {3: [{3: [tensor]}]}), file_identifier=b"M001")
    schema, model = objects.load_schema(), objects.unpack(path.read_bytes())
    model.metadata = [schema.MetadataT(name="TFLITE_METADATA", buffer=len(model.buffers))]
    model.buffers.append(schema.BufferT(data=np.frombuffer(builder.Output(), np.uint8)))
    writer.write_model(path, objects.pack(model), {name: text.encode() for name, *_, text in files if packed})
    return path


def curves(text):
    return "calibration.txt", CALIBRATION, "", text


def answers(path, threshold):
    with edgesight.load(path, backend="xnnpack", optimize=False, trial=False, threshold=threshold) as model:
        return [(each.label, each.score) for each in model(np.zeros((64, 64, 3), np.uint8)).findings]


def sigmoid(value):
    return pytest.approx(1 / (1 + math.exp(-value)), abs=1e-5)


@pytest.mark.parametrize(("locale", "first"), [("en", "cat"), ("en-GB", "cat"), ("fr", "/m/1")])
def test_the_english_labels_are_taken_and_else_the_first(tmp_path, locale, first):
    ids, german = ("ids.txt", LABELS, "", "/m/1\n/m/2\n/m/3"), ("de.txt", LABELS, "de", "Katze\nHund\nVogel")
    path = fixed_answers(tmp_path / "m.tflite", SCORES)
    describe(path, ids, german, ("names.txt", LABELS, locale, PETS[3]))
    assert read_model(path).labels[0] == first


@pytest.mark.parametrize(("transform", "dog"), [(0, 0.3), (1, math.log(0.3)), (2, math.log(0.3 / 0.7))])
def test_a_classifiers_scores_are_calibrated_before_the_threshold(tmp_path, transform, dog):
    path = fixed_answers(tmp_path / "m.tflite", SCORES)
    describe(path, curves("1,1,9,0.7\n1,2,3\n\n"), PETS, transform=transform, default=0.25)
    assert answers(path, 0.5) == [("dog", sigmoid(2 * dog + 3))]
    assert answers(path, 0.1)[1:] == [("cat", 0.25), ("bird", 0.25)]  # below its minimum; with no curve


def test_a_detectors_scores_are_calibrated_by_class(tmp_path):
    rows = ssd_rows((0, 0, 0.2, 0.2, 0, 0.9), (0.3, 0.3, 0.5, 0.5, 2, 0.6), (0.6, 0.6, 0.9, 0.9, 1, 0.2))
    path = describe(fixed_answers(tmp_path / "m.tflite", rows), PETS, curves("0.4,1,5\n1,10,0\n1,1,0"))
    assert answers(path, 0.5) == [("dog", sigmoid(2)), ("bird", sigmoid(0.6))]


@pytest.mark.parametrize("text", ["", "1,2", "1,2,x", "1,nan,0"])
def test_a_damaged_calibration_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="damaged"):
        read_model(describe(fixed_answers(tmp_path / "m.tflite", SCORES), PETS, curves(text)))


def test_a_compiled_model_takes_its_twins_calibration_or_is_refused(tmp_path):
    name = "mobilenet_v1_0.5_160_quant"
    compiled = tmp_path / "m_edgetpu.tflite"
    shutil.copyfile(sample(f"{name}_edgetpu.tflite"), compiled)
    describe(compiled, curves(""), packed=False)
    with pytest.raises(InputError, match=r"dropped its score calibration.*m\.tflite"):
        open_variants(ModelConfig(path=compiled))
    describe(shutil.copyfile(sample(f"{name}.tflite"), tmp_path / "m.tflite"), curves("1,1,0\n" * 1001))
    variants = open_variants(ModelConfig(path=compiled))
    assert variants.in_format("edgetpu").calibration is variants.in_format("tflite").calibration is not None


@pytest.mark.parametrize("text", ["cat\ndog", "cat\ndog\nbird\nfox"])
def test_packed_labels_of_the_wrong_count_are_refused_until_others_are_given(tmp_path, text):
    path = describe(fixed_answers(tmp_path / "m.tflite", SCORES), ("labels.txt", LABELS, "", text))
    with pytest.raises(InputError, match=r"holds \d labels for 3 classes.*labels_file"):
        read_model(path)
    (tmp_path / "right.txt").write_text(PETS[3])
    assert read_model(path, ModelConfig(labels_file=tmp_path / "right.txt")).labels[2] == "bird"


def test_blank_lines_after_packed_labels_are_no_labels(tmp_path):
    with zipfile.ZipFile(path := fixed_answers(tmp_path / "m.tflite", SCORES), "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\nbird\n\n\n")
    assert read_model(path).labels == {0: "cat", 1: "dog", 2: "bird"}
