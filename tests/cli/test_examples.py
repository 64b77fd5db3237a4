"""The example configs pass `check` with the network cut off."""

import re
import shutil
import socket
from pathlib import Path

import pytest

from edgesight.service.preflight import load_checked
from tests.support.system import ROOT


@pytest.mark.parametrize("example", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.name)
def test_an_example_is_valid(example, tmp_path, monkeypatch):
    for name in re.findall(r'(?m)^password_file = "([\w-]+)"', example.read_text()):
        (tmp_path / name).write_text("a secret")
    for door in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, door, lambda *_, **__: pytest.fail("check touched the network"))
    config = load_checked(Path(shutil.copy(example, tmp_path)))
    assert config.cameras or any(model.serve for model in config.models.values())
