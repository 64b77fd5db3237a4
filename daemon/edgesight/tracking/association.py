"""Which observation, and which blob of motion, continues which track."""

import math
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

from edgesight.tracking.kalman import edges_touched
from edgesight.tracking.parameters import AssociationParameters
from edgesight.tracking.track import Appearance, Observation, Track
from edgesight.values.geometry import Box, area, centre, iou, padded, share_inside, shared_area, sides, union


def merge_aliases(observations: Sequence[Observation], p: AssociationParameters) -> list[Observation]:
    """Merge boxes that differ only in label, and drop weak boxes inside a confident one of their label."""
    kept: list[Observation] = []
    for each in sorted(observations, key=lambda each: -each.detection.score):
        box, label = each.detection.box, each.detection.label
        same = (other for other in kept if iou(other.detection.box, box) > p.same_iou)
        wholes = (other.detection.box for other in kept if other.is_confident and other.with_label(label))
        if best := next((other for other in same if not other.with_label(label)), None):
            best.aliases[label] = each
        elif each.is_confident or not any(share_inside(box, whole) > p.nested_share for whole in wholes):
            kept.append(each)
    return kept


def associate(
    tracks: Sequence[Track], observations: Sequence[Observation], p: AssociationParameters
) -> dict[Track, Observation]:
    """Match observations to tracks greedily, lowest cost first. A blob track is matched by IoU."""
    pairs = [(cost, track, each) for track in tracks for cost, each in _candidates(track, observations, p)]
    matches: dict[Track, Observation] = {}
    taken: set[Observation] = set()
    for _, track, observation in sorted(pairs, key=itemgetter(0)):
        if track not in matches and observation not in taken:
            matches[track] = observation
            taken.add(observation)
    return matches


def assign_blobs(
    tracks: Sequence[Track], blobs: Iterable[Box], p: AssociationParameters
) -> tuple[dict[Track, Box], list[Box]]:
    """Return each track's blob, and the blobs of no track. The fragments of one object are joined.

    A blob that covers several tracks goes to none of them: they coast until they part.
    """
    matches: dict[Track, Box] = {}
    unexplained = []
    for blob in blobs:
        near = [track for track in tracks if shared_area(_gate_of(track), blob)]
        sized = [track for track in near if _has_size_of(track, blob, p) and _may_follow(track, blob, p)]
        held = [t for t in near if (t.id or t.has_travelled) and share_inside(t.box, blob) > p.strong_iou]
        if sum(area(t.box) > area(blob) / (2 * p.max_area_ratio) for t in held) > 1:
            continue
        options = [track for track in held if track in sized] or sized or [t for t in near if t in matches]
        track = max(options, key=lambda track: iou(track.box, blob), default=None)
        if track and track in matches:
            joined = union(first := matches[track], blob)
            is_close = area(first) + area(blob) > p.nested_share * area(joined)
            if is_close and iou(track.box, joined) >= iou(track.box, first):
                matches[track] = joined
                continue
        elif track:
            matches[track] = blob
            continue
        if not (track and share_inside(blob, track.box) > p.nested_share):
            unexplained.append(blob)
    loose = {t for t, blob in matches.items() if _is_well_predicted(t) and iou(t.box, blob) < p.strong_iou}
    return {track: blob for track, blob in matches.items() if track not in loose}, unexplained


def find_lost_track(new: Track, tracks: Sequence[Track], p: AssociationParameters) -> Track | None:
    """The track that was lost where and when `new` appeared, if any.

    A sharp turn or a sudden change of shape, as on coming into the frame, defeats prediction.
    """
    jumps = {
        track: jump
        for track in tracks
        if track.id and track.misses and track.observed_at < new.created_at
        if track.matches_label(new.label)
        and _has_size_of(track, new.box, p)
        and not _has_left(track, new.box)
        if (jump := _jump(track, new)) < p.max_jump
        if jump < p.max_jump / 3
        or (_are_alike(track.appearance, new.appearance, p) and not track.is_stationary)
    }
    return min(jumps, key=jumps.__getitem__, default=None)


def are_nested(a: Box, b: Box, p: AssociationParameters) -> bool:
    """Whether one may be a part of the other."""
    return max(share_inside(a, b), share_inside(b, a)) > p.nested_share


def _has_left(track: Track, box: Box) -> bool:
    """Whether the track has gone out of the frame away from this box, which must be another object's."""
    return track.misses > 0 and track.is_leaving and not shared_area(track.observed_box, box)


def _is_well_predicted(track: Track) -> bool:
    """Whether its prediction is more accurate than a blob that overlaps it only loosely."""
    return track.confident_hits > 1 and not track.is_fast


def _may_follow(track: Track, blob: Box, p: AssociationParameters) -> bool:
    """Whether the blob overlaps the prediction enough. Without this, a track hops from leaf to leaf."""
    least = p.strong_iou if _is_well_predicted(track) else p.weak_iou if len(track.path) > 2 else 0.0
    return iou(track.box, blob) >= least or share_inside(blob, track.box) > p.nested_share


