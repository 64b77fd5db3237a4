"""An installed copy works away from the checkout. It borrows this environment's libraries."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.daemon import BASE, Daemon
from tests.support.scene import still_life
from tests.support.system import ROOT, tool

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]


def from_wheel(folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def from_git(folder):
    tool("git")
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("origin", [from_wheel, from_git])
def test_an_installed_copy_runs(origin, tmp_path, monkeypatch, broker, subscriber, colour_model):
    monkeypatch.chdir(tmp_path)
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": venv}))
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run(
        [*PIP, "--python", venv, "install", *OFFLINE, "--ignore-installed", origin(tmp_path)], check=True
    )
    program = venv / "bin/edgesight"
    where = subprocess.check_output(
        [venv / "bin/python", "-c", "import edgesight; print(edgesight.__file__)"]
    )
    assert where.decode().startswith(str(site))
    assert (site / "edgesight/web/static/index.html").is_file()

    picture = still_life(tmp_path / "a.jpg")
    line = subprocess.check_output([program, "infer", "--model", colour_model["path"], picture])
    assert json.loads(line)["detections"][0]["label"] == "red"

    config = Daemon(tmp_path, broker.port, models={"m": colour_model}, cameras={"c": {"source": picture}})
    subprocess.run([program, "run", "-c", config.config_path], check=True)
    assert subscriber.wait(f"{BASE}/c/result").json["detections"][0]["label"] == "red"
