"""Corals that come and go under the real daemon, as a subscriber sees it."""

import pytest

from tests.accelerators.testbed import APEX, EGYPTIAN_CAT, WARM, apex_record
from tests.support.daemon import BASE
from tests.support.samples import sample
from tests.support.system import wait_for

pytestmark = pytest.mark.slow


SECONDS = 90


@pytest.fixture
def tables(cpu_model, tpu_model):
    """A camera for each model. The config names only the CPU file."""

    def tables(**models):
        still = {"source": sample("cat.bmp"), "loop": True, "motion": False, "fps": 10}
        return {
            "models": {name: {"path": cpu_model, "optimize": False, **keys} for name, keys in models.items()},
            "cameras": {name: still | {"model": name} for name in models},
        }

    return tables


@pytest.fixture
def start(machine, run_daemon, tables):
    return lambda **models: run_daemon(**tables(**models))


@pytest.fixture
def wait_on(subscriber):
    """Waits for a new result from a backend and checks it. Gives the stats once they say so too."""

    def wait_on(backend, model="cats", workers=1):
        subscriber.messages.clear()
        result = subscriber.wait(
            f"{BASE}/{model}/result", lambda got: got.json["backend"] == backend, seconds=SECONDS
        )
        assert result.json["classes"][0]["class_id"] == EGYPTIAN_CAT
        wanted = {"backend": backend, "workers": workers}.items()
        return subscriber.wait(
            f"{BASE}/stats", lambda got: wanted <= got.json["models"][model].items(), seconds=SECONDS
        ).json

    return wait_on


def test_auto_moves_to_a_late_coral_off_it_when_it_is_unplugged_and_back(machine, start, wait_on):
    daemon = start(cats={})
    wait_on("xnnpack")

    machine.plug_usb()  # cold
    wait_on("edgetpu")

    machine.unplug_usb()
    assert "edgetpu: no Coral is connected" in wait_on("xnnpack")["models"]["cats"]["reason"]
    assert "edgetpu: no Coral is connected" in daemon.log

    machine.plug_usb()
    wait_on("edgetpu")
    assert daemon.stop() == 0


def test_frames_are_spread_over_two_corals_and_one_carries_on_alone(machine, start, wait_on):
    cold, warm = machine.plug_usb(1), machine.plug_usb(2, WARM)
    start(cats={"backends": ["edgetpu"]})
    wait_on("edgetpu", workers=2)
    before = len(machine.calls("invoke"))
    wait_for(lambda: all(machine.calls("invoke")[before:].count(port) > 2 for port in (cold, warm)))

    machine.unplug_usb(1)
    wait_on("edgetpu", workers=1)
    wait_on("edgetpu", workers=1)  # a result from after the loss, too
    assert machine.calls("invoke")[-1] == warm


def test_a_pinned_model_has_its_coral_and_a_third_falls_back_to_the_cpu(machine, start, wait_on):
    usb = machine.plug_usb()
    machine.add(apex_record(millidegrees=61_500))
    listed = {"backends": ["edgetpu", "xnnpack"]}
    start(first=listed, pinned=listed | {"edgetpu_devices": ["pci:0"]}, third=listed)
    wait_on("edgetpu", "first")
    wait_on("edgetpu", "pinned")
    stats = wait_on("xnnpack", "third")
    assert "no Coral is spare: pci:0 runs pinned, usb:0 runs first" in stats["models"]["third"]["reason"]
    assert set(machine.calls("open")) == {usb, APEX}
    assert stats["temperatures"]["pci:0"] == 61.5


def test_a_reload_that_adds_a_model_gives_each_coral_one_owner(machine, start, tables, wait_on):
    first, second = machine.plug_usb(1), machine.plug_usb(2)
    listed = {"backends": ["edgetpu", "xnnpack"]}
    daemon = start(cats=listed)
    wait_on("edgetpu", workers=2)

    daemon.reload(**tables(dogs=listed, cats=listed))
    wait_on("edgetpu", "dogs")
    wait_on("edgetpu", "cats")
    before = len(machine.calls("invoke"))
    wait_for(lambda: set(machine.calls("invoke")[before:]) == {first, second})
    assert "in use" not in daemon.log

    daemon.reload(**tables(cats=listed))
    wait_on("edgetpu", workers=2)


def test_a_usb_coral_has_time_to_open_again_after_a_hang(machine, start, wait_on, monkeypatch):
    monkeypatch.setenv("STAND_IN_SLOW", "1")
    coral = machine.plug_usb()
    daemon = start(cats={"backends": ["edgetpu", "xnnpack"], "deadline": 1.5})
    wait_on("edgetpu")
    (machine.root / "hang").touch()
    daemon.wait_log("it hung")
    wait_on("edgetpu")
    assert machine.calls("open") == [coral, coral]
    assert "runs on xnnpack" not in daemon.log
