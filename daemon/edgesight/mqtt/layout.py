"""Working out which topics each camera has."""

from collections.abc import Iterable

from edgesight.config.schema import CameraConfig, Config
from edgesight.mqtt.facts import CameraFacts, Facts, LineTotals
from edgesight.mqtt.topics import CameraTopics, DeviceTopics, assign_levels
from edgesight.reports import Place


def fit_facts(facts: Facts, config: Config) -> None:
    """Give each camera, line and label of the config its facts, and drop those of the rest."""
    facts.cameras = {name: facts.cameras.get(name, CameraFacts()) for name in config.cameras}
    for name, camera in config.cameras.items():
        known = facts.cameras[name]
        known.lines = {line: known.lines.get(line, LineTotals()) for line in camera.lines}
        of_zones = [label for zone in camera.zones.values() for label in zone.labels or ()]
        of_camera = known.labels if camera.labels is None else camera.labels
        known.labels = assign_levels([*of_camera, *of_zones], known.labels)


def learn_labels(known: CameraFacts, labels: Iterable[str]) -> bool:
    """True if any was new."""
    new = [label for label in labels if label not in known.labels]
    if new:
        known.labels = assign_levels([*known.labels, *new], known.labels)
    return bool(new)


def lay_out(config: Config, facts: Facts) -> dict[str, CameraTopics]:
    base = DeviceTopics.of(config).base
    levels = assign_levels(config.cameras)
    return {
        name: _camera_topics(f"{base}/{levels[name]}", camera, facts.cameras[name])
        for name, camera in config.cameras.items()
    }


def _camera_topics(base: str, camera: CameraConfig, known: CameraFacts) -> CameraTopics:
    has_tracks = known.task == "detection"
    labels = known.labels if has_tracks else {}
    counts = {Place(None, label): f"{base}/count/{level}" for label, level in labels.items()}
    for zone, zone_level in assign_levels(camera.zones).items():
        wanted = camera.zones[zone].labels
        for label, level in labels.items():
            if wanted is None or label.casefold() in map(str.casefold, wanted):
                counts[Place(zone, label)] = f"{base}/zone/{zone_level}/count/{level}"
    pictured = labels if camera.snapshots else {}
    return CameraTopics(
        base=base,
        counts=counts,
        lines={line: f"{base}/line/{level}/count" for line, level in assign_levels(camera.lines).items()},
        snapshots={label: f"{base}/snapshot/{level}" for label, level in pictured.items()},
        is_classifier=known.task == "classification",
        has_events=has_tracks,
    )
