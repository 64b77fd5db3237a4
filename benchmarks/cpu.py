"""Rows that hold the daemon's CPU time against a baseline's."""

from collections import Counter

from benchmarks import clips
from benchmarks.clips import CROWD, VISITS
from benchmarks.figure import Figure
from tests.support.samples import SSD, sample
from tests.support.scoring import finds_the_visits

STILL_SECONDS, DOZE_SECONDS = 60, 300
MIDDLE = {"middle": {"start": [0.5, 1], "end": [0.5, 0]}}


def visits(rig, optimize):
    run = rig.play(sample(VISITS), optimize, labels=["person"])
    yield Figure(f"`{VISITS}`: CPU ÷ baseline's", _share(rig, run, VISITS), most=0.18)
    yield Figure("… each of the six visits found once, on time", finds_the_visits(run.events), least=True)


def visit_clips(rig, optimize):
    plain, filmed = (
        rig.play(sample(VISITS), optimize, {"pictures": {"clips": on}}, labels=["person"])
        for on in (False, True)
    )
    yield Figure(
        f"`{VISITS}` with clips: CPU ÷ that with pictures alone",
        filmed.cpu_seconds / plain.cpu_seconds,
        most=1.25,
    )


def crowd(rig, optimize):
    run = rig.play(sample(CROWD), optimize, labels=["person"])
    yield Figure(f"`{CROWD}`: CPU ÷ baseline's", _share(rig, run, CROWD), most=0.5)


def still(rig, optimize):
    clip = clips.still_1080p(rig.folder, STILL_SECONDS)
    share = rig.play(clip, optimize).cpu_seconds / rig.baseline("decode_only.py", clip)
    yield Figure("Still 1080p H.264 scene: CPU ÷ decoding's", share, most=1.2)


def doze(rig, optimize):
    for steady, keys in ((True, "every 2 s"), (False, "every 0.8 s, and a swinging bit rate")):
        clip = clips.still_1080p(rig.folder, DOZE_SECONDS, steady=steady)
        share = rig.play(clip, optimize, doze=True).cpu_seconds / rig.baseline("decode_only.py", clip)
        yield Figure(f"Dozing on a still 1080p scene, key frames {keys}: CPU ÷ decoding's", share, most=0.25)


def doze_events(rig, optimize):
    for work, clip in (("six visits", sample(VISITS)), ("PETS", clips.crowd_with_pauses(rig.folder))):
        awake, dozing = (
            Counter(
                event["direction"]
                for event in rig.play(clip, optimize, labels=["person"], lines=MIDDLE, doze=on).events
                if event["type"] == "cross"
            )
            for on in (False, True)
        )
        differing = ((awake - dozing) + (dozing - awake)).total()
        yield Figure(f"Crossings that differ when dozing: {work}", differing, form="{:g}", most=2)


def _share(rig, run, clip):
    return run.cpu_seconds / rig.baseline("plain_loop.py", sample(clip), sample(SSD))
