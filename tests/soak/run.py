"""One soak, from the first frame to the verdict."""

import random
import time
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from statistics import median

from tests.soak import faults, verdict
from tests.soak.page import first_edits
from tests.soak.rig import CAMERAS, RECOVERY_TIMEOUT
from tests.soak.schedule import deal, play
from tests.support.system import wait_for

MORTAL_SHARE = 0.35  # of the time; after it the daemon is left alive, so that a leak can show
SURVIVABLE = [fault for fault in faults.FAULTS if fault not in faults.ENDS_A_LIFE]
LATE_SECONDS = 300  # dozing must still work this near to the end


@dataclass
class Findings:
    failures: list = field(default_factory=list)
    figures: dict = field(default_factory=dict)

    @contextmanager
    def catching(self):
        """An exception is a failure, but doesn't cost a long run its figures."""
        try:
            yield
        except Exception:
            self.failures.append(traceback.format_exc())


def soak(rig, *, seconds, seed, longest_hold):
    """Every kind of fault comes at least once, however few the `seconds`."""
    findings, outcomes, began = Findings(), [], time.monotonic()
    rig.wait_healthy()
    assert rig.page.save(first_edits(CAMERAS)) == "saved"
    wait_for(lambda: rig.logger.messages, RECOVERY_TIMEOUT)
    with findings.catching():
        for round_ in _rounds(random.Random(seed), began, seconds, longest_hold):
            outcomes.append(play(rig, round_))
    with findings.catching():
        findings.failures += _judge_running(rig, outcomes)
    with findings.catching():
        findings.failures += _judge_stopped(rig)
    findings.failures += verdict.check_log(rig.daemon.log)
    with findings.catching():
        findings.figures |= _figures(rig, outcomes, time.monotonic() - began)
    return findings


def _rounds(dice, began, seconds, longest_hold):
    first = deal(faults.FAULTS, dice, longest_hold=longest_hold)
    yield from sorted(first, key=lambda round_: round_.faults[-1] not in faults.ENDS_A_LIFE)
    for kinds, until in ((faults.FAULTS, MORTAL_SHARE * seconds), (SURVIVABLE, seconds)):
        rounds = []
        while time.monotonic() - began < until:
            rounds = rounds or deal(kinds, dice, longest_hold=longest_hold)
            yield rounds.pop()


def _judge_running(rig, outcomes):
    since = time.time() - LATE_SECONDS

    def doze_faults():
        rig.next_stats()
        return list(verdict.check_dozing(rig.doze, list(rig.logger.messages), since))

    with suppress(AssertionError):  # faults may have spoilt every visit, so it gets some in peace
        wait_for(lambda: not doze_faults(), RECOVERY_TIMEOUT)
    yield from doze_faults()
    yield from verdict.check_online(rig.retained())
    yield from verdict.check_state_folder(rig.state_bytes(), rig.events)
    yield from verdict.check_flat([outcome.usage for outcome in _last_life(outcomes)])


def _judge_stopped(rig):
    _wind_down(rig)
    events, retained = rig.events, rig.retained()
    yield from verdict.check_delivery(events, rig.events_recorded())
    yield from verdict.check_tracks(events)
    yield from verdict.check_totals(events, retained)
    yield from verdict.check_state(events, retained)
    yield from verdict.check_pictures(rig.pictures, events)
    yield from verdict.check_alerts(events, rig.phone.received)
    yield from verdict.check_edits(rig.page.saves, events)


def _figures(rig, outcomes, seconds):
    """Those that a failed soak may lack come last."""
    events, pictures, doze = rig.events, rig.pictures, rig.doze
    once = verdict.without_repeats(events)
    recoveries = [outcome.recovery_seconds for outcome in outcomes]
    named, visits = sum("picture" in event for event in once), len(verdict.visits(rig.logger.messages))
    yield "length", f"{seconds / 60:.1f} minutes"
    yield "faults", f"{sum(len(outcome.faults) for outcome in outcomes)} in {len(outcomes)} rounds"
    yield "tracks ended", dict(Counter(event["reason"] for event in once if event["type"] == "end"))
    yield "state changes", dict(Counter(event["label"] for event in once if event["type"] == "state"))
    yield "dozing", f"woke {len(doze.wakes)} times, {doze.dozed} frames never decoded"
    yield "visits", f"{visits} reported of about {seconds / rig.visit_interval:.0f} played, faults and all"
    yield "pictures", f"{named} named, {len(pictures.fetched)} fetched, {pictures.pruned} of those pruned"
    yield "clips", f"{sum('clip' in event for event in once)} named, {pictures.clips} fetched"
    yield "alerts", dict(Counter(event["alert"] for event in once if event["type"] == "alert"))
    yield "notifications", len(rig.phone.received)
    yield "picture folder", f"{pictures.largest} bytes at most, of {pictures.quota}"
    yield "page saves", dict(rig.page.saves)
    yield "recovery", f"median {median(recoveries):.1f} s, longest {max(recoveries):.1f} s"
    life = _last_life(outcomes)
    yield "last life", f"{(life[-1].ended - life[0].ended) / 60:.1f} minutes, {len(life)} rounds"
    early, late = verdict.early_and_late([outcome.usage for outcome in life])
    yield from ((name, f"{getattr(early, name):.4g} to {getattr(late, name):.4g}") for name in early._fields)
    yield "SIGTERM", f"longest of {len(rig.stop_seconds)}: {max(rig.stop_seconds):.1f} s"
    recorded = rig.events_recorded()
    yield "events", f"{recorded} recorded, {len(once)} delivered, {len(events) - len(once)} repeats"


def _last_life(outcomes):
    """Without the round of its start, at whose end the daemon hasn't yet loaded all that it uses."""
    endings = {fault.name for fault in faults.ENDS_A_LIFE}
    birth = max(index for index, outcome in enumerate(outcomes) if endings.intersection(outcome.faults))
    return outcomes[birth + 1 :]


def _wind_down(rig):
    """With the cameras off, the last events don't depend on how much a stop has time to send."""

    def is_quiet():
        for camera in CAMERAS:
            rig.switch(camera, "OFF")
        stats = rig.next_stats()
        return not (stats["outbox"]["depth"] or any(each["online"] for each in stats["cameras"].values()))

    wait_for(is_quiet, RECOVERY_TIMEOUT)
    faults.stop(rig)
