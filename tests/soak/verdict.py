"""What must be true after a soak. Each check yields the ways in which it isn't."""

import re
from collections import Counter
from statistics import median_high, median_low

from edgesight.values.results import UNKNOWN
from tests.soak.page import DRAWN
from tests.soak.rig import CAMERAS, QUIET, Usage
from tests.soak.scenes import DOOR_LEVELS
from tests.support.daemon import BASE

ALLOWED_GROWTH = Usage(memory_mb=5, descriptors=0, threads=0, processes=0)
MANY_READINGS = 20
NOTIFIED_SHARE = 0.8
OLDEST_AGE = 600  # far more than any outage here, and far less than any step of the clock
STATE_BYTES, VISIT_BYTES = 3 << 20, 1000  # the second is for each track in the history
WAKE_TO_CROSSING = 10  # seconds; less than the time between two visits


def without_repeats(events):
    return list({event["id"]: event for event in events}.values())


def check_delivery(events, recorded):
    once = without_repeats(events)
    numbers = [event["seq"] for event in once]
    if missing := set(range(1, recorded + 1)) - set(numbers):
        yield f"{len(missing)} of {recorded} events never came, from seq {min(missing)}"
    if reused := [seq for seq, times in Counter(numbers).items() if times > 1]:
        yield f"{len(reused)} values of seq came with two ids, from {min(reused)}"
    if numbers != sorted(numbers):
        yield "events came out of order"
    by_id = {event["id"]: event for event in once}
    for event in events:
        if event | {"age": 0} != by_id[event["id"]] | {"age": 0}:
            yield f"the repeats of {event['id']} differ"
        if not 0 <= event["age"] < OLDEST_AGE:
            yield f"{event['id']} has an age of {event['age']}"


def check_tracks(events):
    """A track starts once, leaves what it entered, and ends once, with nothing before or after."""
    zones_of = {}
    for event in without_repeats(events):
        kind, track = event["type"], (event["camera"], event["track"])
        if kind == "state":
            continue
        if (kind == "start") == (track in zones_of):
            yield f"{track}: {kind} out of place, at seq {event['seq']}"
        elif kind == "start":
            zones_of[track] = set()
        elif kind in ("enter", "leave"):
            if (kind == "enter") == (event["zone"] in zones_of[track]):
                yield f"{track}: {kind} out of place, at seq {event['seq']}"
            zones_of[track] ^= {event["zone"]}
        elif kind == "end" and (zones := zones_of.pop(track)):
            yield f"{track} ended inside {zones}"
    yield from (f"{track} never ended" for track in zones_of)


def check_totals(events, retained):
    """For a daemon that has stopped."""
    crossings = Counter(event["camera"] for event in without_repeats(events) if _crosses_gate(event))
    for camera in CAMERAS:
        totals = retained[f"{BASE}/{camera}/line/gate/count"].json
        if (total := totals["left_to_right"] + totals["right_to_left"]) != crossings[camera]:
            yield f"{camera}: {crossings[camera]} crossings, but a total of {total}"
    yield from (
        f"{topic} is still {got.text}"
        for topic, got in retained.items()
        if "/count/" in topic and got.text != "0"
    )


def check_state(events, retained):
    """Each change begins where the last ended, whatever came between, and the topic has the latest."""
    label, seen = UNKNOWN, set()
    for event in without_repeats(events):
        if event["type"] == "state":
            if event["previous"] != label:
                yield f"the door was {label}, but seq {event['seq']} takes it from {event['previous']}"
            label = event["label"]
            seen.add(label)
    yield from (f"the door was never {missing}" for missing in DOOR_LEVELS.keys() - seen)
    if (text := retained[f"{BASE}/{QUIET}/state/door"].text) != label:
        yield f"the door's last event says {label}, but its topic says {text}"


def visits(messages):
    """When each crossing of the quiet camera's line first arrived."""
    heard = [got for got in messages if got.topic == f"{BASE}/{QUIET}/event" and _crosses_gate(got.json)]
    return sorted({got.json["id"]: got.arrived for got in reversed(heard)}.values())