def _gate_of(track: Track) -> Box:
    """The predicted box, widened by its uncertainty."""
    reach, (width, height) = min(track.kalman.uncertainty, 0.5), track.kalman.size
    return padded(track.box, reach * width, reach * height)


def _candidates(
    track: Track, observations: Sequence[Observation], p: AssociationParameters
) -> Iterator[tuple[float, Observation]]:
    """Yield the cost and the observation, for each that passes the track's gates."""
    kalman, box = track.kalman, track.box
    uncertainty = kalman.uncertainty
    reach = uncertainty * math.sqrt(p.max_cost)
    left, top, right, bottom = padded(box, reach * kalman.size[0], reach * kalman.size[1])
    for observation in observations:
        x0, y0, x1, y1 = found = observation.detection.box
        if x0 > right or x1 < left or y0 > bottom or y1 < top or not _has_size_of(track, found, p):
            continue
        if _has_left(track, found):
            continue
        overlap = iou(box, found)
        has_label = any(track.matches_label(each.detection.label) for each in observation.variants)
        if not track.appearance:
            is_wanted = any(each.is_wanted and not each.is_ignored for each in observation.variants)
            least = p.weak_iou if observation.is_confident else p.strong_iou
            if overlap >= least and (has_label if track.id else is_wanted):
                yield p.max_cost * (1 - overlap + (0 if track.has_travelled else 2)), observation
            continue
        if track.is_unchanged and overlap < p.strong_iou:  # it can't have moved
            continue
        if not has_label:
            is_possible = overlap >= (p.same_iou if track.is_stationary else p.strong_iou)
        elif observation.evidence < 0:
            is_possible = overlap >= p.weak_iou
        else:
            is_possible = overlap > 0 or kalman.distance(found) <= reach
        if is_possible and (cost := _cost(track, observation, overlap, uncertainty, p)) is not None:
            yield cost, observation


def _cost(
    track: Track, observation: Observation, overlap: float, uncertainty: float, p: AssociationParameters
) -> float | None:
    """Twice the negative log likelihood of the match, or None if it is ruled out."""
    box, is_same_label = observation.detection.box, bool(observation.with_label(track.label))
    is_weak = observation.evidence < 0 or not is_same_label
    # A moving object's appearance changes with the light. A standing one must not take a passer-by's box.
    if track.is_stationary:
        needs_likeness = is_weak or overlap < p.same_iou
    else:
        needs_likeness = is_weak and overlap < p.strong_iou
    appearance = _appearance_distance(track.appearance, observation.appearance)
    if needs_likeness and appearance > p.alike_distance:
        return None
    position_error = track.kalman.distance(box) / uncertainty
    size_error = _size_error(track.search_box, box, uncertainty, p)
    cost = sum(map(_robust_square, (position_error, size_error, appearance / p.appearance_noise)))
    if is_weak:
        cost += p.weak_cost
    if overlap < (p.strong_iou if is_weak or track.is_stationary else p.weak_iou) and cost > p.max_cost:
        return None
    if track.is_stationary and overlap < p.same_iou:  # a passer-by's own track goes first
        cost += p.max_cost
    if not track.id:
        cost += p.tentative_cost
    # Add the Gaussian's normalising term, or an uncertain prediction would win by being near everything.
    return cost + 4 * math.log(uncertainty)


def _has_size_of(track: Track, box: Box, p: AssociationParameters) -> bool:
    """What is coming into the frame or going out of it changes its area faster."""
    own = track.search_box
    limit = p.max_area_ratio * (2 if any(edges_touched(own)) and any(edges_touched(box)) else 1)
    return area(own) / limit <= area(box) <= area(own) * limit


def _appearance_distance(a: Appearance, b: Appearance) -> float:
    """The mean difference, as a share of the range of brightness."""
    return sum(abs(x - y) for x, y in zip(a, b, strict=True)) / (255 * len(a))


def _are_alike(a: Appearance, b: Appearance, p: AssociationParameters) -> bool:
    return bool(a and b) and _appearance_distance(a, b) < p.alike_distance


def _size_error(expected: Box, found: Box, uncertainty: float, p: AssociationParameters) -> float:
    (width, height), (old_width, old_height) = sides(found), sides(expected)
    error = math.hypot(math.log(height / old_height), math.log(width / old_width) / 2)
    return error / (p.size_noise * (1 + min(uncertainty, 2)))


def _robust_square(error: float) -> float:
    """The Cauchy loss: detectors make gross errors more often than a Gaussian allows."""
    return 8 * math.log1p(error**2 / 8)


def _jump(track: Track, new: Track) -> float:
    """The distance in sizes to `new`, from the track's observed or predicted box, whichever is nearer."""
    width, height = track.kalman.size
    (x0, y0), (x1, y1) = centre(track.observed_box), centre(new.path[0])
    return min(math.hypot((x1 - x0) / width, (y1 - y0) / height), track.kalman.distance(new.box))
