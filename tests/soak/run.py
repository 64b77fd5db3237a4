"""One soak, from the first frame to the verdict."""

import random
import time
from collections import Counter
from dataclasses import dataclass, field
from statistics import median

from tests.soak import faults, verdict
from tests.soak.rig import CAMERAS, RECOVERY_TIMEOUT
from tests.soak.schedule import deal, play
from tests.support.system import wait_for

MORTAL_SHARE = 0.35  # of the time; after it the daemon is left alive, so that a leak can show
SURVIVABLE = [fault for fault in faults.FAULTS if fault not in faults.ENDS_A_LIFE]


@dataclass
class Findings:
    failures: list = field(default_factory=list)
    figures: dict = field(default_factory=dict)


def soak(rig, *, seconds, seed, longest_hold):
    """Every kind of fault comes at least once, however few the `seconds`."""
    dice, began = random.Random(seed), time.monotonic()
    rig.wait_healthy()
    wait_for(lambda: rig.logger.messages, RECOVERY_TIMEOUT)
    first = deal(faults.FAULTS, dice, longest_hold=longest_hold)
    first.sort(key=lambda round_: round_.faults[-1] not in faults.ENDS_A_LIFE)
    outcomes = [play(rig, round_) for round_ in first]
    for kinds, until in ((faults.FAULTS, MORTAL_SHARE * seconds), (SURVIVABLE, seconds)):
        rounds = []
        while time.monotonic() - began < until:
            rounds = rounds or deal(kinds, dice, longest_hold=longest_hold)
            outcomes.append(play(rig, rounds.pop()))
    return _judge(rig, outcomes)


def _judge(rig, outcomes):
    findings = Findings()
    stats, usages = rig.next_stats(), _last_life(outcomes)
    findings.failures += [*verdict.check_online(rig.retained()), *verdict.check_flat(usages)]
    _wind_down(rig)
    events, recorded = rig.events, rig.events_recorded()
    findings.failures += [
        *verdict.check_delivery(events, recorded),
        *verdict.check_tracks(events),
        *verdict.check_totals(events, rig.retained()),
        *verdict.check_log(rig.daemon.log),
    ]
    once = verdict.without_repeats(events)
    recoveries = [outcome.recovery_seconds for outcome in outcomes]
    early, late = verdict.early_and_late(usages)
    findings.figures = {
        "faults": f"{sum(len(outcome.faults) for outcome in outcomes)} in {len(outcomes)} rounds",
        "events": f"{recorded} recorded, {len(once)} delivered, {len(events) - len(once)} repeats",
        "tracks ended": dict(Counter(event["reason"] for event in once if event["type"] == "end")),
        "recovery": f"median {median(recoveries):.1f} s, longest {max(recoveries):.1f} s",
        "SIGTERM": f"longest of {len(rig.stop_seconds)}: {max(rig.stop_seconds):.1f} s",
        "last life": f"{stats['uptime']:.0f} s, {len(usages)} rounds",
        **{name: f"{getattr(early, name):.4g} to {getattr(late, name):.4g}" for name in early._fields},
    }
    return findings


def _last_life(outcomes):
    endings = {fault.name for fault in faults.ENDS_A_LIFE}
    birth = max(index for index, outcome in enumerate(outcomes) if endings.intersection(outcome.faults))
    return [outcome.usage for outcome in outcomes[birth:]]


def _wind_down(rig):
    """With the cameras off, the last events don't depend on how much a stop has time to send."""

    def is_quiet():
        for camera in CAMERAS:
            rig.switch(camera, "OFF")
        stats = rig.next_stats()
        return not (stats["outbox"]["depth"] or any(each["online"] for each in stats["cameras"].values()))

    wait_for(is_quiet, RECOVERY_TIMEOUT)
    faults.stop(rig)