def check_dozing(doze, messages, since):
    """After `since`, the quiet camera has woken from a doze and reported a visit, and its door has moved."""
    wakes, crossings = [moment for moment in doze.wakes if moment > since], visits(messages)
    if not (doze.dozed and wakes):
        yield f"{QUIET} didn't doze and wake"
    elif not any(0 <= crossing - wake < WAKE_TO_CROSSING for wake in wakes for crossing in crossings):
        yield f"{QUIET} woke {len(wakes)} times, and reported no visit"
    late = [got.json for got in messages if got.arrived > since and got.topic == f"{BASE}/{QUIET}/event"]
    labels = {event["label"] for event in late if event["type"] == "state"}
    yield from (f"{QUIET} no longer reports its door {missing}" for missing in DOOR_LEVELS.keys() - labels)


def check_pictures(pictures, events):
    yield from pictures.faults
    if pictures.largest > pictures.quota:
        yield f"the pictures took {pictures.largest} bytes of {pictures.quota}"
    if not pictures.pruned:
        yield f"of {len(pictures.fetched)} pictures that were fetched, none was pruned"
    if not pictures.clips:
        yield "no clip could be fetched"
    if 2 * (count := sum("picture" in event for event in events)) < len(events):
        yield f"only {count} of {len(events)} events name a picture"


def check_alerts(events, notifications):
    """Each visitor who crosses the quiet camera's line raises one alert, and most reach the phone."""
    once = without_repeats(events)
    raised = Counter((event["alert"], event["track"]) for event in once if event["type"] == "alert")
    yield from (f"{alert} was raised {times} times" for alert, times in raised.items() if times > 1)
    crossers = {event["track"] for event in once if event["camera"] == QUIET and _crosses_gate(event)}
    if missed := crossers - {track for alert, track in raised if alert == "visitor"}:
        yield f"{len(missed)} of {len(crossers)} visitors raised no alert"
    # A kill can come between an alert and its notification.
    if not crossers or sum(bool(each["picture"]) for each in notifications) < NOTIFIED_SHARE * len(crossers):
        yield f"{len(crossers)} visitors led to {len(notifications)} notifications"


def check_edits(saves, events):
    """That none is lost is checked after every round."""
    if not any(event["type"] == "enter" and event["zone"] == DRAWN for event in events):
        yield "nothing entered a zone that was drawn on the page"
    if saves["saved"] < 2:
        yield f"the page saved nothing after its first edits: {dict(saves)}"
    if not saves["disk full"]:
        yield "no save met a full disk"


def _crosses_gate(event):
    return event["type"] == "cross" and event["line"] == "gate"


def check_online(retained):
    for topic in (f"{BASE}/status", *(f"{BASE}/{camera}/status" for camera in CAMERAS)):
        if retained[topic].text != "online":
            yield f"{topic} is {retained[topic].text}"


def check_state_folder(size, events):
    if size > STATE_BYTES + VISIT_BYTES * sum(event["type"] == "start" for event in events):
        yield f"the state folder has grown to {size} bytes, the pictures aside"


def check_log(log):
    yield from (f"the log has: {line}" for line in set(re.findall(r".*(?:Traceback|is stuck).*", log)))


def early_and_late(usages):
    """The medians of the first and last thirds of one daemon's readings."""
    third = max(len(usages) // 3, 2)
    early, late = (zip(*part, strict=True) for part in (usages[:third], usages[-third:]))
    return Usage(*map(median_high, early)), Usage(*map(median_low, late))


def check_flat(usages):
    """A clip's encoder holds about 5 MB while it runs, and few readings can't average that out."""
    growth = ALLOWED_GROWTH if len(usages) >= MANY_READINGS else ALLOWED_GROWTH._replace(memory_mb=10)
    for name, early, late, allowed in zip(Usage._fields, *early_and_late(usages), growth, strict=True):
        if late > early + allowed:
            yield f"{name} grew from {early:g} to {late:g}"
