"""Patches, and the text that they leave."""

import os
import random
import re
import tomllib

import pytest

from edgesight.config.file import replace_text
from edgesight.config.patches import Conflict, difference, merged, parse_patch, patched, refuse_local_keys
from edgesight.config.text import rewritten, statements
from edgesight.errors import InputError

TEXT = """\
# The shed
mqtt.host = "broker"  # in the house
mqtt.password_file = "secret"

[Cameras.yard]
source = "rtsp://camera.example/1"
Password = "hunter22"
privacy_masks = [
  [[0, 0], [0.2, 0], [0, 0.2]],  # their window
  # their door
  [[1, 1], [0.8, 1], [1, 0.8]]
]
lines.gate = { start = [0.5, 1], end = [0.5, 0] }
#fps = 5

# The page
[web]
edit = true

[Cameras.yard.zones."the drive"]  # by the road
polygon = [[0, 0], [1, 0], [1, 1]]
dwell = 3  # seconds

[device]
state_dir = "state"
"""
TABLE = tomllib.loads(TEXT)
TRIANGLE = [[0.1, 0.1], [0.4, 0.1], [0.4, 0.4]]


def text_after(keys, text=TEXT):
    return rewritten(text, patched(tomllib.loads(text), parse_patch({"cameras": {"yard": keys}})))


def test_only_what_changes_is_rewritten():
    assert text_after({"zones": {"the drive": {"dwell": 4}}}) == TEXT.replace("dwell = 3", "dwell = 4")
    assert text_after({"FPS": 2}) == TEXT.replace("#fps", "fps = 2\n#fps")
    windows = TEXT.replace("\n", "\r\n")
    assert text_after({"fps": 2}, windows) == windows.replace("#fps", "fps = 2\r\n#fps")


def test_a_renamed_table_keeps_its_place_and_comments():
    drive = TABLE["Cameras"]["yard"]["zones"]["the drive"]
    assert text_after({"zones": {"the drive": None, "lane": drive}}) == TEXT.replace('"the drive"', "lane")


def test_a_new_table_goes_with_its_camera_and_masks_keep_their_comments():
    masks = [*TABLE["Cameras"]["yard"]["privacy_masks"], TRIANGLE]
    text = text_after({"privacy_masks": masks, "zones": {"new": {"polygon": TRIANGLE}}})
    assert re.findall("#.*", text) == re.findall("#.*", TEXT)
    assert text.index("dwell") < text.index("[Cameras.yard.zones.new]") < text.index("[device]")


@pytest.mark.parametrize("seed", range(20))
def test_any_patches_give_the_right_table_and_keep_each_line_of_comment(seed):
    dice, text = random.Random(seed), TEXT

    def some(names, value):
        return {
            name: dice.choice([None, value(), value()]) for name in dice.sample(names, dice.randint(1, 2))
        }

    def camera():
        return dice.choice(
            [
                {"zones": some(["the drive", 'a."é"', "z"], lambda: {"dwell": dice.random()})},
                {"lines": some(["gate", "x"], lambda: {"names": some(["a", "b"], lambda: "# [in]")})},
                {
                    "privacy_masks": dice.sample(
                        [*TABLE["Cameras"]["yard"]["privacy_masks"], TRIANGLE], dice.randint(0, 3)
                    )
                },
                {"min_score": dice.choice([0.5, {"cat": 0.4}, {"dog": 0.1}, None])},
            ]
        )

    for _ in range(15):
        patch = dice.choice(
            [{"cameras": some(["yard", "b"], camera)}] * 4
            + [some(["mqtt", "pictures"], lambda: dice.choice([{}, {"tls": {}}, {"port": 1}]))]
        )
        before = tomllib.loads(text)
        text = rewritten(text, wanted := merged(before, patch))
        assert tomllib.loads(text) == wanted
        assert difference(merged(wanted, difference(wanted, before)), before) == {}
    assert [line for line in ("# The shed", "#fps = 5", "# The page") if line not in text] == []
    assert "".join(map(str, statements(text))) == text


@pytest.mark.parametrize(
    "patch",
    [
        {"plugins": {"p": {"options": {}}}},
        {"CAPI": {"Library": "/tmp/x.so"}},
        {"edgetpu": {"python": "/bin/sh"}},
        {"models": {"m": {"path": "/etc/shadow"}}},
        {"models": {"m": {"labels_file": "secret"}}},
        {"mqtt": {"tls": {"key_file": "secret"}}},
        {"mqtt": {"edit": True}},
        {"cameras": {"c": {"password_file": "secret"}}},
        *(
            {"cameras": {"c": {"source": each}}}
            for each in ("/etc", "a.jpg", "/dev/../etc", "/dev/v4l/by-id/..")
        ),
        {"pictures": {"folder": "/etc"}},
        {"device": None},
        {"web": {"edit": True}},
        {"web": None},
    ],
    ids=str,
)
def test_what_names_code_or_a_file_is_for_the_file_alone(patch):
    with pytest.raises(InputError, match="only in the config file"):
        refuse_local_keys(TABLE, parse_patch(patch))


@pytest.mark.parametrize(
    ("keys", "password"),
    [
        ({"source": "rtsp://camera.example/2"}, "hunter22"),
        ({"source": "rtsp://other.example/1"}, None),
        ({"source": "rtsp://camera.example@other.example/1"}, None),
        ({"source": "http://camera.example/1"}, None),
        ({"verify": False}, None),
        ({"source": "rtsp://other.example/1", "password": "new"}, "new"),
    ],
)
def test_a_new_host_gets_no_stored_password(keys, password):
    refuse_local_keys(TABLE, patch := {"cameras": {"yard": keys}})
    yard = patched(TABLE, patch)["Cameras"]["yard"]
    assert yard.get("Password", yard.get("password")) == password


def test_a_new_broker_gets_no_password_file():
    assert ["password_file" in patched(TABLE, {"mqtt": {"port": n}})["mqtt"] for n in (1883, 1)] == [
        True,
        False,
    ]


def test_a_save_reaches_the_disk_with_its_folder_and_keeps_a_link(tmp_path, monkeypatch):
    (real := tmp_path / "real.toml").write_text("a = 1\n")
    (link := tmp_path / "link.toml").symlink_to(real)
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, real.read_text())))
    replace_text(link, "a = 1\n", "a = 2\n")
    assert (synced[0], synced[-1]) == ((real.stat().st_ino, "a = 1\n"), (tmp_path.stat().st_ino, "a = 2\n"))
    with pytest.raises(Conflict):
        replace_text(link, "a = 1\n", "a = 3\n")
    assert (link.is_symlink(), link.read_text(), len(list(tmp_path.iterdir()))) == (True, "a = 2\n", 2)
