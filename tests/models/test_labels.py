from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesight import limits
from edgesight.config.schema import ModelConfig
from edgesight.errors import InputError
from edgesight.models.catalogue import COCO_80
from edgesight.models.labels import LabelFile
from edgesight.models.reading import read_model
from tests.support.networks import fixed_answers

PETS = {0: "cat", 1: "guinea pig", 2: "dog"}


def parse_labels(text, class_count, origin="f", **layout):
    return LabelFile(text, origin).by_class(class_count, **layout)


@pytest.fixture
def read_labels(tmp_path):
    model = fixed_answers(tmp_path / "m.tflite", [[[0.2, 0.3, 0.5]]], mean=[0], std=[1])

    def read(content):
        (tmp_path / "labels.txt").write_bytes(content)
        return read_model(model, ModelConfig(labels_file=tmp_path / "labels.txt")).labels

    return read


@pytest.mark.parametrize(
    "content",
    [
        b"cat\nguinea pig\ndog",
        b"\xef\xbb\xbfcat\r\nguinea pig\r\ndog\r\n",
        b"\n  cat \n\n\tguinea pig\ndog\n\n\n",
        b"background\ncat\nguinea pig\ndog\n",
        b"???\ncat\nguinea pig\ndog\n",
        b"0  cat\n1  guinea pig\n2  dog\n",
        b"2: dog\n0: cat\n1: guinea pig\n",
    ],
)
def test_a_file_as_people_save_it(read_labels, content):
    assert read_labels(content) == PETS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no labels"),
        (b"cat\ndog\n", "has 2 labels, but the model has 3"),
        (b"0 cat\n0 dog\n", "same number"),
        (b"0 cat\n7 dog\n", "names class 7"),
        ("cat\npig\ndog".encode("utf-16"), "not UTF-8"),
        (b"x" * (limits.LABEL_BYTES + 1), "limit of 2 MiB"),
        (b"x\n" * (limits.CLASSES + 1), "limit of 65536"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(read_labels, content, cause):
    with pytest.raises(InputError, match=rf"labels\.txt.*{cause}"):
        read_labels(content)


def test_numbers_may_leave_gaps():
    assert parse_labels("0 cat\n4 dog", 6, "f") == {0: "cat", 4: "dog"}


def test_names_that_start_with_numbers_stay_whole():
    assert parse_labels("10 euro\n20 euro", 2, "f") == {0: "10 euro", 1: "20 euro"}


def test_eighty_coco_names_fit_ninety_ids():
    labels = parse_labels("\n".join(COCO_80), 90, "f")
    assert (labels[0], labels[12], labels[17], labels[89]) == ("person", "stop sign", "dog", "toothbrush")


LINES = st.lists(st.text("0123 :,?ab\t") | st.sampled_from(["", "background", "???"]) | st.text(), max_size=8)


@given(LINES, st.none() | st.integers(1, 8))
def test_any_text_gives_sound_labels_or_a_refusal(lines, class_count):
    with suppress(InputError):
        for class_id, name in parse_labels("\n".join(lines), class_count, "f").items():
            assert 0 <= class_id < (class_count or 10**9)
            assert name == name.strip() != ""
