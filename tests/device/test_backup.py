"""`backup` and `restore`."""

import zipfile

import pytest

from edgesight import limits
from tests.device.shed import DOOR, SECRET, Shed
from tests.support.daemon import Daemon
from tests.support.system import edgesight, wait_for
from tests.teaching.doors import door

PLAIN = {"backup.json": '{"format": 1, "time": 0}', "config.toml": '[device]\nstate_dir = "state"\n'}


@pytest.mark.slow
def test_a_running_device_is_restored_elsewhere_and_over_itself(tmp_path, colour_model, base_model):
    (old := tmp_path / "old").mkdir()
    (old / "colours.tflite").symlink_to(colour_model["path"])
    (old / "unrelated.txt").touch()
    garage = {"box": list(DOOR), "classes": ["open", "closed"], "examples": "00c0ffee"}
    model, backup = colour_model | {"path": "colours.tflite"}, tmp_path / "shed.zip"
    with Shed(old, model, {"states": {"garage": garage}}, pictures={}) as shed:
        shed.cross()
        for seed, label in enumerate(["closed", "open"]):
            shed.camera.show(SECRET, (DOOR, door(label, seed)))
            shed.teach("garage", label)
        picture = shed.wait_event(type="state", label="open")["picture"]
        assert shed.ask(f"pictures/{picture}").ok
        assert edgesight("backup", "-c", shed.daemon.config_path, "-o", backup, "--pictures").returncode == 0
        assert backup.stat().st_mode & 0o777 == 0o600
        totals = shed.totals()

        shed.subscriber.publish(f"{shed.base}/yard/line/gate/reset", "")
        wait_for(lambda: shed.totals() != totals)
        assert shed.patch({"cameras": {"yard": {"privacy_masks": [], "rotate": 90}}})["ok"]
        assert "--force" in edgesight("restore", backup, "-c", shed.daemon.config_path).stderr
        assert edgesight("restore", backup, "-c", shed.daemon.config_path, "--force").returncode == 0
        wait_for(lambda: shed.totals() == totals and shed.shows_secret() is False)
        assert shed.daemon.stop() == 0

        shed.daemon = Daemon(tmp_path / "new", shed.broker.port)
        shed.daemon.config_path.unlink()
        assert edgesight("restore", backup, "-c", shed.daemon.config_path).returncode == 0
        assert not (tmp_path / "new/unrelated.txt").exists()
        numbers = {event["seq"]: event["id"] for event in shed.events()}
        shed.enter_context(shed.daemon)
        shed.wait_online()
        assert (shed.totals(), shed.shows_secret(), shed.ask(f"pictures/{picture}").ok) == (
            totals,
            False,
            True,
        )
        shed.camera.show(SECRET, (DOOR, door("closed", 0)))
        shed.wait_event(type="state", previous="open", label="closed")
        assert all(numbers.get(event["seq"], event["id"]) == event["id"] for event in shed.events())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"../escaped": ""}, "no backup holds"),
        ({"state/../../escaped": ""}, "no backup holds"),
        ({"beside/../escaped": ""}, "no backup holds"),
        ({"state/authorized_keys": ""}, "no backup holds"),
        ({"config.toml": "#" * (limits.CONFIG_BYTES + 1)}, "passes the limit"),
        ({"config.toml": "["}, "not valid TOML"),
        ({"backup.json": '{"format": 2}'}, "this release reads 1"),
        ({"backup.json": "[]"}, "no backup of edgesight's"),
        ({"state.sqlite3": "rubbish" * 1000}, "can't be read"),
        ({"state/edits.toml": "a bit will flip"}, "in it is damaged"),
    ],
)
def test_a_bad_archive_is_refused_before_anything_changes(tmp_path, members, words):
    with zipfile.ZipFile(path := tmp_path / "bad.zip", "w") as archive:
        for name, content in (PLAIN | members).items():
            archive.writestr(name, content)
    path.write_bytes(path.read_bytes().replace(b"a bit will", b"A bit will"))
    run = edgesight("restore", path, "-c", tmp_path / "new/edgesight.toml", "--force")
    assert (run.returncode, words in run.stderr, list(tmp_path.iterdir())) == (2, True, [path]), run.stderr


def test_a_file_that_the_config_names_outside_its_folder_is_never_written(tmp_path):
    config = f'{PLAIN["config.toml"]}[capi]\nlibrary = "{tmp_path}/evil.so"\n'
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for name, content in (PLAIN | {"config.toml": config, f"beside/{tmp_path}/evil.so": "x"}).items():
            archive.writestr(name, content)
    assert "Left out" in edgesight("restore", path, "-c", tmp_path / "new/edgesight.toml").stderr
    assert not list(tmp_path.rglob("*.so"))
