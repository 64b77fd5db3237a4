import os
import pty
import re
import subprocess
import termios
from contextlib import contextmanager, suppress

import pytest

from tests.support.samples import YOLOX, sample
from tests.support.system import EDGESIGHT, edgesight, free_port

pytestmark = pytest.mark.slow


@contextmanager
def demo_lines(env):
    command = [*EDGESIGHT, "demo", "--seconds", "60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | env) as demo:
        try:
            yield demo.stdout
        finally:
            demo.terminate()
            demo.stdout.read()
    assert demo.returncode == 0


def test_the_sample_clip_shows_a_person():
    sample(YOLOX), sample("one_by_one.mp4")
    with demo_lines({}) as lines:
        assert "http://127.0.0.1:" in next(lines)
        assert re.fullmatch(r"\d\d:\d\d:\d\d START person \w+\n", next(lines))


def test_with_no_download_the_self_test_runs(tmp_path):
    dead_end = f"http://127.0.0.1:{free_port()}"
    offline = {
        "CACHE_DIRECTORY": str(tmp_path),
        "EDGESIGHT_MIRROR": "",
        "https_proxy": dead_end,
        "no_proxy": "",
    }
    with demo_lines(offline) as lines:
        assert "No download is reachable" in next(lines)
        assert any("CROSS red" in line and "left_to_right" in line for line in lines)


def test_it_ends_by_itself_with_a_summary_of_what_it_printed():
    sample(YOLOX)
    done = edgesight("demo", "--seconds", 3, "--source", sample("pets09_s2l1.avi"))
    assert done.returncode == 0
    assert "edgesight/demo" not in done.stdout
    assert f"Tracks: {done.stdout.count(' START ')} (person: " in done.stdout.partition("Summary")[2]


def test_raw_prints_every_topic():
    sample(YOLOX)
    done = edgesight("demo", "--raw", "--seconds", 1, "--source", sample("pets09_s2l1.avi"))
    assert "edgesight/demo/camera/result" in done.stdout


def test_on_a_terminal_the_pages_address_comes_back_after_every_event():
    sample(YOLOX)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [*EDGESIGHT, "demo", "--seconds", "3", "--source", sample("pets09_s2l1.avi")]
    shown = b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal), suppress(OSError):
        os.close(terminal)
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    after_each = shown.split(b" START ")[1:]
    assert after_each and all(b"Live page: http://127.0.0.1:" in part for part in after_each)
