"""Which detector a config gets when it names none."""

import importlib.util
import subprocess
import sys

import pytest

from edgesight.config.loading import choose_model, config_from_table
from edgesight.config.schema import Config, ModelConfig
from edgesight.models.catalogue import CATALOGUE
from edgesight.models.reading import open_variants
from tests.accelerators.testbed import CPU_MODEL, TPU_MODEL, WARM
from tests.support.daemon import BASE
from tests.support.samples import SSD, YOLOX, sample
from tests.support.system import ROOT, edgesight, free_port

CAMERA = '[cameras.porch]\nsource = "/dev/video0"\nlabels = ["person", "couch"]\n'
# MobileDet can't be had everywhere, so a classifier that the stand-in Coral runs takes its place.
WITH_STAND_IN = """
from edgesight.cli import main
from edgesight.models.catalogue import CATALOGUE
CATALOGUE["mobiledet"] = CATALOGUE["mobilenet-small"]
main()
"""


@pytest.fixture
def keep(tmp_path, monkeypatch):
    """Puts samples in a mirror or a cache, both of which start empty. No download can succeed."""
    folders = {"mirror": tmp_path / "mirror", "cache": tmp_path / "cache/downloads"}
    samples = {name: sample(name) for name in (SSD, YOLOX, CPU_MODEL, TPU_MODEL, "cat.bmp")}
    for folder in folders.values():
        folder.mkdir(parents=True)
    monkeypatch.setenv("EDGESIGHT_MIRROR", str(folders["mirror"]))
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path / "cache"))
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")

    def keep(*names, place="mirror"):
        for name in names:
            (folders[place] / name).symlink_to(samples[name])

    return keep


def chosen(folder, **tables):
    config = config_from_table({"cameras": {"porch": {"source": "/dev/video0"}}, **tables}, folder)
    return config.models[config.cameras["porch"].model].name


@pytest.mark.parametrize(
    ("here", "place", "name"),
    [
        ((), "mirror", "yolox-nano"),
        ((SSD, YOLOX), "mirror", "yolox-nano"),
        ((SSD,), "mirror", "ssd-mobilenet-v1"),
        ((SSD,), "cache", "ssd-mobilenet-v1"),
    ],
)
def test_what_is_here_comes_before_a_download(keep, tmp_path, here, place, name):
    keep(*here, place=place)
    assert chosen(tmp_path) == choose_model(None, Config(), {})[0] == name


def test_a_damaged_file_does_not_count(keep, tmp_path):
    keep(SSD)
    (tmp_path / "mirror" / YOLOX).write_bytes(b"half a download")
    assert chosen(tmp_path) == "ssd-mobilenet-v1"


def test_a_board_with_no_litert_gets_ssd(keep, tmp_path, monkeypatch):
    keep(YOLOX)
    find = importlib.util.find_spec
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None if "litert" in name else find(name))
    assert chosen(tmp_path) == "ssd-mobilenet-v1"


def test_a_plugin_gets_a_quantised_model_unless_it_is_left_out(tmp_path):
    plugins = {"npu": {"library": "libnpu.so"}}
    assert chosen(tmp_path, plugins=plugins) == "ssd-mobilenet-v1"
    assert chosen(tmp_path, plugins=plugins, models={"m": {"backends": ["XNNPACK"]}}) == "yolox-nano"


@pytest.mark.parametrize(
    "keys",
    [
        {"serve": True},
        {"backends": ["remote", "xnnpack"]},
        {"backends": ["numpy"]},
        {"labels_file": "90.txt"},
    ],
    ids=str,
)
def test_a_table_that_counts_on_ssd_keeps_it(tmp_path, keys):
    assert chosen(tmp_path, models={"m": keys}) == "ssd-mobilenet-v1"


def test_all_three_have_the_same_labels():
    sample(SSD), sample(YOLOX)
    for name in ("ssd-mobilenet-v1", "yolox-nano"):
        labels = open_variants(ModelConfig(name=name)).primary.labels
        assert set(labels.values()) == set(CATALOGUE["mobiledet"].labels.values())


def test_a_fetched_mobiledet_is_no_sign_of_a_coral(keep, tmp_path, monkeypatch):
    monkeypatch.setitem(CATALOGUE, "mobiledet", CATALOGUE["mobilenet-small"])
    keep(CPU_MODEL, TPU_MODEL)
    assert chosen(tmp_path) == "mobiledet"  # for want of another
    keep(YOLOX)
    assert chosen(tmp_path) == "yolox-nano"


@pytest.mark.slow
def test_check_says_why_and_what_would_be_better(keep, tmp_path):
    keep(SSD)
    (config := tmp_path / "edgesight.toml").write_text(CAMERA)
    done = edgesight("check", "-c", config)
    assert "porch (model ssd-mobilenet-v1)" in done.stdout
    assert "needs no download. yolox-nano would be better, as this board has LiteRT's XNNPACK" in done.stderr


@pytest.mark.slow
def test_a_coral_that_comes_late_finds_its_model_running(machine, keep, run_daemon, subscriber):
    keep(YOLOX, CPU_MODEL, TPU_MODEL)
    program = [sys.executable, "-c", WITH_STAND_IN]
    camera = {"source": sample("cat.bmp"), "loop": True, "motion": False}
    daemon = run_daemon(program=program, cameras={"porch": camera})

    def model_on(backend):
        result = subscriber.wait(
            f"{BASE}/porch/result", lambda got: got.json["backend"] == backend, seconds=90
        )
        return result.json["model"]

    assert model_on("xnnpack") == "mobiledet"
    assert "gets mobiledet, as this board is set up for a Coral" in daemon.log
    machine.plug_usb(ids=WARM)
    assert model_on("edgetpu") == "mobiledet"


@pytest.mark.slow
def test_a_coral_gets_mobiledet_downloaded(machine, keep, tmp_path):
    machine.plug_usb()
    (config := tmp_path / "edgesight.toml").write_text(CAMERA)
    assert "gets mobiledet, as a Coral is connected" in edgesight("check", "-c", config).stderr


@pytest.mark.parametrize(
    ("kit", "installed", "code", "kept"),
    [
        ((SSD, YOLOX), (), 0, {YOLOX}),
        ((YOLOX,), (SSD,), 0, {SSD, YOLOX}),
        ((), (SSD,), 0, {SSD}),
        ((), (), 1, set()),
    ],
    ids=["a new kit", "an upgrade", "an upgrade with no internet", "nothing to be had"],
)
def test_the_installer_keeps_the_best_that_it_can_get(keep, tmp_path, kit, installed, code, kept):
    keep(*installed)
    folder = (tmp_path / "mirror").rename(tmp_path / "models")
    (tmp_path / "mirror").mkdir()
    keep(*kit)
    (config := tmp_path / "edgesight.toml").write_text(CAMERA)
    done = subprocess.run([sys.executable, ROOT / "scripts/installer/fetch_models.py", config, folder])
    assert (done.returncode, {file.name for file in folder.iterdir()}) == (code, kept)
