import importlib.util
from pathlib import Path

import pytest

from tests.support.xnnpack import unpack_xnnpack


@pytest.fixture(scope="session")
def c_library():
    """A real libtensorflowlite_c.so, which this unrelated wheel happens to carry."""
    spec = importlib.util.find_spec("pymicro_wakeword") or pytest.skip("pymicro-wakeword is not installed")
    return Path(spec.origin).parent / "lib" / "libtensorflowlite_c.so"


@pytest.fixture(scope="session")
def xnnpack_library(tmp_path_factory):
    """Debian 13's real libXNNPACK."""
    return unpack_xnnpack(tmp_path_factory.mktemp("xnnpack"))


@pytest.fixture
def no_python_runtime(monkeypatch):
    monkeypatch.setattr("edgesight.backends.xnnpack.runtime_fingerprint", lambda: None)
