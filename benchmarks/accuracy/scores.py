"""A replay's reports against its scene's answer."""

from collections import Counter
from operator import attrgetter

import numpy as np

from benchmarks.accuracy.scenes import Count
from edgesight.values.geometry import centre, iou
from edgesight.values.results import to_plain
from tests.support.scoring import MATCHING_IOU, mot_scores, read_labels

SETTLING_SECONDS = 20.0


def score(scene, copy, reports, labels_path=None):
    """The figures that the scene has an answer for. `reports` are all of one replay of the copy."""
    frames = [report for report in reports if report.frame is not None]
    events = [event for report in frames for event in report.events]
    starts = [event for event in events if event.type == "start"]
    figures = {"inferences": sum(report.inferences for report in frames), "tracks": len(starts)}

    counts = scene.counts
    if scene.boxes:
        labels = labels_of(scene, copy, labels_path)
        results = [report.result for report in frames if report.result]
        figures |= mot_scores(labels, [to_plain(result) for result in results])
        owners = _labelled_owners(starts, results, labels)
        total = len(set().union(*labels))
        times = (np.arange(len(labels) + 1) + copy.skipped - 0.5) / scene.rate
        counts = list(map(Count, times, times[1:], map(len, labels)))
    elif scene.objects or scene.is_empty:
        real = [event for event in starts if not any(_lies_in(event, box, copy) for box in scene.scenery)]
        owners, total = [_owner(event, scene, copy) for event in real], len(scene.objects)
    if scene.boxes or scene.objects or scene.is_empty:
        found = len(set(owners) - {None})
        figures |= {"false_starts": len(owners) - found} | ({"missed": total - found} if total else {})
    if scene.tracks is not None:
        figures["track_error"] = abs(len(starts) - scene.tracks)
    if scene.arrivals is not None:
        figures["track_error"] = abs(sum(event.arrived for event in starts) - scene.arrivals)

    if counts:
        figures |= _count_errors(frames, counts, copy.skipped / scene.rate, is_steady=not scene.boxes)
    if scene.crossings:
        seen = Counter(event.direction for event in events if event.type == "cross")
        figures["crossing_error"] = crossing_error(seen["left_to_right"], seen["right_to_left"], scene, copy)
    if scene.is_empty:
        figures["settled_rate"] = np.mean([r.inferences for r in frames if r.position >= SETTLING_SECONDS])
    return {name: float(value) for name, value in figures.items()}


def labels_of(scene, copy, path):
    """For each frame of the copy, each labelled person's box on it."""
    frames = []
    for number, people in list(enumerate(read_labels(path, scene.size)))[copy.skipped :]:
        shift = np.tile(copy.shift(number) / scene.size, 2)
        frames.append({person: _mirrored(box + shift, copy) for person, box in people.items()})
    return frames


def _mirrored(box, copy):
    x0, y0, x1, y1 = box
    return (1 - x1, y0, 1 - x0, y1) if copy.mirrored else (x0, y0, x1, y1)


def _labelled_owners(starts, results, labels):
    """For each track, the person whom it fitted most often, or None."""
    fits = {event.track: Counter() for event in starts}
    for result in results:
        for found in filter(attrgetter("track"), result.detections):
            people = labels[result.frame].items()
            fits[found.track].update(person for person, box in people if iou(box, found.box) >= MATCHING_IOU)
    return [max(people, key=people.get, default=None) for people in fits.values()]


def _lies_in(event, place, copy):
    x, y = centre(_mirrored(event.box, copy))
    return place[0] <= x <= place[2] and place[1] <= y <= place[3]


def _owner(event, scene, copy):
    time = event.position + copy.skipped / scene.rate
    present = (each for each in scene.objects if each.begin <= time <= each.end)
    return next((each for each in present if _lies_in(event, each.place, copy)), None)


def _count_errors(frames, counts, offset, is_steady):
    """The mean error of the published count, and the longest that it took to be right for good."""
    times, published, latest = np.array([report.position + offset for report in frames]), [], 0
    for report in frames:
        if report.counts is not None:
            latest = sum(number for place, number in report.counts.items() if place.zone is None)
        published.append(latest)
    errors, delays = [], [0.0]
    for begin, end, objects in counts:
        during = (begin <= times) & (times < end)
        wrong = np.abs(np.array(published)[during] - objects)
        errors.extend(wrong)
        delays.extend(times[during][wrong > 0] + np.diff(times).mean() - max(begin, offset))
    return {"count_error": np.mean(errors)} | ({"delay": max(delays)} if is_steady else {})


def crossing_error(rightwards, leftwards, scene, copy):
    """The differences from the true totals, summed over both directions."""
    (x0, _), (x1, _) = scene.line
    expected = scene.crossings[:: -1 if (copy.mirrored and x0 == x1) != copy.is_reversed else 1]
    return abs(rightwards - expected[0]) + abs(leftwards - expected[1])
