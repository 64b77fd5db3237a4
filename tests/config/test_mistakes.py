"""`check` reports every mistake at once, each with its line and a hint that fits."""

import re
import tomllib

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from edgesight import limits
from edgesight.config.document import Document
from edgesight.errors import InputError
from edgesight.models.catalogue import COCO_90
from edgesight.models.labels import suggest_label
from edgesight.service.preflight import load_checked
from tests.support.system import edgesight

CAMERA = '[cameras.porch]\nsource = "/dev/video0"\n'
MANY = """\
# A [comment] with "marks" = of its own
[mqtt]
port = "1883"
host = "mqtt://broker"

[models.detector]
name = "ssd-mobilenet-v1"
threshold = 50
backends = ["xnpack"]

[Cameras.porch]
sorce = "rtsp://camera.example/#stream"
motion = 1
labels = [
    "people",  # ]
    "car",
]
flip = "all"
ca_file = "absent.pem"

[Cameras.porch.zones."front steps"]
polygon = [[0, 0], [640, 0], [640, 480]]

[Cameras.porch.lines.gate]
start = [0.5, 2]
"""


@pytest.fixture
def mistakes(tmp_path):
    """Gives the line and the text of each."""

    def mistakes(text):
        (tmp_path / "shed.toml").write_bytes(text.encode())
        with pytest.raises(InputError) as refusal:
            load_checked(tmp_path / "shed.toml")
        found = re.findall(r"(?m)shed\.toml: (.*) \(line (\d+)\)$", str(refusal.value))
        return [(int(line), cause) for cause, line in found]

    return mistakes


@pytest.mark.parametrize("saved", [MANY, "\ufeff" + MANY.replace("\n", "\r\n")], ids=["clean", "Notepad"])
def test_mistakes_of_every_kind_come_at_once_in_the_files_order(mistakes, saved):
    expected = [
        (3, "mqtt.port: expected a whole number"),
        (4, "mqtt.host: expected a bare host name"),
        (8, "50% is 0.5"),
        (9, 'did you mean "xnnpack"'),
        (12, 'did you mean "source"'),
        (13, "expected true or false"),
        (14, 'did you mean "person"'),
        (18, "is not one of none"),
        (19, "absent.pem: No such file"),
        (22, "fractions of the frame, not pixels"),
        (24, "gate.end: this key is required"),
        (25, "2 is not between 0 and 1"),
    ]
    found = mistakes(saved)
    assert [line for line, _ in found] == [line for line, _ in expected]
    assert all(words in cause for (_, cause), (_, words) in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('[camera.porch]\nsource = "/dev/video0"', 1, 'did you mean "cameras"'),
        ("[cameras.porch]\nsource = /dev/video0", 2, "text needs quotes"),
        ("[cameras.porch]\nsource = 0", 2, "expected text"),
        ('[cameras.porch]\nsource\u00a0= "/dev/video0"', 2, "no-break space"),
        ('[cameras.porch]\nsource = "/dev/video0”', 2, "right double quotation mark"),
        (CAMERA + "zones.z.polygon = [[0, 0] [1, 1],\n[1, 0]]", 3, "not valid TOML"),
        (CAMERA + "fps = 1\nfps = 2", 4, "not valid TOML"),
        (CAMERA + "min_area = 5000", 3, "the frame's area, not pixels"),
        (CAMERA + 'model = "x.onnx"', 3, "`path` in a [models.NAME] table"),
        (CAMERA + 'model = "best.tflite"\nlabels = ["hen"]', 3, "`path` in a [models.NAME] table"),
        (CAMERA + 'ca_file = "/etc/ssl/certs/ca-certificates.crt"\nverify = false', 3, "one or the other"),
        (CAMERA + 'labels = ["hen"]\n[models.m]\npath = "best.pt"', 4, "`yolo export"),
        (CAMERA + 'labels = ["hen"]\n[models.m]\npath = 5', 5, "expected text"),
        (CAMERA + '[models.m]\nname = "mobildet"\nserve = true', 4, 'did you mean "mobiledet"'),
        (CAMERA + '[mqtt]\nusrname = "me"\npassword = "word"', 4, 'did you mean "username"'),
        (CAMERA + '[mqtt]\nwebsocket_path = "mqtt"', 4, '"/mqtt"'),
        (CAMERA + '[mqtt.tls]\nca_file = "absent.crt"', 4, "No such file"),
        (CAMERA + '[web]\nlisten = "0.0.0.0:80"\npassword = 1234', 5, "expected text"),
        (CAMERA + '[web]\nlisten = "0.0.0.0:80"\npassword_file = "absent"', 5, "No such file"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_one_mistake_is_one_line_with_nothing_that_follows_from_it(mistakes, text, line, words):
    [(found_line, cause)] = mistakes(text)
    assert (found_line, words in cause) == (line, True), cause


def test_a_misspelt_table_is_checked_all_the_same(mistakes):
    found = mistakes('[camera.porch]\nsource = "/dev/video0"\nfps = -1')
    assert found[1] == (3, "camera.porch.fps: -1 is not between 0 and 1000")


def test_labels_are_checked_before_the_default_model_is_fetched(mistakes, monkeypatch, tmp_path):
    monkeypatch.setenv("EDGESIGHT_MIRROR", "")
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path))
    assert len(mistakes(CAMERA + 'labels = ["people", "Person", "bike"]')) == 2


