"""The right answers for the two sample clips, and scores of a camera's messages against them."""

import numpy as np

from edgesight.values.geometry import overlaps

# When each person in one_by_one.mp4 is in view, in seconds. Model-labelled: two detectors agree.
VISITS = ((6.2, 19.6), (22.8, 44.6), (50.4, 69.7), (74.5, 86.7), (92.5, 119.8), (123.5, 135.9))
START_TOLERANCE = 1.5

# Of x = 0.5 in pets09_s2l1.avi, by the MOTChallenge labels.
PETS_CROSSINGS = {"left_to_right": 14, "right_to_left": 18}
PETS_SIZE = (768, 576)
MATCHING_IOU = 0.5


def finds_the_visits(events):
    """True for exactly one timely `start` and one `end` for each visit. `events` are parsed payloads."""
    starts = [event["position"] for event in events if event["type"] == "start"]
    ends = [event for event in events if event["type"] == "end"]
    return len(starts) == len(ends) == len(VISITS) and all(
        abs(start - arrival) <= START_TOLERANCE for start, (arrival, _) in zip(starts, VISITS, strict=True)
    )


def read_labels(path, size=PETS_SIZE):
    """A MOTChallenge file as each person's box on each frame, in fractions of the frame."""
    rows = np.loadtxt(path, delimiter=",")
    frames = [{} for _ in range(int(rows[:, 0].max()))]
    for number, person, x, y, width, height, *_ in rows[rows[:, 6] == 1]:
        # The file counts frames from 1.
        frames[int(number) - 1][int(person)] = np.array([x, y, x + width, y + height]) / (size * 2)
    return frames


def mot_scores(labels, results):
    """{"mota", "idf1"} of parsed results, each of which stands until the next.

    `labels` is what `read_labels` gives, or the path of those of pets09_s2l1.avi.
    """
    import motmetrics

    scenes = {result["frame"]: _people(result) for result in results}
    numbers, people = {}, {}
    tally = motmetrics.MOTAccumulator(auto_id=True)
    for frame, truth in enumerate(labels if isinstance(labels, list) else read_labels(labels)):
        people = scenes.get(frame, people)
        fits = overlaps(*(np.reshape(list(boxes.values()), (-1, 4)) for boxes in (truth, people)))
        tracks = [numbers.setdefault(track, len(numbers)) for track in people]
        tally.update(list(truth), tracks, np.where(fits >= MATCHING_IOU, 1 - fits, np.nan))
    scores = motmetrics.metrics.create().compute(tally, metrics=["mota", "idf1"], return_dataframe=False)
    return {name: float(scores[name]) for name in ("mota", "idf1")}


def _people(result):
    return {d["track"]: d["box"] for d in result["detections"] if d["track"] and d["label"] == "person"}
