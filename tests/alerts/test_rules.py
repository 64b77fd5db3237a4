"""Which events raise an alert, and how it reaches a phone."""

from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest

from edgesight.alerts import notifier
from edgesight.alerts.hours import is_between
from edgesight.alerts.notifier import Notifier
from edgesight.alerts.rules import AlertRules
from edgesight.cameras.frame import Frame, RgbPicture
from edgesight.config.loading import config_from_table
from edgesight.config.patches import patched, refuse_local_keys
from edgesight.device.state import DeviceState, Feed
from edgesight.errors import InputError
from edgesight.service.preflight import check_files
from edgesight.values.results import Classification, Report
from tests.alerts.phone import TOKEN, Phone
from tests.mqtt.device import CAMERA, crossing, event
from tests.support.marker import MARKER, polygon_of, shows_marker
from tests.support.system import wait_for

PORCH = CAMERA | {
    "labels": ["person", "cat"],
    "lines": {"gate": CAMERA["lines"]["gate"] | {"names": {"left_to_right": "in"}}},
    "states": {"door": {"classes": ["open", "shut"], "examples": "00c0ffee"}},
    "refine": {"who": {"model": "inat-birds"}},
}
FRAME = Frame(RgbPicture(np.full((48, 64, 3), MARKER, np.uint8)), 0, 0.0, 0.0)
ENTER = event("enter", zone="steps", arrived=True)


class House(ExitStack):
    def __init__(self, folder, camera=PORCH, **rule):
        super().__init__()
        tables = {"device": {"state_dir": "."}, "cameras": {"porch": camera}, "alerts": {"bell": rule}}
        self.state = DeviceState(config_from_table(tables, folder))
        self.state.start()
        self.notifier = Notifier(self.state)
        self._sinks = AlertRules(self.state), self.state, self.notifier
        self.callback(self.state.close)
        self.callback(self.notifier.close)

    def alerts(self, *events, age=0.0):
        """The messages that these raise, one event to a frame."""
        raised = []
        for each in events:
            report = Report(events=(each,), age=age)
            for sink in self._sinks:
                report = sink.take(Feed("porch"), FRAME, report)
            raised += [each.message for each in report.events if each.type == "alert"]
        return raised


def door(previous, label):
    return event("state", None, state="door", previous=previous, label=label)


def answer(label, track="a"):
    return event("refine", track, refine="who", classes=(Classification(label, 0, 0.9),))


@pytest.mark.parametrize(
    ("rule", "events", "messages"),
    [
        ({}, [event(arrived=True), ENTER, event(track="b", arrived=False)], ["Person arrived"]),
        ({"zone": "steps"}, [ENTER, event("leave", zone="steps"), ENTER], ["Person entered steps"]),
        ({"zone": "steps"}, [replace(ENTER, arrived=False), replace(ENTER, track="b", zone="lawn")], []),
        (
            {"zone": "steps", "labels": ["Cat"]},
            [ENTER, replace(ENTER, track="b", label="cat")],
            ["Cat entered steps"],
        ),
        (
            {"line": "gate", "direction": "in"},
            [crossing("right_to_left"), *[crossing(name="in")] * 2],
            ["Person crossed gate: in"],
        ),
        ({"modes": ["Away"]}, [event(arrived=True)], []),
        (
            {"refine": "who", "labels": ["postman"]},
            [answer("stranger"), answer("postman", "b")],
            ["Person: postman"],
        ),
        ({"refine": "who"}, [event(arrived=False), answer("postman")], []),
        ({"state": "door"}, [door("unknown", "open"), door("open", "unknown"), door("unknown", "open")], []),
        ({"state": "door"}, [door("shut", "unknown"), door("unknown", "open")], ["door is open"]),
        (
            {"state": "door", "labels": ["open"]},
            [door("shut", "open"), door("open", "shut")] * 2,
            ["door is open"] * 2,
        ),
        (
            {"cooldown": 60},
            [replace(event(track=f"t{n}"), position=n) for n in (0, 59, 61)],
            ["Person arrived"] * 2,
        ),
    ],
)
def test_a_rule_fires_once_for_a_visit_and_never_for_what_was_there(tmp_path, rule, events, messages):
    with House(tmp_path, **rule) as house:
        assert house.alerts(*events) == messages
        assert house.alerts(event(track="old file"), age=3600) == []


def test_an_alert_is_not_counted_as_another_crossing(tmp_path):
    with House(tmp_path, line="gate") as house:
        assert house.alerts(crossing())
        assert house.state.line_totals("porch")["gate"]["left_to_right"] == 1


def test_the_mode_and_the_cooldown_outlast_a_restart(tmp_path):
    with House(tmp_path, modes=["holiday"], cooldown=600) as house:
        house.state.set_mode(" Holiday\n")
        assert house.alerts(event())
        with pytest.raises(InputError, match="home, away, night, holiday"):
            house.state.set_mode("party")
    for cooldown, count in ((600, 0), (0.001, 1)):
        with House(tmp_path, modes=["holiday"], cooldown=cooldown) as house:
            assert len(house.alerts(event(track="b"))) == count


