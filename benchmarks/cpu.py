"""Rows that hold the daemon's CPU time against a baseline's."""

from benchmarks import clips
from benchmarks.clips import CROWD, VISITS
from benchmarks.figure import Figure
from tests.support.samples import SSD, sample
from tests.support.scoring import finds_the_visits, mot_scores

STILL_SECONDS = 60
OVERHEAD_SECONDS = 40


def every_frame(rig, optimize):
    run = rig.play(sample(CROWD), optimize, fps=0, motion=False)
    yield Figure(f"`{CROWD}`, `motion = false`: CPU ÷ baseline's", _share(rig, run, CROWD), most=0.6)


def visits(rig, optimize):
    run = rig.play(sample(VISITS), optimize, fps=0)
    yield Figure(f"`{VISITS}`, `fps = 0`: CPU ÷ baseline's", _share(rig, run, VISITS), most=0.25)
    people = [event for event in run.events if event["label"] == "person"]
    yield Figure("… each of the six visits found once, on time", finds_the_visits(people), least=True)


def crowd(rig, optimize):
    run = rig.play(sample(CROWD), optimize, fps=0)
    yield Figure(f"`{CROWD}`, `fps = 0`: CPU ÷ baseline's", _share(rig, run, CROWD), most=1.3)
    scores = mot_scores(sample("pets09_s2l1_gt.txt"), [result.json for result in run.results])
    yield Figure("… MOTA", scores["mota"], least=0.69, form="{:.3f}")


def still(rig, optimize):
    clip = clips.still_1080p(rig.folder, STILL_SECONDS)
    for fps in (5, 0):
        share = rig.play(clip, optimize, fps=fps).cpu_seconds / rig.baseline("decode_only.py", clip)
        yield Figure(f"Still 1080p H.264 scene, `fps = {fps}`: CPU ÷ decoding's", share, most=1.2)


def overhead(rig, optimize):
    """What a long clip costs more than a short one, so that start-up cancels out."""
    short, long = (_spending(rig, optimize, seconds) for seconds in (1, OVERHEAD_SECONDS))
    undecoded, in_workers, waited = (more - less for more, less in zip(long, short, strict=True))
    invoke = min(waited, in_workers)  # the clock also runs while an inference waits for a core
    rest = undecoded - invoke
    yield Figure("All but decode and invoke, per 1080p frame, ÷ invoke", rest / invoke, most=0.15)


def _share(rig, run, clip):
    return run.cpu_seconds / rig.baseline("plain_loop.py", sample(clip), sample(SSD))


def _spending(rig, optimize, seconds):
    """CPU seconds on all but decoding, those in the worker, and the seconds that inferences took."""
    clip = clips.visits_1080p(rig.folder, seconds)
    run = rig.play(clip, optimize, fps=0, motion=False)
    waited = sum(result.json["inference_ms"] for result in run.results) / 1000
    return run.cpu_seconds - rig.baseline("decode_only.py", clip), run.workers_cpu_seconds, waited
