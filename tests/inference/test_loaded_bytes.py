"""Workers run the bytes that were checked, whatever becomes of the file."""

import os
import shutil
import signal

import pytest

from edgesight.errors import Unavailable
from edgesight.models import catalogue
from edgesight.models.file import ModelFile
from edgesight.plumbing.files import record_checksum
from tests.inference.parts import CLASSIFIER, picture
from tests.support.samples import BIRDS, sample


def copy_over(path):
    shutil.copyfile(sample(BIRDS), path)


def move_over(path):
    shutil.copyfile(sample(BIRDS), path.with_suffix(".new")).replace(path)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["xnnpack", "builtin", "numpy"])
@pytest.mark.parametrize("change", [copy_over, move_over, os.unlink])
def test_a_model_runs_on_as_it_was_loaded(start, tmp_path, backend, change):
    path = shutil.copyfile(sample(CLASSIFIER), tmp_path / "model.tflite")
    predictor = start(backend, path=path)
    expected = predictor.predict(picture()).classes
    change(path)
    assert predictor.predict(picture()).classes == expected
    os.kill(predictor.worker_pids()[0], signal.SIGKILL)
    assert predictor.predict(picture()).classes == expected


def test_a_download_that_is_damaged_later_is_fetched_again_or_refused(tmp_path):
    path, elsewhere = tmp_path / "cached", tmp_path / "fetched"
    file = ModelFile(path, b"weights", lambda: elsewhere)
    path.write_bytes(b"weigh\0\0")
    with pytest.raises(Unavailable, match="cached has changed since it was checked"):
        file.open()
    elsewhere.write_bytes(b"weights")
    with file.open() as copy:
        assert os.pread(copy.fileno(), 100, 0) == b"weights"


def test_a_damaged_build_is_made_again(monkeypatch):
    def build(_target, _name, path, *_, **__):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"sound")

    monkeypatch.setattr(catalogue, "call_isolated", build)
    path = catalogue.build_from_checkpoint("resnet18")
    path.write_bytes(b"so\0\0d")
    assert catalogue.build_from_checkpoint("resnet18").read_bytes() == b"sound"
    path.write_bytes(b"other")
    record_checksum(path)
    assert catalogue.build_from_checkpoint("resnet18").read_bytes() == b"other"
