"""The right answers for the two sample clips, and scores of a camera's messages against them."""

import numpy as np

from edgesight.geometry import overlaps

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


def mot_scores(labels_path, results):
    """{"mota", "idf1"} of parsed results of pets09_s2l1.avi. A result stands until the next one."""
    import motmetrics

    labels = np.loadtxt(labels_path, delimiter=",")
    labels = labels[labels[:, 6] == 1]
    corners = np.hstack([labels[:, 2:4], labels[:, 2:4] + labels[:, 4:6]]) / (PETS_SIZE * 2)
    scenes = {result["frame"]: _people(result) for result in results}
    numbers, people = {}, {}
    tally = motmetrics.MOTAccumulator(auto_id=True)
    for frame in range(int(labels[:, 0].max())):
        people = scenes.get(frame, people)
        rows = labels[:, 0] == frame + 1  # the labels count frames from 1
        fits = overlaps(corners[rows], np.reshape(list(people.values()), (-1, 4)))
        tracks = [numbers.setdefault(track, len(numbers)) for track in people]
        tally.update(labels[rows, 1], tracks, np.where(fits >= MATCHING_IOU, 1 - fits, np.nan))
    scores = motmetrics.metrics.create().compute(tally, metrics=["mota", "idf1"], return_dataframe=False)
    return {name: float(scores[name]) for name in ("mota", "idf1")}


def _people(result):
    return {d["track"]: d["box"] for d in result["detections"] if d["track"] and d["label"] == "person"}
