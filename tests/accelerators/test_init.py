import re
import tomllib

import pytest

from edgesight import limits
from edgesight.cameras.discovery import FoundCamera
from edgesight.cli.setup import first_config
from edgesight.config.loading import load_config
from tests.support.samples import SSD, sample
from tests.support.system import edgesight

WEBCAM = FoundCamera("/dev/v4l/by-id/usb-Webcam", "Webcam")
PI_CAMERA = FoundCamera("libcamera:0", "imx708")
LOCKED = FoundCamera("/dev/video4", "Webcam", "permission denied")
ODD = FoundCamera('/dev/v4l/by-id/usb-"é\\{x}', 'Cam\x00\n[web]\nlisten = "{x}"')
MANY = [FoundCamera(f"/dev/video{number}", "Webcam") for number in range(limits.CAMERAS + 1)]


def loaded(folder, text):
    (folder / "config.toml").write_text(text)
    return load_config(folder / "config.toml")


@pytest.mark.parametrize(
    ("found", "used"),
    [
        ([PI_CAMERA, WEBCAM], [PI_CAMERA, WEBCAM]),
        ([LOCKED, WEBCAM], [WEBCAM]),
        ([LOCKED], [LOCKED]),
        ([ODD], [ODD]),
        (MANY, MANY[:-1]),
    ],
    ids=["two", "one locked", "only a locked one", "odd names", "too many"],
)
def test_it_names_the_cameras_that_work(tmp_path, found, used):
    config = loaded(tmp_path, first_config(found))
    assert [camera.source for camera in config.cameras.values()] == [camera.source for camera in used]
    assert config.web is None


def test_every_suggested_line_is_valid(tmp_path):
    (tmp_path / "mqtt-password").write_text("secret")
    config = loaded(tmp_path, re.sub(r"(?m)^#(?! )", "", first_config([LOCKED, WEBCAM])))
    assert list(config.cameras) == ["camera1", "camera2", "yard"]
    assert config.cameras["camera1"].zones
    assert config.web


@pytest.mark.slow
def test_with_nothing_plugged_in_the_file_still_passes_check(machine, tmp_path):
    path = tmp_path / "new folder/edgesight.toml"
    assert edgesight("init", "-o", path).returncode == 0
    assert edgesight("check", "-c", path).returncode == 0
    assert (
        '# No camera was found. Plug one in, or change `source`.\n[cameras.camera1]\nsource = "/dev/video0"'
        in path.read_text()
    )
    assert load_config(path).models["detector"].name == "yolox-nano"


@pytest.mark.parametrize(
    ("cpu_info", "is_small"),
    [
        ("flags\t: sse4_2 avx avx2\n", False),
        ("flags\t: sse4_2\n", True),
        ("Features\t: fp asimd asimddp\nCPU part\t: 0xd0b\n", False),
        ("Features\t: fp asimd crc32\nCPU part\t: 0xd08\n", True),
        ("Features\t: asimd asimddp\nCPU part\t: 0xd05\n", True),
        ("Features\t: asimd asimddp\nCPU part\t: 0xd05\nCPU part\t: 0xd0b\n", False),
    ],
    ids=["x86", "Celeron", "Pi 5", "Pi 4", "RK3566", "RK3588"],
)
def test_it_suggests_dozing_where_the_cpu_is_slow(tmp_path, monkeypatch, cpu_info, is_small):
    (tmp_path / "cpuinfo").write_text(cpu_info)
    monkeypatch.setattr("edgesight.inference.defaults.CPU_INFO", tmp_path / "cpuinfo")
    assert ("#doze = true" in first_config([WEBCAM])) == is_small


def test_a_kit_that_holds_only_ssd_gets_ssd(tmp_path, monkeypatch):
    (tmp_path / SSD).symlink_to(sample(SSD))
    monkeypatch.setenv("EDGESIGHT_MIRROR", str(tmp_path))
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path / "cache"))
    assert loaded(tmp_path, first_config([WEBCAM])).models["detector"].name == "ssd-mobilenet-v1"


@pytest.mark.slow
def test_with_a_coral_it_names_mobiledet(machine, tmp_path):
    port = machine.plug_usb()
    text = edgesight("init").stdout
    assert loaded(tmp_path, text).models["detector"].name == "mobiledet"
    assert f"Found a Coral, usb:0 (port {port})" in text
    assert edgesight("check", "-c", tmp_path / "config.toml").returncode == 0


@pytest.mark.slow
def test_a_file_is_replaced_only_when_asked_and_keeps_its_mode(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text("mine")
    path.chmod(0o600)
    refused = edgesight("init", "-o", path)
    assert (refused.returncode, path.read_text()) == (2, "mine")
    assert "--force" in refused.stderr

    assert edgesight("init", "-o", path, "--force").returncode == 0
    assert "cameras" in tomllib.loads(path.read_text())
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_a_path_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    done = edgesight("init", "-o", tmp_path / "file/config.toml")
    assert done.returncode == 2
    assert done.stderr == f"edgesight: {tmp_path}/file/config.toml: can't write it: Not a directory\n"


@pytest.mark.slow
def test_for_the_page_it_needs_no_camera_and_keeps_its_new_password_private(machine, tmp_path):
    paths = [tmp_path / "one.toml", tmp_path / "two.toml"]
    assert [edgesight("init", "--page", "-o", path).returncode for path in paths] == [0, 0]
    assert edgesight("check", "-c", paths[0]).returncode == 0
    one, two = map(load_config, paths)
    assert (one.cameras, one.web.edit, one.web.has_tls) == ({}, True, True)
    assert (one.web.password != two.web.password, paths[0].stat().st_mode & 0o007) == (True, 0)
