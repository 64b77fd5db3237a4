from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesight import limits
from edgesight.config.schema import ModelConfig
from edgesight.errors import InputError
from edgesight.models.catalogue import COCO_80, COCO_IDS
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
        b"# Pets\r\npath: ../pets\r\nnames:\r\n  0: cat\r\n  2: dog # a note\r\n  1: guinea pig\r\n",
        b"\xef\xbb\xbfnc: 3\nnames: ['cat', 'guinea pig', 'dog']\nroboflow:\n  version: 1\n",
        b"names:\n- cat\n- guinea pig\n- dog\n",
        b"{0: 'cat',\n 1: 'guinea pig',\n 2: 'dog'}",
        b'["cat", " guinea pig", "dog"]',
        b'{"1": "guinea pig", "0": "cat", "2": "dog"}',
        b'{"1": "cat", "2": "guinea pig", "3": "dog"}',
        b'{"dog": 2, "cat": 0, "guinea pig": 1}',
        b'{"0": ["n01", "cat"], "1": ["n02", "guinea pig"], "2": ["n03", "dog"]}',
        b'{"imageSize": 224, "labels": ["cat", "guinea pig", "dog"]}',
        b'[{"id": 1, "name": "cat"}, {"id": 2, "name": "guinea pig"}, {"id": 3, "name": "dog"}]',
        b"item { id: 1 name: 'cat' }\nitem { id: 3 name: 'dog' }\nitem { id: 2 name: 'guinea pig' }",
        b'# Pets\nitem {name: "/m/1" id: 1 display_name: "cat"} item {id: 2, name: "guinea pig"}\r\n'
        b'item {id: 3 name: "dog" keypoints {id: 0 label: "nose"}}',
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
        (b"names: [cat, dog]", "has 2 labels, but the model has 3"),
        (b"names:\n  0: cat\n  1: dog", "has 2 labels, but the model has 3"),
        (b"names:\n  0: cat\n  1: pig\n  1: dog", '"1" is there twice'),
        (b"nc: 3\nnames: [cat, dog", "line 2: not valid YAML"),
        (b"names:\n", "holds no labels"),
        (b'["cat",\n"pig" "dog"]', "line 2: not valid JSON"),
        (b'["cat", null, "dog"]', "not a name"),
        (b"item {\nid: one }", "line 2: not a valid label map"),
        (b"item { name: 'cat' }", "no id"),
        (b"names: " + b"[" * 10_000, "nested too deeply"),
        (b'{"a":' * 200_000, "nested too deeply"),
        (b"item {" + b"a {" * 10_000, "nested too deeply"),
        (b"names:\n" + b"- cat\n" * 50_000, "limit of 256 KiB"),
        (b"a: &a [x, x]\nb: &b [*a, *a]\nnames: [*b, *b, *b]", "not a name"),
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


def test_yaml_keeps_names_that_look_like_other_things():
    assert parse_labels("names: [no, 007, null]", 3) == {0: "no", 1: "007", 2: "null"}


@pytest.mark.parametrize(
    ("ids", "class_count", "has_background", "person", "stop_sign"),
    [
        (range(1, 81), 80, False, 0, 11),
        (range(1, 81), 90, False, 0, 12),
        (range(1, 81), 81, True, 1, 12),
        (range(1, 81), None, False, 0, 11),
        ([n + 1 for n in COCO_IDS], 80, False, 0, 11),
        ([n + 1 for n in COCO_IDS], 90, False, 0, 12),
        ([n + 1 for n in COCO_IDS], 91, True, 1, 13),
    ],
)
def test_a_label_map_counts_from_one(ids, class_count, has_background, person, stop_sign):
    text = "".join(f'item {{ id: {n} name: "{name}" }}' for n, name in zip(ids, COCO_80, strict=True))
    labels = parse_labels(text, class_count, has_background=has_background)
    assert (labels[person], labels[stop_sign]) == ("person", "stop sign")


PIECES = [
    "names:",
    "\n",
    "\n  ",
    "- ",
    "0: ",
    "1",
    "cat",
    "[",
    "]",
    "{",
    "}",
    '"',
    ",",
    ":",
    "&a ",
    "*a",
    "? ",
]
PIECES += ["item {", " id: ", " name: ", "'", "-1", "!!int ", "\\U", "\0", '"0":', "null"]


@pytest.mark.slow
@settings(max_examples=500)
@given(
    st.lists(st.sampled_from(PIECES)),
    st.sampled_from(["f.yaml", "f.json", "f"]),
    st.none() | st.integers(1, 3),
)
def test_any_syntax_gives_sound_labels_or_a_refusal(pieces, origin, class_count):
    with suppress(InputError):
        for class_id, name in parse_labels("".join(pieces), class_count, origin).items():
            assert 0 <= class_id < (class_count or 10**9)
            assert name == name.strip() != ""


LINES = st.lists(st.text("0123 :,?ab\t") | st.sampled_from(["", "background", "???"]) | st.text(), max_size=8)


@pytest.mark.slow
@given(LINES, st.none() | st.integers(1, 8))
def test_any_text_gives_sound_labels_or_a_refusal(lines, class_count):
    with suppress(InputError):
        for class_id, name in parse_labels("\n".join(lines), class_count, "f").items():
            assert 0 <= class_id < (class_count or 10**9)
            assert name == name.strip() != ""
