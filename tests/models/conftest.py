import pytest


@pytest.fixture
def onnx_read_in_this_process(monkeypatch):
    """Saves the second that a process for each file takes to start."""
    from edgesight.models.onnx_survey import survey

    monkeypatch.setattr("edgesight.models.onnx_file.call_isolated", lambda _, *paths, **__: survey(*paths))
