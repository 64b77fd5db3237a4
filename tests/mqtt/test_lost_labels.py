"""A camera's entities follow its model's labels."""

from tests.support.daemon import BASE
from tests.support.networks import fixed_answers, ssd_rows
from tests.support.scene import still_life
from tests.support.system import wait_for


def test_entities_go_with_the_labels_that_a_new_model_lacks(run_daemon, subscriber, colour_model, tmp_path):
    def discovery():
        return "".join({got.topic: got.text for got in subscriber.received("homeassistant/#")}.values())

    cameras = {"c": {"source": still_life(tmp_path / "red.jpg"), "loop": True}}
    daemon = run_daemon(models={"m": colour_model}, cameras=cameras)
    subscriber.wait_latest(red := f"{BASE}/c/count/red", "1", seconds=90)
    wait_for(lambda: red in discovery())
    parcels = fixed_answers(tmp_path / "parcels.tflite", ssd_rows(), labels=["parcel"], mean=0, std=255)
    daemon.reload(
        models={"m": {"path": parcels, "backends": ["xnnpack"], "optimize": False}}, cameras=cameras
    )
    subscriber.wait(red, lambda got: not got.payload, seconds=90)
    wait_for(lambda: red not in discovery())
