"""The example configs pass `check` with the network cut off, and the manual keeps up with the schema."""

import re
import shutil
import socket
from pathlib import Path

import pytest

from edgesight.config import schema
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


def test_the_manual_names_every_key():
    manual = (ROOT / "docs/configuration.md").read_text()
    tables = [kind for name, kind in vars(schema).items() if name.endswith("Config") and name != "Config"]
    keys = {key for table in tables for key in table.__dataclass_fields__}
    assert {key for key in keys if f"`{key}`" not in manual} == set()
