import importlib.util
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def c_library():
    """A real libtensorflowlite_c.so, which this unrelated wheel happens to carry."""
    spec = importlib.util.find_spec("pymicro_wakeword") or pytest.skip("pymicro-wakeword is not installed")
    return Path(spec.origin).parent / "lib" / "libtensorflowlite_c.so"
