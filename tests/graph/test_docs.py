import re
import tomllib

import pytest

from edgesight import graph as g
from tests.support.daemon import BASE
from tests.support.scene import still_life
from tests.support.system import ROOT

PAGE = (ROOT / "docs/graph.md").read_text()


def examples(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.mark.slow
def test_the_examples_end_in_a_model_that_the_daemon_runs(run_daemon, subscriber, tmp_path, monkeypatch):
    (folder := tmp_path / "reader").mkdir()
    monkeypatch.chdir(folder)
    exec("\n".join(examples("python")), {})
    still_life(folder / "boiler.jpg", "green")
    run_daemon(folder="reader", **tomllib.loads(examples("toml")[0]))
    subscriber.wait_latest(f"{BASE}/boiler/class", "green", seconds=120)


def test_the_page_names_all_of_the_api():
    assert [name for name in g.__all__ if name != "Tensor" and f"`{name}`" not in PAGE] == []
