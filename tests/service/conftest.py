import pytest

from tests.support.scene import still_life


@pytest.fixture
def still_camera(tmp_path):
    """Makes the table of a camera that watches one coloured square for ever."""

    def camera(colour="red", **keys):
        return {"source": still_life(tmp_path / f"{colour}.jpg", colour), "loop": True, "fps": 10, **keys}

    return camera