@pytest.mark.parametrize(
    ("word", "meant"),
    [("People", "person"), ("persn", "person"), ("cars", "car"), ("phone", "cell phone"), ("goat", None)],
)
def test_a_label_hint_goes_by_meaning_or_a_slip_and_not_by_rhyme(word, meant):
    hint = suggest_label(word, set(COCO_90.values()))
    assert (f'"{meant}"' if meant else "edgesight inspect") in hint


def test_the_command_prints_them_all_and_no_password(tmp_path):
    (tmp_path / "shed.toml").write_text(CAMERA + "password = ['hunter2']\nfsp = 1\nrotate = 45")
    done = edgesight("check", "-c", tmp_path / "shed.toml")
    assert (done.returncode, done.stderr.count("(line ")) == (2, 3)
    assert "edgesight: 3 mistakes\n" in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize(("line", "shown"), [("key{} = 1", limits.CONFIG_MISTAKES), ("key{} = word", 1)])
def test_a_flood_of_mistakes_is_cut_short(mistakes, line, shown):
    assert len(mistakes("\n".join(map(line.format, range(500))))) == shown


TEXT = st.text("a \n\"'#[]{}\\=", max_size=8)
VALUES = st.recursive(TEXT | st.integers(), lambda inner: st.lists(inner, max_size=3), max_leaves=5)


@given(st.dictionaries(st.from_regex("[a-z]{3}", fullmatch=True), VALUES), st.booleans())
def test_each_key_is_found_on_its_line_whatever_the_values_hold(keys, multiline):
    text = tomli_w.dumps({"table": keys}, multiline_strings=multiline)
    lines, found = text.split("\n"), Document(None, text)._key_lines()
    for key in keys:
        number = found[f"table.{key}"]
        assert lines[number - 1].startswith(f"{key} = ")
        assert key not in tomllib.loads("\n".join(lines[: number - 1]))["table"]


SLIPS = st.tuples(st.integers(0, len(MANY)), st.integers(0, 3), st.text("\n\"'[]{}=.,#“ aZ1", max_size=2))


@pytest.mark.slow
@given(st.lists(SLIPS, max_size=4))
def test_any_slips_of_the_hand_end_in_a_refusal(tmp_path_factory, slips):
    text = MANY
    for at, removed, typed in slips:
        text = text[:at] + typed + text[at + removed :]
    (path := tmp_path_factory.getbasetemp() / "slips.toml").write_text(text)
    with pytest.raises(InputError, match=r"slips\.toml: .* \(line \d+\)"):
        load_checked(path)


@pytest.mark.parametrize(
    ("text", "key", "words"),
    [
        ("zones.a = {polygon = [[0, 0], [1, 0], [1, 1]], dwell = -1}", "zones.a.dwell", "not between"),
        ('groups = {vehicle = ["car", "lorry"]}', "groups.vehicle", 'no label "lorry"'),
        ("groups = {vehicle = []}", "groups.vehicle", "at least one"),
        ('groups = {a = ["car"], b = ["Car"]}', "groups.b", 'in the group "a"'),
        ('groups = {vehicle = ["car"]}\nlabels = ["car"]', "labels", 'counted as "vehicle"'),
        ("min_score = {people = 0.7}", "min_score.people", "person"),
        ("min_score = {person = 70}", "min_score.person", "fraction"),
        ('min_score = "high"', "min_score", "expected a number"),
        ("min_area = {cat = 0.5}\nmax_area = 0.2", "min_area", "for cat"),
        ("ignore = [[[0, 0], [1, 1]]]", "ignore", "3 to"),
        ("privacy_masks = [[[0, 0], [640, 0], [0, 480]]]", "privacy_masks", "not pixels"),
        ('anchor = "head"', "anchor", "foot, centre"),
        ('lines.a = {start = [0, 0], end = [1, 1], names = {up = "in"}}', "lines.a.names.up", "unknown key"),
        ('lines.a = {start = [0, 0], end = [1, 1], names.left_to_right = ""}', "names.left_to_right", "1 to"),
        ('states.a = {model = "inat-birds", box = [0.5, 0.5, 0.2, 0.2]}', "states.a.box", "not a width"),
        ('states.a = {model = "inat-birds", box = [0.5, 0.5]}', "states.a.box", "left, top, right"),
        ('states.a = {model = "ssd-mobilenet-v1"}', "states.a.model", "needs a classifier"),
        ('model = "none"', "model", "has [states]"),
        ("watch = true", "watch", "only a folder"),
        ("[pictures]\nmegabytes = 0", "pictures.megabytes", "not between"),
    ],
)
def test_a_bad_value_gets_one_message_that_names_its_key(tmp_path, text, key, words):
    (path := tmp_path / "edgesight.toml").write_text(f"{CAMERA}{text}\n")
    with pytest.raises(InputError) as refusal:
        load_checked(path)
    (message,) = str(refusal.value).splitlines()
    assert f"{key}: " in message and words in message


def test_groups_and_tables_by_label_are_spelt_as_the_model_spells_them(tmp_path):
    text = 'groups.Vehicle = ["CAR", "truck"]\nlabels = ["vehicle"]\n'
    text += 'min_score.Traffic_Light = 1\nanchor = "Center"'
    (path := tmp_path / "edgesight.toml").write_text(CAMERA + text)
    camera = load_checked(path).cameras["porch"]
    assert (camera.groups, camera.labels) == ({"Vehicle": ("car", "truck")}, ("Vehicle",))
    assert (camera.min_score, camera.anchor) == ({"traffic light": 1.0}, "centre")
