"""Everything that can be tuned in the tracker.

A size is the side of a square with the box's area, so near and far objects behave alike. A share is from 0
to 1, as is an IoU. A cost is a sum of squared errors, each in standard deviations.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class KalmanParameters:
    """How boxes move and how noisy detections are. Noises are standard deviations."""

    measurement_noise: float = 0.06  # of a detection's centre, in sizes, and of the logarithm of its size
    blob_noise_factor: float = 2.0  # a blob is noisier: it includes shadows, and lacks low-contrast parts
    initial_speed_noise: float = 2.5  # sizes a second
    process_noise: float = 0.6  # the change of speed in a second, in sizes a second
    process_share: float = 0.25  # of the track's speed, added to the process noise
    growth_share: float = 0.1  # scales both speed noises for the logarithm of the size
    max_coast_seconds: float = 1.5  # a prediction goes no further
    shape_noise: float = 0.4  # of the logarithm of width over height; a box that is further off counts less
    reshape_seconds: float = 0.3  # the time constant of width over height


@dataclass(frozen=True, kw_only=True)
class AssociationParameters:
    """Which observation may continue which track, and at what cost."""

    size_noise: float = 0.15  # of the logarithm of the height; the width's is twice this
    appearance_noise: float = 0.06  # share of the range of brightness
    max_cost: float = 12.0
    tentative_cost: float = 4.0
    weak_cost: float = 4.0  # added for an observation with negative evidence, or with another label
    strong_iou: float = 0.5  # an overlap that matches at any cost, and under another label
    weak_iou: float = 0.3  # the least overlap for a blob or a weak observation
    alike_distance: float = 0.12  # appearances that are closer than this are alike
    max_area_ratio: float = 3.0  # no match changes a track's area by more
    max_jump: float = 1.5  # sizes; a new track may be a lost one that looks alike and has jumped this far
    same_iou: float = 0.7  # boxes that overlap more show one object
    nested_share: float = 0.7  # a box this far inside another may be a part of that object


@dataclass(frozen=True, kw_only=True)
class TrackerParameters:
    """When a track begins, is confirmed, is shown and ends."""

    kalman: KalmanParameters = KalmanParameters()
    association: AssociationParameters = AssociationParameters()
    max_tracks: int = 100  # further objects are reported once a place is free
    explained_margin: float = 0.15  # of a track's sides; motion this near to its box is its own
    foreground_share: float = 0.2  # of its pixels; with less, the motion in its box is something else's

    # A detection's evidence is its score's share of the way from the threshold to 1.
    crop_penalty: float = 0.2  # subtracted in a crop, since crops give more false positives
    whole_frame_evidence: float = 0.35  # the least for a confident one in the whole frame; two confirm
    evidence_decay: float = 0.2  # the share lost at each observation, of appearance too

    # A track is confirmed by two confident hits, enough hits or seconds, and enough evidence or a hit streak.
    # One confident hit is enough for a track that travels.
    confirm_hits: int = 3
    confirm_seconds: float = 0.35
    confirm_evidence: float = 0.45
    confirm_streak: int = 8  # its crops vary in zoom, and a false positive rarely survives them all
    confirm_travel: float = 1.0  # sizes; a false positive doesn't go this far
    min_straightness: float = 0.7  # distance over path length; leaves don't go straight
    min_prediction_iou: float = 0.45  # for an `unknown` track: of its blobs with its predictions
    confirm_blobs: int = 5  # for an `unknown` track: the frames in which it must be observed
    trace_seconds: float = 0.7  # by which a confirmed track's path may be extended backwards
    duplicate_seconds: float = 1.5  # a model can give one object two boxes for about this long

    # Standing still.
    unchanged_share: float = 0.04  # of its pixels; a smaller change is noise
    resting_iou: float = 0.55  # with the box in which it came to rest
    stationary_seconds: float = 3.0
    fast_speed: float = 2.0  # sizes a second; a faster object needs more frames, and its blobs
    slow_speed: float = 0.5  # sizes a second; a slower object is treated as resting

    # Ending takes two misses, and then this many seconds without any sign of the object.
    gone_timeout: float = 0.55  # it was leaving the frame, or its place is plainly empty
    gone_timeout_growth: float = 0.04  # seconds added for each second of rest, up to `occluded_timeout`
    occluded_timeout: float = 3.0  # otherwise; a stationary track adds the time that it rested
    max_hidden_timeout: float = 120.0  # the limit of that, and the timeout if its pixels are unchanged
    visible_timeout: float = 0.25  # a moving track's predicted box is soon too wrong to show
