import shutil
from pathlib import Path

import pytest

from tests.accelerators.testbed import CPU_MODEL, TPU_MODEL, Machine
from tests.support.plugins import compile_c
from tests.support.samples import sample
from tests.support.system import tool

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def libedgetpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libedgetpu")
    shutil.copy(HERE / "twin.py", folder)
    return compile_c(HERE / "libedgetpu.c", folder / "libedgetpu.so.1", "-Wl,-soname,libedgetpu.so.1")


@pytest.fixture
def machine(tmp_path, libedgetpu, monkeypatch):
    """A machine with libedgetpu, and no Coral yet. Every process that the test starts runs on it."""
    tool("umockdev-run")
    made = Machine(tmp_path, libedgetpu)
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path / "cache"))
    for name, value in made.env.items():
        monkeypatch.setenv(name, value)
    return made


@pytest.fixture
def cpu_model(tmp_path):
    return Path(shutil.copy(sample(CPU_MODEL), tmp_path))


@pytest.fixture
def tpu_model(tmp_path):
    return Path(shutil.copy(sample(TPU_MODEL), tmp_path))
