"""Brings the saved state in line with a config, and deletes nothing.

What is kept of a camera follows its source, and what is kept of a line or a state follows its place, whatever
they are called. What the config no longer has waits for KEPT_DAYS.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from edgesight.cameras.network import parse_address
from edgesight.cameras.privacy import WHOLE_FRAME, Orientation
from edgesight.cameras.shapes import Shape, renamed_classes, shapes_of, taught_orientation
from edgesight.config.schema import CameraConfig, Config
from edgesight.config.text import dotted, written
from edgesight.errors import InputError
from edgesight.store.state import CameraState, KnownShape, LineTotals, PersistentState, age, now
from edgesight.values.results import Event, opposite

Record = TypeVar("Record", CameraState, KnownShape)
Test = Callable[[str, str], bool]  # of a name in the state, and one in the config

KEPT_DAYS = 90
MASKS = "privacy_masks/"
NO_MASKS_KEY = (
    "it had privacy masks, and its config now lacks the key, so it shows nothing; "
    "put them back, or say `privacy_masks = []`"
)


class Doubt(NamedTuple):
    """Why a camera's config can't be taken as it stands."""

    cause: str
    is_misplaced: bool  # its picture has turned, and its shapes have not


def doubts_about(state: PersistentState, config: Config) -> dict[str, Doubt]:
    """Find the cameras whose masks or shapes may be missing or misplaced. Changes nothing."""
    doubts = {}
    for name, earlier in _pair_cameras(state, config).items():
        camera, known = config.cameras[name], _known_shapes(state.cameras[earlier], earlier != name)
        misplaced = _misplaced(known, camera).values()
        if keys := {path: value for _, mended in misplaced for path, value in mended.items()}:
            text = "; ".join(f"{dotted(path)} = {written(value)}" for path, value in keys.items())
            doubts[name] = Doubt(
                f"its picture is turned another way, and its shapes are not. "
                f"For the same places, write: {text}. "
                "If the camera itself was turned and they still fit, move a corner of each by 0.001",
                is_misplaced=True,
            )
        elif MASKS in known and camera.privacy_masks is None:
            doubts[name] = Doubt(NO_MASKS_KEY, is_misplaced=False)
    return doubts


def follow(state: PersistentState, config: Config) -> None:
    """Give each camera, line and state of the config what was kept of it, under whichever name."""
    pairs, before = _pair_cameras(state, config), state.cameras
    names = _new_names(before, pairs, config.cameras)
    state.cameras = {name: before[pairs[name]] if name in pairs else CameraState() for name in config.cameras}
    for old, new in names.items():
        known = state.cameras[new] = before[old]
        known.absent_since = None if new in config.cameras else _since(known, state)
        if old != new:
            known.shapes = _known_shapes(known, is_renamed=True)
            known.former_names = tuple(sorted({*known.former_names, old.partition("#")[0]} - {new}))
    _rename_receipts(state, {old: new for old, new in names.items() if old != new})
    for name, camera in config.cameras.items():
        state.cameras[name].source = _source_digest(camera)
        _follow_shapes(state.cameras[name], camera, state)
    for name in before | state.cameras:
        state.touch("cameras", name)


def expire(state: PersistentState) -> set[str]:
    """Forget what has been absent for KEPT_DAYS. Returns the folders of examples that went with it."""

    def has_expired(record: CameraState | KnownShape) -> bool:
        return record.absent_since is not None and state.days_run - record.absent_since > KEPT_DAYS

    def folders() -> set[str]:
        return {s.examples for known in state.cameras.values() for s in known.shapes.values() if s.examples}

    before = folders()
    for name, made in list(state.raised.items()):
        if age(made, now()) > KEPT_DAYS * 86_400:
            del state.raised[name]
            state.touch("raised", name)
    for name, known in list(state.cameras.items()):
        state.touch("cameras", name)
        if has_expired(known):
            del state.cameras[name]
            _rename_receipts(state, {name: None})
        known.shapes = {key: shape for key, shape in known.shapes.items() if not has_expired(shape)}
        if known.source:
            known.lines = {k: totals for k, totals in known.lines.items() if f"lines/{k}" in known.shapes}
            known.states = {k: label for k, label in known.states.items() if f"states/{k}" in known.shapes}
    return before - folders()


def as_named_now(event: Event, then: Mapping[str, KnownShape], now: Mapping[str, KnownShape]) -> Event:
    """Update an event whose line or state was renamed or flipped while its frame was analysed."""
    was = then.get(f"lines/{event.line}" if event.line else f"states/{event.state}")
    key, known = next(((k, each) for k, each in now.items() if was and each.id == was.id), ("", None))
    if not (was and known) or known.absent_since is not None:
        return event
    if event.state:
        label = renamed_classes(was.classes, known.classes).get(event.label, event.label)
        return replace(event, state=key.partition("/")[2], label=label)
    if event.direction and known.is_flipped != was.is_flipped:
        event = replace(event, direction=opposite(event.direction), name=None)
    return replace(event, line=key.partition("/")[2])


def _pair(known: Mapping[str, Record], wanted: Iterable[str], alike: Test, identical: Test) -> dict[str, str]:
    """Map each name in the config to the saved name that stands for the same thing, if there is one."""
    tests: list[Test] = [
        lambda old, new: old == new and alike(old, new),
        lambda old, new: known[old].absent_since is None and identical(old, new),
        lambda old, new: known[old].absent_since is None and old == new,
        alike,
        str.__eq__,
    ]
    pairs: dict[str, str] = {}
    absent_since = {old: record.absent_since for old, record in known.items()}
    free = sorted(known, key=lambda old: (absent_since[old] is not None, -(absent_since[old] or 0)))
    for test in tests:
        for new in wanted:
            matches = (old for old in free if test(old, new))
            if new not in pairs and (old := next(matches, None)) is not None:
                pairs[new] = old
                free.remove(old)
    return pairs


def _new_names(
    known: Mapping[str, Record], pairs: Mapping[str, str], wanted: Iterable[str]
) -> dict[str, str]:
    """Map each saved name to its new one. An absent one that is taken gets a #, which no config holds."""
    names = {old: f"{old}#{record.id}" if old in wanted else old for old, record in known.items()}
    return names | {old: new for new, old in pairs.items()}


