import re
import subprocess
import sys
from pathlib import Path

import pytest
from installer import places

from tests.support.system import ROOT, tool

UNIT = (ROOT / "systemd/edgesight.service").read_text()


@pytest.fixture
def unit(tmp_path):
    """`verify` wants the programs and the manual to exist, so this copy names the ones here."""
    text = UNIT.replace(f"{places.CURRENT}/bin", str(Path(sys.executable).parent))
    path = tmp_path / "edgesight.service"
    path.write_text(text.replace(str(places.CURRENT), str(ROOT)))
    return path


def analyse(*arguments):
    return subprocess.run([tool("systemd-analyze"), *arguments], capture_output=True, text=True)


def test_systemd_finds_no_fault(unit):
    verdict = analyse("verify", "--recursive-errors=no", unit)
    assert (verdict.returncode, verdict.stdout + verdict.stderr) == (0, "")


def test_exposure_is_low(unit):
    report = analyse("security", "--offline=true", unit).stdout
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 2.5


def test_the_unit_and_the_installer_agree_on_places():
    assert f"ExecStart={places.CURRENT}/bin/edgesight run -c {places.CONFIG}\n" in UNIT
    assert f"EDGESIGHT_MIRROR={places.MODELS}\n" in UNIT
    assert f"StateDirectory={places.STATE.name}\n" in UNIT
    assert f"CacheDirectory={places.CACHE.name}\n" in UNIT


def test_the_launcher_and_the_installer_agree_on_places():
    launcher = (ROOT / "scripts/installer/launcher.sh").read_text()
    named = set(re.findall(r"/(?:etc|opt)/[\w/]+", launcher))
    assert named == set(map(str, [places.MODELS, places.CURRENT / "bin/edgesight"]))
