"""A camera's entities follow its model's labels."""

import pytest

from tests.support.daemon import BASE
from tests.support.networks import fixed_answers, ssd_rows
from tests.support.scene import still_life
from tests.support.system import wait_for


@pytest.mark.slow
def test_entities_go_with_the_labels_that_a_camera_loses(run_daemon, subscriber, colour_model, tmp_path):
    def discovery():
        return "".join({got.topic: got.text for got in subscriber.received("homeassistant/#")}.values())

    cameras = {"c": {"source": still_life(tmp_path / "red.jpg"), "loop": True}}
    daemon = run_daemon(models={"m": colour_model}, cameras=cameras)
    subscriber.wait_latest(red := f"{BASE}/c/count/red", "1", seconds=90)
    wait_for(lambda: red in discovery())
    daemon.reload(models={"m": colour_model}, cameras={"c": cameras["c"] | {"groups": {"warm": ["red"]}}})
    subscriber.wait_latest(warm := f"{BASE}/c/count/warm", "1", seconds=90)
    wait_for(lambda: warm in discovery() and red not in discovery())
    parcels = fixed_answers(tmp_path / "parcels.tflite", ssd_rows(), labels=["parcel"], mean=0, std=255)
    daemon.reload(
        models={"m": {"path": parcels, "backends": ["xnnpack"], "optimize": False}}, cameras=cameras
    )
    for topic in (red, warm):
        subscriber.wait(topic, lambda got: not got.payload, seconds=90)
    wait_for(lambda: warm not in discovery())
