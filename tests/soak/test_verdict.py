"""The soak's checks must be able to fail."""

import pytest

from tests.soak import verdict
from tests.soak.rig import Usage


def events(*kinds):
    common = {"camera": "c", "track": "t", "zone": "z", "age": 0}
    return [common | {"id": f"a-{seq}", "seq": seq, "type": kind} for seq, kind in enumerate(kinds, 1)]


START, ENTER, LEAVE, END = WHOLE = events("start", "enter", "leave", "end")


def test_a_repeat_is_no_fault():
    heard = [START, ENTER, START | {"age": 3}, ENTER, LEAVE, END]
    assert [*verdict.check_delivery(heard, 4), *verdict.check_tracks(heard)] == []


@pytest.mark.parametrize(
    ("heard", "complaint"),
    [
        ([START, LEAVE, END], "never came, from seq 2"),
        (WHOLE[:3], "never came, from seq 4"),
        ([*WHOLE, END | {"id": "b-4"}], "two ids"),
        ([START, LEAVE, ENTER, END], "out of order"),
        ([*WHOLE, END | {"track": "u"}], "differ"),
        ([*WHOLE, END | {"age": 3600}], "has an age"),
    ],
)
def test_faults_of_delivery_are_found(heard, complaint):
    (found,) = verdict.check_delivery(heard, 4)
    assert complaint in found


@pytest.mark.parametrize("story", ["start", "end", "start start end", "start enter end", "start end cross"])
def test_broken_tracks_are_found(story):
    assert list(verdict.check_tracks(events(*story.split())))


def test_a_leak_is_found_and_a_spike_is_not():
    usages = [Usage(memory_mb=90 + 2 * turn, descriptors=30, threads=12, processes=2) for turn in range(9)]
    usages[-1] = usages[-1]._replace(threads=15)
    assert list(verdict.check_flat(usages)) == ["memory_mb grew from 92 to 104"]