@pytest.mark.parametrize(
    ("moment", "between", "location", "is_inside"),
    [
        ("2026-03-01 23:00", ("22:00", "6:30"), None, True),
        ("2026-03-01 06:30", ("22:00", "6:30"), None, False),
        ("2026-03-01 12:00", ("08:00", "08:00"), None, True),
        ("2026-06-21 21:50", ("sunset", "06:30"), (52.4, 4.9), False),  # it sets at 22:06 in Amsterdam
        ("2026-06-21 22:20", ("sunset", "06:30"), (52.4, 4.9), True),
        ("2026-12-21 16:45", ("sunset", "sunrise"), (52.4, 4.9), True),
        ("2026-12-21 11:00", ("sunset", "sunrise"), (78.2, 15.6), True),
        ("2026-12-21 11:00", ("sunrise", "sunset"), (78.2, 15.6), False),
        ("2026-06-21 00:30", ("sunset", "sunrise"), (78.2, 15.6), False),
    ],
)
def test_hours_go_by_the_local_clock_or_the_sun(in_zone, moment, between, location, is_inside):
    in_zone("Europe/Amsterdam")
    assert is_between(datetime.fromisoformat(moment).timestamp(), between, location) == is_inside


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"camera": "proch"}, 'did you mean "porch"'),
        ({"zone": "lawn"}, 'has no zone "lawn"'),
        ({"zone": "steps", "line": "gate"}, "no other place"),
        ({"on": "dwell"}, "needs a `dwell` time"),
        ({"line": "gate", "direction": "up"}, "no such direction"),
        ({"labels": ["dog"]}, 'never reports "dog"'),
        ({"state": "door", "labels": ["opne"]}, 'did you mean "open"'),
        ({"between": ["sunset", "06:30"]}, "need `location`"),
        ({"between": ["25:00", "06:30"]}, "expected two times"),
        ({"modes": []}, "at least one"),
        ({"notify": [f"nosuch://{TOKEN}"]}, "Apprise doesn't take"),
    ],
)
def test_a_rule_that_could_never_fire_is_refused(tmp_path, caplog, rule, words):
    tables = {"cameras": {"porch": PORCH}, "alerts": {"bell": rule}}
    with pytest.raises(InputError, match=words) as refusal:
        config_from_table(tables, tmp_path, check=check_files)
    assert TOKEN not in str(refusal.value) + caplog.text


def test_an_alert_follows_a_rename_from_outside_and_can_name_no_file():
    table = {"cameras": {"porch": CAMERA}, "alerts": {"bell": {"camera": "porch", "zone": "steps"}}}
    patch = {"cameras": {"porch": None, "door": CAMERA | {"zones": {"mat": CAMERA["zones"]["steps"]}}}}
    assert patched(table, patch)["alerts"] == {"bell": {"camera": "door", "zone": "mat"}}
    refuse_local_keys(
        table, {"alerts": {"bell": {"notify": ["ntfys://a.example/b?click=https://c.example/d"]}}}
    )
    with pytest.raises(InputError, match="only in the config file"):
        refuse_local_keys(
            table, {"alerts": {"bell": {"notify": ["msteams://a/b/c?template=%2Fetc%2Fpasswd"]}}}
        )


@pytest.mark.slow
def test_a_notification_outlasts_an_outage_and_a_restart_and_holds_up_no_other(tmp_path, caplog, monkeypatch):
    with Phone() as phone, Phone() as other:
        phone.is_down, urls = True, [phone.url, other.url]
        with House(tmp_path, notify=urls) as house:
            house.alerts(event())
            (prompt,) = other.wait(1)
            assert (prompt["title"], prompt["message"], shows_marker(prompt["picture"])) == (
                "porch",
                "Person arrived",
                True,
            )
            problem = wait_for(lambda: house.notifier.stats().problem)
        stored = b"".join(path.read_bytes() for path in (tmp_path / "notifications").iterdir())
        assert "bell can't notify its json target" in problem
        assert TOKEN not in problem + caplog.text + stored.decode()

        monkeypatch.setattr(notifier, "FRESH_SECONDS", 0)
        masked = PORCH | {"privacy_masks": [[list(p) for p in polygon_of((0, 0, 1, 1))]]}
        with House(tmp_path, masked, notify=urls) as house:
            wait_for(lambda: house.notifier.stats().problem)
            phone.is_down = False
            (late,) = phone.wait(1)
            wait_for(lambda: not house.notifier.stats().problem)
        assert late["message"].startswith("Person arrived (late: at ")
        assert (shows_marker(late["picture"]), len(other.received)) == (False, 1)
        assert list((tmp_path / "notifications").iterdir()) == []
