"""Rounds of overlapping faults, each followed by the daemon's recovery."""

import random
import time
from contextlib import ExitStack
from typing import NamedTuple

from tests.soak.rig import Usage

MAX_AT_ONCE = 4


class Round(NamedTuple):
    faults: list
    stagger: float  # seconds between one fault's start or end and the next one's
    hold: float  # seconds for which all are in force
    seed: float


class Outcome(NamedTuple):
    faults: list
    recovery_seconds: float
    usage: Usage
    ended: float  # on the monotonic clock


def deal(faults, dice, *, longest_hold):
    """Rounds in which each of `faults` comes once."""
    hands = []
    for fault in dice.sample(faults, len(faults)):
        fitting = (
            hand
            for hand in hands
            if len(hand) < MAX_AT_ONCE and not any(fault.needs & other.needs for other in hand)
        )
        if hand := next(fitting, None):
            hand.append(fault)
        else:
            hands.append([fault])
    return [
        Round(
            faults=sorted(hand, key=lambda fault: fault.turn),
            stagger=dice.choice((0, 0.1, 0.5)),
            hold=dice.uniform(0.2, 1) * longest_hold,
            seed=dice.random(),
        )
        for hand in hands
    ]


def play(rig, round_):
    names = [fault.name for fault in round_.faults]
    print(f"{time.strftime('%H:%M:%S')} {', '.join(names)} ({round_.hold:.0f} s)", flush=True)
    dice = random.Random(round_.seed)
    with ExitStack() as in_force:
        for fault in round_.faults:
            in_force.callback(time.sleep, round_.stagger)
            in_force.enter_context(fault.strike(rig, dice))
            time.sleep(round_.stagger)
        time.sleep(round_.hold)
    mended = time.monotonic()
    rig.wait_healthy()
    seconds, serial = time.monotonic() - mended, rig.page.state()["events_serial"]
    outcome = Outcome(names, seconds, rig.usage(), time.monotonic())
    rig.pictures.inspect(serial)
    print(f"         well after {outcome.recovery_seconds:.1f} s: {_describe(outcome.usage)}", flush=True)
    return outcome


def _describe(usage):
    return ", ".join(f"{name} {value:.4g}" for name, value in usage._asdict().items())
