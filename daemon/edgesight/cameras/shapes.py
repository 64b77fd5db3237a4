"""A camera's masks, zones, lines and boxes, and how they turn with its picture."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, get_args

from edgesight.cameras.privacy import Orientation
from edgesight.config.schema import CameraConfig, StateConfig
from edgesight.values.geometry import Box, Polygon

ListKind = Literal["privacy_masks", "motion_masks", "ignore"]
DIGITS = 6  # so that a shape that is turned and turned back is the same


class Shape(NamedTuple):
    """One zone, line or state, or with no name, all the polygons of one key.

    A line is its start and its end, and a box its top left and bottom right corners.
    """

    kind: Literal[ListKind, "zones", "lines", "states"]
    name: str
    polygons: tuple[Polygon, ...]
    orientation: Orientation

    def turned(self, orientation: Orientation) -> "Shape":
        """The same place of the scene, on a frame that is turned another way.

        A mirror swaps a line's ends, so that what crossed it from left to right still does.
        """
        moved = ([self.orientation.to(orientation, point) for point in each] for each in self.polygons)
        polygons = [tuple((round(x, DIGITS), round(y, DIGITS)) for x, y in each) for each in moved]
        if self.kind == "lines" and self.orientation.is_mirrored != orientation.is_mirrored:
            polygons = [polygons[0][::-1]]
        elif self.kind == "states":
            (left, right), (top, bottom) = (sorted(axis) for axis in zip(*polygons[0], strict=True))
            polygons = [((left, top), (right, bottom))]
        return self._replace(polygons=tuple(polygons), orientation=orientation)

    def is_at(self, other: "Shape") -> bool:
        """Whether both lie on one place of the scene. A line may run either way."""
        own, others = (each.turned(Orientation()).polygons for each in (self, other))
        return set(map(frozenset, own)) == set(map(frozenset, others))

    def runs_against(self, other: "Shape") -> bool:
        """For two lines: whether what crosses one from left to right crosses the other from right to left."""
        (ax, ay), (bx, by) = self.turned(Orientation()).polygons[0]
        (cx, cy), (dx, dy) = other.turned(Orientation()).polygons[0]
        return (bx - ax) * (dx - cx) + (by - ay) * (dy - cy) < 0

    def mended(self, earlier: "Shape") -> "Shape":
        """Turn each polygon that was left where `earlier` had it, though the picture has turned since."""
        moved = dict(zip(earlier.polygons, earlier.turned(self.orientation).polygons, strict=True))
        same = tuple if self.kind == "lines" else frozenset
        present = {same(each) for each in self.turned(self.orientation).polygons}
        stale = {old: new for old, new in moved.items() if same(new) not in present}
        return self._replace(polygons=tuple(stale.get(each, each) for each in self.polygons))

    @property
    def box(self) -> Box:
        """A state's box."""
        top_left, bottom_right = self.polygons[0]
        return *top_left, *bottom_right

    def as_keys(self) -> dict[tuple[str, ...], Any]:
        """Its keys under the camera's table, with their values as TOML gives them."""
        polygons = [[list(point) for point in each] for each in self.polygons]
        path = self.kind, self.name
        match self.kind:
            case "zones":
                return {(*path, "polygon"): polygons[0]}
            case "lines":
                return {(*path, "start"): polygons[0][0], (*path, "end"): polygons[0][1]}
            case "states":
                return {(*path, "box"): list(self.box)}
        return {(self.kind,): polygons}


def shapes_of(camera: CameraConfig) -> Iterator[Shape]:
    """Yield the shapes in a camera's config. A key that is an empty list gives none."""
    orientation = Orientation.of(camera)
    for kind in get_args(ListKind):
        if polygons := getattr(camera, kind):
            yield Shape(kind, "", polygons, orientation)
    for name, zone in camera.zones.items():
        yield Shape("zones", name, (zone.polygon,), orientation)
    for name, line in camera.lines.items():
        yield Shape("lines", name, ((line.start, line.end),), orientation)
    for name, state in camera.states.items():
        yield box_of(state, orientation, name)


def box_of(state: StateConfig, orientation: Orientation, name: str = "") -> Shape:
    """A state's box, on a camera that is turned this way."""
    return Shape("states", name, ((state.box[:2], state.box[2:]),), orientation)


def taught_orientation(state: StateConfig, camera: CameraConfig) -> Orientation:
    """How the pictures were turned that the state's model knows."""
    return Orientation.of(state.taught_with or camera)


def renamed_classes(old: Sequence[str], new: Sequence[str]) -> dict[str, str]:
    """A state's answers that have gone, each with the new one that stands at its place in the list."""
    return {was: now for was, now in zip(old, new, strict=False) if was not in new and now not in old}
