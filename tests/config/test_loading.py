from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesight import limits
from edgesight.config import schema
from edgesight.config.loading import config_from_table, load_config
from edgesight.config.schema import CameraConfig
from edgesight.errors import BadKey, InputError
from edgesight.plumbing.redaction import redact

CAMERA = '[cameras.porch]\nsource = "/dev/video0"\n'


@pytest.fixture
def load(tmp_path):
    def load_text(text):
        (tmp_path / "shed.toml").write_bytes(text.encode())
        return load_config(tmp_path / "shed.toml")

    return load_text


def test_one_source_is_enough(load):
    config = load(CAMERA)
    camera = config.cameras["porch"]
    assert (camera.usual_fps, camera.motion, camera.model) == (5, True, "yolox-nano")
    assert config.models["yolox-nano"].backends == ("auto",)
    assert (config.mqtt.host, config.mqtt.port, config.web) == ("localhost", 1883, None)


def test_a_file_as_people_save_it(load):
    messy = '\ufeff\r\n  [Cameras.porch]  \r\n\r\n\tSource = " /dev/video0 "\r\nflip = "Both"\r\n'
    assert load(messy) == load(CAMERA + 'flip = "both"')


def test_paths_are_relative_to_the_file(load, tmp_path):
    config = load('[models.m]\npath = "a b/m.tflite"\n[cameras.c]\nsource = "clip.mp4"')
    assert config.models["m"].path == tmp_path / "a b/m.tflite"
    assert (config.cameras["c"].source, config.cameras["c"].model) == (str(tmp_path / "clip.mp4"), "m")


def test_a_refining_model_is_not_the_default(load):
    config = load(f'[models.birds]\nname = "inat-birds"\n{CAMERA}refine.species.model = "birds"')
    assert config.cameras["porch"].model == "yolox-nano"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CAMERA + "fsp = 5", 'cameras.porch.fsp: unknown key; did you mean "fps"'),
        ("[camera.porch]", 'camera: unknown key; did you mean "cameras"'),
        (CAMERA + 'fps = "5"', "cameras.porch.fps: expected a number, found text"),
        (CAMERA + "fps = nan", "cameras.porch.fps: expected a number"),
        (CAMERA + "fps = -1", "cameras.porch.fps: -1 is not between"),
        (CAMERA + "motion = 1", "cameras.porch.motion: expected true or false"),
        (CAMERA + 'labels = "person"', "cameras.porch.labels: expected a list"),
        (CAMERA + "rotate = 45", "cameras.porch.rotate: 45 is not one of 0, 90"),
        (CAMERA + 'model = "mobildet"', 'cameras.porch.model: no model "mobildet"; did you mean "mobiledet"'),
        (CAMERA + 'model = "sam2.1-tiny"', "cameras.porch.model: sam2.1-tiny only outlines"),
        (CAMERA + "zones.z.polygon = [[0, 0], [1, 1]]", "zones.z.polygon: a polygon has 3"),
        (
            CAMERA + "zones.z.polygon = [[0, 0], [640, 0], [1, 1]]",
            "zones.z.polygon: 640 is not between 0 and 1",
        ),
        (CAMERA + "zones.z.polygon = [[0, 0], [0.5, 0.5], [1, 1]]", "enclose nothing"),
        (CAMERA + "lines.l = {start = [0, 0], end = [0, 0]}", "lines.l.end: is the same point"),
        ("[cameras.porch]", "cameras.porch.source: this key is required"),
        ('[cameras]\nsource = "x"', "cameras.source: expected a table"),
        ('[cameras."a/#"]\nsource = "x"', "can't hold / + #"),
        ('[mqtt]\nhost = "mqtt://broker"', "mqtt.host: expected a bare host name"),
        ("[mqtt]\nport = 1883.0", "mqtt.port: expected a whole number"),
        ('[mqtt]\nusername = "u"\npassword_file = "absent"', "mqtt.password_file: "),
        (
            '[models.m]\nbackends = ["xnpack"]',
            'models.m.backends: no backend "xnpack"; did you mean "xnnpack"',
        ),
        ('[models.m]\nbackends = ["gpu", "auto"]', '"auto" stands alone'),
        ('[models.m]\nname = "mobiledet"\npath = "m.tflite"', "give path or name, not both"),
        ('[models.m]\nname = ""', 'models.m.name: no "" in the catalogue'),
        ("[mqtt", "not valid TOML"),
        ("a = " + "[" * 5000, "nested deeper"),
        ("a" + ".a" * 50_000 + " = 1", "nested deeper"),
        ("#" * (limits.CONFIG_BYTES + 1), "limit of 256 KiB"),
        ("".join(f'cameras.c{n}.source = "x"\n' for n in range(65)), "cameras: more than the limit of 64"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_names_the_file_the_key_and_the_cause(load, text, message):
    with pytest.raises(InputError) as refusal:
        load(text)
    assert "shed.toml: " in str(refusal.value)
    assert message in str(refusal.value)


def test_a_password_file_loses_its_line_ending_and_never_prints(load, tmp_path):
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbfcorrect horse\r\n")
    config = load('[mqtt]\nusername = "u"\npassword_file = "secret"')
    assert config.mqtt.password.reveal() == "correct horse"
    assert "horse" not in repr(config) + redact("it is correct horse or correct%20horse")


def test_a_systemd_credential_comes_first(load, tmp_path, monkeypatch):
    (tmp_path / "credentials").mkdir()
    (tmp_path / "credentials/secret").write_text("from systemd")
    (tmp_path / "secret").write_text("from the folder")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "credentials"))
    assert load('[mqtt]\nusername = "u"\npassword_file = "secret"').mqtt.password.reveal() == "from systemd"


def test_only_a_stock_host_name_gets_a_suffix(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "shed.lan")
    assert schema.default_device_name() == "shed"
    monkeypatch.setattr("socket.gethostname", lambda: "raspberrypi")
    assert schema.default_device_name() == f"raspberrypi-{schema.hardware_suffix()}"


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.dates() | st.just("~nobody-here"),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["polygon", "model", "a"]), inner)
    ),
    max_leaves=6,
)


@pytest.mark.slow
@pytest.mark.parametrize("key", CameraConfig.__dataclass_fields__)
@given(value=VALUES)
def test_any_value_is_taken_or_refused_by_its_key(key, value):
    try:
        config_from_table({"cameras": {"c": {"source": "x", key: value}}}, Path("/nowhere"))
    except BadKey as error:
        assert error.key.startswith("cameras.c.")
