import subprocess
from contextlib import contextmanager
from os import environ

from tests.support.samples import SSD, sample
from tests.support.system import EDGESIGHT, edgesight, free_port


@contextmanager
def demo_lines(env):
    command = [*EDGESIGHT, "demo", "--seconds", "60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environ | env) as demo:
        try:
            yield demo.stdout
        finally:
            demo.terminate()
            demo.stdout.read()
    assert demo.returncode == 0


def test_the_sample_clip_shows_a_person():
    sample(SSD), sample("one_by_one.mp4")
    with demo_lines({}) as lines:
        assert "http://127.0.0.1:" in next(lines)
        assert any("edgesight/demo/camera/event" in line and "START person" in line for line in lines)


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


def test_it_ends_by_itself():
    sample(SSD)
    done = edgesight("demo", "--seconds", 1, "--source", sample("pets09_s2l1.avi"))
    assert done.returncode == 0
    assert "camera/result" in done.stdout