def _since(record: CameraState | KnownShape, state: PersistentState) -> int:
    return state.days_run if record.absent_since is None else record.absent_since


def _pair_cameras(state: PersistentState, config: Config) -> dict[str, str]:
    sources = {name: _source_digest(camera) for name, camera in config.cameras.items()}

    def alike(old: str, new: str) -> bool:
        return state.cameras[old].source == sources[new]

    def identical(old: str, new: str) -> bool:
        shapes = [each.shape for each in state.cameras[old].shapes.values() if each.absent_since is None]
        return alike(old, new) and set(shapes) == set(shapes_of(config.cameras[new]))

    pairs = _pair(state.cameras, config.cameras, alike, identical)
    # Earlier releases kept no source. If one of their cameras has gone and one has come, it was renamed.
    gone = [name for name, each in state.cameras.items() if not each.source and each.absent_since is None]
    gone, come = list(set(gone) - set(pairs.values())), list(config.cameras.keys() - pairs.keys())
    return pairs | {come[0]: gone[0]} if len(gone) == len(come) == 1 else pairs


def _known_shapes(known: CameraState, is_renamed: bool) -> dict[str, KnownShape]:
    """A camera's saved shapes. A renamed one from an earlier release is taken to have had masks."""
    if known.source or not is_renamed:
        return known.shapes
    return {MASKS: KnownShape(Shape("privacy_masks", "", (WHOLE_FRAME,), Orientation()))}


def _source_digest(camera: CameraConfig) -> str:
    source = camera.source
    with suppress(InputError):
        source = parse_address(camera).url  # a new password makes no other camera
    return hashlib.sha256(source.encode(errors="replace")).hexdigest()[:16]


