"""Raises an alert for an event that meets a rule: once for a visit, and never for what was there already."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from edgesight.alerts.hours import is_between
from edgesight.cameras.frame import Frame
from edgesight.cameras.privacy import masks_on, pinned
from edgesight.config.alerts import PLACES
from edgesight.config.schema import AlertConfig
from edgesight.device.state import DeviceState, Feed
from edgesight.drawing import event_jpeg
from edgesight.store.state import now
from edgesight.values.results import FRESH_SECONDS, UNKNOWN, Event, Report, Snapshot

log = logging.getLogger(__name__)


class AlertRules:
    """The first sink: it adds each alert to the report, after its event, and with a snapshot of its own."""

    def __init__(self, state: DeviceState) -> None:
        self._state = state
        self._raised: dict[str, set[str]] = {}  # by track: the alerts that it has raised
        self._were_there: set[str] = set()  # tracks that didn't arrive
        self._positions: dict[str, float] = {}  # by alert: where in its camera's stream it was last raised

    def take(self, feed: Feed, frame: Frame | None, report: Report) -> Report:
        """The report with its alerts."""
        events, snapshots, raised = [], list(report.snapshots), set[str]()
        for event in report.events:
            events.append(event)
            if event.track and event.arrived:
                self._were_there.discard(event.track)
            elif event.track and event.arrived is not None:
                self._were_there.add(event.track)
            for name, rule in self._rules_met(feed.camera, event) if report.age < FRESH_SECONDS else ():
                if not rule.cooldown or (name not in raised and self._has_cooled(name, rule, event)):
                    alert = replace(event, type="alert", alert=name, message=describe(event))
                    events.append(alert)
                    snapshots += _snapshot_of(alert, frame, report)
                    raised.add(name)
                    self._positions[name] = event.position
                    if event.track:
                        self._raised.setdefault(event.track, set()).add(name)
            if event.type == "end" and event.track:
                self._raised.pop(event.track, None)
                self._were_there.discard(event.track)
        return replace(report, events=tuple(events), snapshots=tuple(snapshots)) if raised else report

    def _rules_met(self, camera: str, event: Event) -> Iterator[tuple[str, AlertConfig]]:
        config = self._state.config
        for name, rule in config.alerts.items():
            if (
                (rule.camera, rule.on) == (camera, event.type)
                and all(getattr(rule, key) in (None, getattr(event, key)) for key in PLACES)
                and (rule.direction is None or rule.direction in (event.direction, event.name))
                and _has_label(rule, event)
                and self._is_news(camera, event)
                and name not in self._raised.get(event.track or "", ())
                and (rule.modes is None or self._state.mode in rule.modes)
                and (rule.between is None or is_between(event.time, rule.between, config.device.location))
            ):
                yield name, rule

    def _is_news(self, camera: str, event: Event) -> bool:
        """Whether an event is an arrival's, any crossing, or a state that differs from its last answer."""
        if event.state:
            if (before := event.previous) == UNKNOWN:
                before = self._state.sure_label(camera, event.state)
            return before not in (None, event.label)
        return event.type == "cross" or event.track not in self._were_there

    def _has_cooled(self, name: str, rule: AlertConfig, event: Event) -> bool:
        """Whether the cooldown is over, by the stream's clock too, so a file raises what it would live."""
        if (raised := self._state.last_raised(name)) is None:
            return True
        present = now()
        if raised.boot != present.boot:  # the wall clock may not be set yet
            return max(present.wall - raised.wall, present.uptime) >= rule.cooldown
        played = event.position - self._positions.get(name, event.position)
        return max(present.uptime - raised.uptime, played) >= rule.cooldown


def describe(event: Event) -> str:
    """What has happened, in a few words."""
    who, answer = event.label[:1].upper() + event.label[1:], event.classes and event.classes[0].label
    sentences = {
        "enter": f"{who} entered {event.zone}",
        "dwell": f"{who} is still in {event.zone}",
        "cross": f"{who} crossed {event.line}: {event.name or str(event.direction).replace('_', ' ')}",
        "state": f"{event.state} is {event.label}",
        "refine": f"{who}: {answer}",
    }
    return sentences.get(event.type, f"{who} arrived")


def _has_label(rule: AlertConfig, event: Event) -> bool:
    """Whether an event has one of the rule's labels. A refine step's answer counts as a label too."""
    if event.type == "refine" and not event.classes:
        return False
    if rule.labels is None:
        return not (event.state and event.label == UNKNOWN)
    labels = event.label, *(each.label for each in (event.classes or ())[:1])
    return not set(map(str.casefold, rule.labels)).isdisjoint(map(str.casefold, labels))


def _snapshot_of(alert: Event, frame: Frame | None, report: Report) -> list[Snapshot]:
    """An alert's snapshot: its event's, which for a crossing can be of an earlier frame, or a new one."""
    for each in report.snapshots if alert.zone or alert.line else ():
        if (each.track, each.zone, each.line) == (alert.track, alert.zone, alert.line):
            return [replace(each, alert=alert.alert)]
    if frame is None:
        return []
    try:
        jpeg, masks = event_jpeg(picture := pinned(frame.picture), alert), masks_on(picture).polygons
    except Exception:  # whatever it was, the alert must not wait for its picture
        log.exception("alert %s gets no picture", alert.alert)
        return []
    return [Snapshot(alert.track, alert.label, jpeg, alert.zone, alert.line, masks, alert.alert)]
