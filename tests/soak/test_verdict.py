"""The soak's checks must be able to fail."""

import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from edgesight.drawing import encode_jpeg
from tests.soak import verdict
from tests.soak.page import DRAWN, picture_fault
from tests.soak.records import DozeRecord
from tests.soak.rig import QUIET, Usage
from tests.support.broker import Message
from tests.support.daemon import BASE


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


def change(seq, previous, label):
    return {"id": f"a-{seq}", "seq": seq, "type": "state", "previous": previous, "label": label}


CLOSES, OPENS = change(1, "unknown", "closed"), change(2, "closed", "open")
CROSSES = {"id": "a-3", "type": "cross", "line": "gate"}


@pytest.mark.parametrize(
    ("heard", "topic", "complaint"),
    [
        ([CLOSES, CLOSES, OPENS], "open", None),
        ([CLOSES, OPENS], "closed", "its topic says closed"),
        ([CLOSES], "closed", "never open"),
        ([CLOSES, OPENS, change(3, "unknown", "open")], "open", "seq 3 takes it from unknown"),
    ],
)
def test_faults_of_a_state_are_found(heard, topic, complaint):
    retained = {f"{BASE}/{QUIET}/state/door": SimpleNamespace(text=topic)}
    assert_complains(verdict.check_state(heard, retained), complaint)


@pytest.mark.parametrize(
    ("dozing", "heard", "since", "complaint"),
    [
        ([True, False], [OPENS, CROSSES, CLOSES], 0, None),
        ([False, False], [OPENS, CROSSES, CLOSES], 0, "didn't doze and wake"),
        ([True, True], [OPENS, CROSSES, CLOSES], 0, "didn't doze and wake"),
        ([True, False], [OPENS, CROSSES, CLOSES], 2, "didn't doze and wake"),
        ([True, False], [OPENS, CLOSES], 0, "reported no visit"),
        ([True, False], [OPENS, CROSSES], 0, "no longer reports its door closed"),
    ],
)
def test_faults_of_dozing_are_found(dozing, heard, since, complaint):
    doze = DozeRecord()
    for moment, is_dozing in enumerate(dozing):
        doze.note({"online": True, "dozing": is_dozing, "dozed": 9}, moment)
    messages = [Message(f"{BASE}/{QUIET}/event", json.dumps(each).encode(), 1, False, 3) for each in heard]
    assert_complains(verdict.check_dozing(doze, messages, since), complaint)


@pytest.mark.parametrize(
    ("record", "event", "complaint"),
    [
        ({}, {"picture": "a.jpg"}, None),
        ({"largest": 101}, {"picture": "a.jpg"}, "101 bytes of 100"),
        ({"pruned": 0}, {"picture": "a.jpg"}, "none was pruned"),
        ({"faults": ["a.jpg is no JPEG"]}, {"picture": "a.jpg"}, "no JPEG"),
        ({}, {}, "only 0 of 1"),
    ],
)
def test_faults_of_pictures_are_found(record, event, complaint):
    sound = {"clips": 1, "faults": [], "fetched": ["a.jpg"], "pruned": 1, "largest": 100, "quota": 100}
    assert_complains(verdict.check_pictures(SimpleNamespace(**sound | record), [event]), complaint)


def test_a_picture_that_is_unmasked_or_empty_is_found():
    pixels = np.full((100, 100, 3), 110, np.uint8)
    assert "privacy mask" in picture_fault(encode_jpeg(pixels), is_whole_frame=True)
    assert picture_fault(b"", is_whole_frame=False) == "is no JPEG"
    pixels[90:] = 0
    assert picture_fault(encode_jpeg(pixels), is_whole_frame=True) is None


@pytest.mark.parametrize(
    ("saves", "zone", "complaint"),
    [
        (["saved", "saved", "disk full"], DRAWN, None),
        (["saved", "saved", "disk full"], "left", "nothing entered"),
        (["saved", "cut short", "disk full"], DRAWN, "saved nothing"),
        (["saved", "saved"], DRAWN, "full disk"),
    ],
)
def test_edits_that_were_not_exercised_are_found(saves, zone, complaint):
    assert_complains(verdict.check_edits(Counter(saves), [ENTER | {"zone": zone}]), complaint)


def assert_complains(found, complaint):
    found = list(found)
    assert len(found) == bool(complaint), found
    assert all(complaint in each for each in found), found


def test_a_missing_or_repeated_alert_is_found():
    crossing, first, second = (
        event | {"camera": QUIET, "line": "gate", "alert": "visitor"}
        for event in events("cross", "alert", "alert")
    )
    phone = [{"picture": b"jpeg"}]
    assert list(verdict.check_alerts([crossing, first], phone)) == []
    for heard, notified in (([crossing], phone), ([crossing, first, second], phone), ([crossing, first], [])):
        assert len(list(verdict.check_alerts(heard, notified))) == 1
