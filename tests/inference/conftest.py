import logging
from contextlib import ExitStack

import pytest

from edgesight.config.schema import Config, ModelConfig, PluginConfig
from edgesight.inference.predictor import Predictor
from edgesight.plumbing.files import cache_folder
from edgesight.plumbing.isolation import ChildProcess
from tests.inference.parts import CLASSIFIER
from tests.support.plugins import build_plugin
from tests.support.samples import sample


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, caplog):
    """No test inherits another's verdicts."""
    folder = tmp_path / "cache"
    folder.mkdir()
    (folder / "downloads").symlink_to(cache_folder() / "downloads")
    monkeypatch.setenv("CACHE_DIRECTORY", str(folder))
    caplog.set_level(logging.INFO)
    return folder


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    return build_plugin(tmp_path_factory.mktemp("plugin"))


@pytest.fixture
def npu(plugin):
    """A config in which the backend "npu" is the test plugin, with these options."""
    return lambda **options: Config(plugins={"npu": PluginConfig(library=plugin, options=options)})


@pytest.fixture
def start():
    """A started predictor on these backends. It runs a small classifier, unchanged, unless told otherwise."""

    def started(*backends, config=None, ready=True, **keys):
        keys = {"path": sample(CLASSIFIER), "optimize": False, "threshold": 0.2, "threads": 1} | keys
        settings = ModelConfig(backends=backends or ("auto",), **keys)
        predictor = stack.enter_context(Predictor("pets", settings, config or Config()))
        if ready:
            predictor.wait_ready()
        return predictor

    with ExitStack() as stack:
        yield started


@pytest.fixture
def children(monkeypatch):
    """Every child process that is started from now on."""
    started, start_child = [], ChildProcess.__init__

    def note(child, *arguments):
        start_child(child, *arguments)
        started.append(child)

    monkeypatch.setattr(ChildProcess, "__init__", note)
    return started
