"""The benchmarks' instruments. No figure of the daemon's is judged here."""

import os
import subprocess
import sys

import pytest

from benchmarks import clips
from benchmarks.figure import Figure, middle
from benchmarks.rig import Rig
from benchmarks.usage import Measured
from tests.support.samples import SSD, sample
from tests.support.system import ROOT, wait_for

LEAVE_A_BUSY_ORPHAN = """
import os, time
if os.fork() == 0:
    while time.process_time() < 0.3:
        pass
"""
SKIPPING_TESTS = """
import pytest
from tests.support.system import tool

@pytest.mark.parametrize("number", range(42))
def test(number):
    tool(f"absent-{number}") if number < 2 else pytest.skip(f"can't download {number}.tflite")
"""
HOLD_50_MB_IN_A_CHILD = """
import os, sys
if os.fork() == 0:
    held = b"x" * 50_000_000
sys.stdin.read()
"""


@pytest.mark.slow
def test_a_child_that_outlives_the_command_is_counted():
    measured = Measured([sys.executable, "-c", LEAVE_A_BUSY_ORPHAN])
    assert measured.wait() == 0
    assert measured.cpu_seconds >= 0.3


def test_memory_takes_in_children():
    measured = Measured([sys.executable, "-c", HOLD_50_MB_IN_A_CHILD], stdin=subprocess.PIPE)
    with measured.process.stdin:
        wait_for(lambda: measured.memory_mb() > 50)
    measured.wait()


def test_several_runs_give_their_median_and_spread():
    figure = middle([Figure("work", value, most=0.6) for value in (0.9, 0.5, 0.7)])
    assert (figure.text, figure.holds) == ("0.70 (0.50 to 0.90)", False)
    assert not middle([Figure("found", value, least=True) for value in (True, False, True)]).holds


@pytest.mark.slow
def test_the_daemon_and_both_baselines_run(tmp_path):
    rig, clip = Rig(tmp_path), clips.visits_1080p(tmp_path, 1)
    run = rig.play(clip, False, fps=0, motion=False)
    assert [result.json["frame"] for result in run.results] == list(range(10))
    assert run.cpu_seconds > 0
    assert rig.baseline("plain_loop.py", clip, sample(SSD)) > 0
    assert rig.baseline("decode_only.py", clip) > 0


@pytest.mark.slow
def test_skips_are_summed_up_by_kind(tmp_path):
    (tmp_path / "test_skips.py").write_text(SKIPPING_TESTS)
    options = ["-c", ROOT / "pyproject.toml", "-p", "tests.conftest"]
    command = [sys.executable, "-m", "pytest", *options, tmp_path]
    env = os.environ | {"EDGESIGHT_NO_SKIPS": ""}
    output = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=env).stdout
    downloads, tools, after = output.partition("lists each)")[2].splitlines()[1:4]
    assert not after.strip() or "42 skipped" in after
    assert "SKIPPED" not in output
    assert downloads.split()[:3] == ["40", "need", "a"]
    assert "2 need what isn't installed: absent-0, absent-1" in tools
