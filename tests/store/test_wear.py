"""How much is written to the SD card. `pytest -s` prints the figures."""

from contextlib import contextmanager

import psutil
import pytest

from tests.mqtt.device import CAMERA, Device, crossing, event
from tests.support.system import wait_for

pytestmark = pytest.mark.slow


ZONE = CAMERA["zones"]["steps"]
BUSY = CAMERA | {"labels": ["person", "car", "cat", "dog"], "zones": dict.fromkeys(["steps", "a", "b"], ZONE)}
VISITS = 30


@contextmanager
def counting_writes():
    """Yields a list, which is given the bytes asked for, and those that the kernel counts for the disk."""
    written, before = [], psutil.Process().io_counters()
    yield written
    after = psutil.Process().io_counters()
    written += [after.write_chars - before.write_chars, after.write_bytes - before.write_bytes]


def cameras(count):
    return dict.fromkeys(["porch", *(f"camera {number}" for number in range(1, count))], BUSY)


def wait_idle(device):
    wait_for(lambda: device.drain(30) and not device._session.outbox.needs_saving)


@pytest.mark.parametrize("count", [1, 64])
def test_an_event_writes_16_kb_at_most(broker, start_device, count):
    device = start_device(broker, cameras=cameras(count))
    wait_idle(device)
    visit = [event(), event("enter", zone="steps"), crossing(), event("leave", zone="steps"), event("end")]
    with counting_writes() as written:
        for each in visit * VISITS:
            device.tell(each)
            device.settle()
            device._session.writer._next_idle_save = 0  # each removal is saved alone, as when events are rare
            device._session.writer._wakeup.set()
            wait_idle(device)
    asked, to_disk = (total / len(visit) / VISITS for total in written)
    print(
        f"{count} cameras: {asked / 1000:.1f} KB asked for an event, and {to_disk / 1000:.1f} KB to the disk"
    )
    # The second figure depends on the file system. Each of two commits also rewrites the block it began in.
    assert 0 < asked <= 16_000 - 2 * 4096


def test_writes_at_start_grow_no_faster_than_the_cameras(broker, tmp_path):
    totals = {}
    for count in (8, 64):
        folder = tmp_path / str(count)
        with counting_writes() as written, Device(broker.port, folder, cameras=cameras(count)) as device:
            wait_idle(device)
        totals[count] = written[0]
        print(f"{count} cameras: {written[1] / 1000:.0f} KB to the disk at start")
    assert totals[64] <= 8.5 * totals[8]