def _rename_receipts(state: PersistentState, names: Mapping[str, str | None]) -> None:
    moved = [key for key in state.analysed if key.partition("/")[0] in names] if names else []
    for key in moved:
        del state.analysed[key]
        state.touch("analysed", key)
    for camera, _, file in (key.partition("/") for key in moved):
        if names[camera]:
            state.analysed[f"{names[camera]}/{file}"] = True
            state.touch("analysed", f"{names[camera]}/{file}")


def _wanted_shapes(camera: CameraConfig) -> dict[str, KnownShape]:
    shapes = {f"{shape.kind}/{shape.name}": KnownShape(shape) for shape in shapes_of(camera)}
    for name, state in camera.states.items():
        taught = {"classes": state.classes or (), "examples": state.examples}
        key = f"states/{name}"
        shapes[key] = replace(shapes[key], **taught, taught=taught_orientation(state, camera))  # type: ignore[arg-type]
    return shapes


def _misplaced(
    known: Mapping[str, KnownShape], camera: CameraConfig
) -> dict[str, tuple[KnownShape, dict[tuple[str, ...], object]]]:
    """The shapes that stayed where they were while the picture turned: each as it was, and its right keys."""
    found = {}
    present = [each for each in known.values() if each.absent_since is None]
    for key, wanted in _wanted_shapes(camera).items():
        shape = wanted.shape
        others = [each for each in present if each.shape.kind == shape.kind]
        for earlier in [known[key]] if key in known else others:
            if earlier.shape.orientation == shape.orientation:
                continue
            mended = shape.mended(earlier.shape)
            keys = mended.as_keys() if mended != shape else {}
            is_same_state = earlier.taught and (keys or key in known or earlier.shape.is_at(shape))
            has_turned = is_same_state and earlier.taught != wanted.taught
            if has_turned and not camera.states[shape.name].taught_with:
                keys["states", shape.name, "taught_with"] = earlier.taught and earlier.taught._asdict()
            if keys:
                found[key] = earlier, keys
    return found


def _as_successor(wanted: KnownShape, earlier: KnownShape) -> KnownShape:
    is_flipped = wanted.shape.kind == "lines" and wanted.shape.runs_against(earlier.shape)
    return replace(wanted, id=earlier.id, is_flipped=earlier.is_flipped != is_flipped)


def _follow_shapes(known: CameraState, camera: CameraConfig, state: PersistentState) -> None:
    """Follow a camera's shapes. One in doubt is kept as it was, so that the doubt outlasts a restart."""
    before = known.shapes
    wanted = _wanted_shapes(camera) | {key: was for key, (was, _) in _misplaced(before, camera).items()}
    if camera.privacy_masks is None and MASKS in before:
        wanted[MASKS] = before[MASKS]

    def alike(old: str, new: str) -> bool:
        was, now = before[old], wanted[new]
        if was.examples or now.examples:
            return was.examples == now.examples
        return was.shape.kind == now.shape.kind and was.shape.is_at(now.shape)

    pairs = _pair(before, wanted, alike, alike)
    names = _new_names(before, pairs, wanted)
    known.shapes = {
        new: replace(before[old], absent_since=_since(before[old], state)) for old, new in names.items()
    }
    for key, each in wanted.items():
        known.shapes[key] = _as_successor(each, before[pairs[key]]) if key in pairs else each
    if MASKS not in wanted:
        known.shapes.pop(MASKS, None)

    lines, labels = {}, {}
    for old, new in names.items():
        (kind, _, name), was = old.partition("/"), before[old]
        if kind == "lines" and (totals := known.lines.pop(name, None)):
            is_flipped = known.shapes[new].is_flipped != was.is_flipped
            lines[new.partition("/")[2]] = totals.swapped() if is_flipped else totals
        elif kind == "states" and (label := known.states.pop(name, None)):
            renamed = renamed_classes(was.classes, known.shapes[new].classes)
            labels[new.partition("/")[2]] = renamed.get(label, label)
    known.lines = {name: LineTotals() for name in camera.lines} | known.lines | lines
    known.states |= labels
