"""What a subscriber sees of a backend's failures."""

import pytest

from tests.inference.parts import CLASSIFIER, EGYPTIAN_CAT, is_gone
from tests.support.daemon import BASE
from tests.support.samples import sample
from tests.support.system import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def daemon_on(run_daemon, plugin):
    def run(backends, **options):
        model = {
            "path": sample(CLASSIFIER),
            "backends": backends,
            "deadline": 2,
            "optimize": False,
            "threshold": 0.2,
        }
        return run_daemon(
            plugins={"npu": {"library": plugin, "options": options}},
            models={"pets": model},
            cameras={"porch": {"source": sample("cat.bmp"), "loop": True, "fps": 5, "motion": False}},
        )

    return run


def wait_for_result(subscriber, backend):
    return subscriber.wait(f"{BASE}/porch/result", lambda got: got.json["backend"] == backend, seconds=60)


@pytest.mark.parametrize(("mode", "cause"), [("abort", "transfer failed"), ("hang", "it hung")])
def test_results_go_on_when_a_plugin_fails_in_service(daemon_on, subscriber, tmp_path, mode, cause):
    fault = tmp_path / "fault"
    daemon = daemon_on(["npu", "xnnpack"], mode=mode, when=fault)
    wait_for_result(subscriber, "npu")
    fault.touch()
    assert wait_for_result(subscriber, "xnnpack").json["classes"][0]["class_id"] == EGYPTIAN_CAT
    stats = subscriber.wait(
        f"{BASE}/stats", lambda got: got.json["models"]["pets"].get("backend") == "xnnpack"
    )
    assert cause in stats.json["models"]["pets"]["reason"]
    assert cause in daemon.log

    workers = daemon.children()
    daemon.kill()
    wait_for(lambda: all(map(is_gone, workers)))


def test_the_daemon_waits_for_its_only_backend(daemon_on, subscriber, tmp_path):
    (fault := tmp_path / "fault").touch()
    daemon = daemon_on(["npu"], mode="segfault", when=fault)
    daemon.wait_log("npu: it died of SIGSEGV")
    assert not subscriber.received(f"{BASE}/porch/result")
    fault.unlink()
    wait_for_result(subscriber, "npu")
    assert daemon.stop() == 0
