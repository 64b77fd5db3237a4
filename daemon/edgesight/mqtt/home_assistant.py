"""The device and its entities, as Home Assistant is told of them."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, get_args

from edgesight import __version__
from edgesight.config.schema import Config
from edgesight.mqtt.topics import CameraTopics, DeviceTopics
from edgesight.results import Direction, EventType

# An event that has waited this long fires nothing. It covers a broker's restart and `backlog_delay` together.
FRESH_SECONDS = 60
EVENT_TEMPLATE = (
    f"{{% if value_json.age < {FRESH_SECONDS} %}}"
    "{{ dict(value_json, event_type=value_json.type) | to_json }}"
    "{% endif %}"
)
PROBLEM_TEMPLATE = "{{ 'ON' if 'problem' in value_json.get('health', {}) else 'OFF' }}"
CAUSE_TEMPLATE = "{{ {'cause': value_json.get('health', {}).get('problem')} | to_json }}"
ANY = "{{ 'ON' if value | int(0) else 'OFF' }}"
MEASURED = {"state_class": "measurement"}


class Entity:
    """One Home Assistant entity. `words` make its name and its id."""

    def __init__(self, platform: str, *words: str, **settings: Any) -> None:
        self._words = words
        self._settings = {"platform": platform, "name": " ".join(filter(None, words)), **settings}

    def as_component(self, node: str) -> tuple[str, dict[str, Any]]:
        """Its key and its settings in a discovery message."""
        key = _identifier(*self._words)
        return key, {**self._settings, "unique_id": f"{node}_{key}"}


def birth_topics(config: Config) -> list[str]:
    """Where Home Assistant says that it has started. Its default doesn't follow the discovery prefix."""
    return sorted({"homeassistant/status", f"{config.mqtt.discovery_prefix}/status"})


def node_id(device: DeviceTopics) -> str:
    """The device's identifier, which also starts each entity's."""
    return _identifier(device.base)


def common_settings(config: Config, device: DeviceTopics) -> dict[str, Any]:
    """What each discovery message holds besides its entities."""
    return {
        "device": {
            "identifiers": [node_id(device)],
            "name": config.device.name,
            "model": "edgesight",
            "sw_version": __version__,
        },
        "origin": {"name": "edgesight", "sw_version": __version__},
        **_available_with(device.status),
    }


def camera_entities(camera: str, topics: CameraTopics, device: DeviceTopics) -> list[Entity]:
    """Those of one camera, its zones and its lines."""
    return [*_camera_entities(camera, topics, device), *_tracking_entities(camera, topics, device)]


def _available_with(*status_topics: str) -> dict[str, Any]:
    return {"availability": [{"topic": topic} for topic in status_topics], "availability_mode": "all"}


def _identifier(*words: str) -> str:
    """Home Assistant takes few characters here, so a digest tells apart names that differ in the others."""
    readable = re.sub(r"[^a-z0-9]+", "_", " ".join(words).lower()).strip("_")[:64]
    return f"{readable}_{hashlib.sha256(json.dumps(words).encode()).hexdigest()[:6]}"


def device_entities(config: Config, device: DeviceTopics) -> Iterator[Entity]:
    """Those of the device as a whole, and of its models."""
    megabytes = {"device_class": "data_size", "unit_of_measurement": "MB", **MEASURED}
    celsius = {"device_class": "temperature", "unit_of_measurement": "°C", **MEASURED}
    milliseconds = {"device_class": "duration", "unit_of_measurement": "ms", **MEASURED}
    yield Entity("sensor", "memory", **_statistic(device, "memory_mb"), **megabytes)
    yield Entity("sensor", "CPU temperature", **_statistic(device, "temperatures", "cpu"), **celsius)
    yield Entity("sensor", "events waiting", **_statistic(device, "outbox", "depth"), **MEASURED)
    yield Entity("sensor", "events dropped", **_statistic(device, "outbox", "dropped"), **MEASURED)
    yield Entity(
        "binary_sensor",
        "problem",
        device_class="problem",
        entity_category="diagnostic",
        state_topic=device.stats,
        value_template=PROBLEM_TEMPLATE,
        json_attributes_topic=device.stats,
        json_attributes_template=CAUSE_TEMPLATE,
    )
    for model in config.models:
        yield Entity("sensor", model, "backend", **_statistic(device, "models", model, "backend"))
        yield Entity(
            "sensor", model, "latency", **_statistic(device, "models", model, "latency_ms"), **milliseconds
        )


def _statistic(device: DeviceTopics, *keys: str) -> dict[str, str]:
    *tables, last = (json.dumps(key, ensure_ascii=False) for key in keys)
    path = "".join(f".get({table}, {{}})" for table in tables)
    return {
        "entity_category": "diagnostic",
        "state_topic": device.stats,
        "value_template": f"{{{{ value_json{path}.get({last}) }}}}",
    }


def _camera_entities(camera: str, topics: CameraTopics, device: DeviceTopics) -> Iterator[Entity]:
    yield Entity("switch", camera, "enabled", state_topic=topics.enabled, command_topic=topics.set_enabled)
    yield Entity(
        "binary_sensor",
        camera,
        "online",
        device_class="connectivity",
        entity_category="diagnostic",
        state_topic=topics.status,
        payload_on="online",
        payload_off="offline",
    )
    rate = _statistic(device, "cameras", camera, "fps")
    yield Entity("sensor", camera, "frame rate", **rate, unit_of_measurement="fps", **MEASURED)
    if topics.is_classifier:
        seeing = _available_with(device.status, topics.status)
        yield Entity("sensor", camera, "class", state_topic=topics.steady_class, **seeing)


def _tracking_entities(camera: str, topics: CameraTopics, device: DeviceTopics) -> Iterator[Entity]:
    if topics.has_events or topics.states:
        types = get_args(EventType)
        yield Entity(
            "event",
            camera,
            "event",
            state_topic=topics.event,
            event_types=types,
            value_template=EVENT_TEMPLATE,
        )
    seeing = _available_with(device.status, topics.status)  # a blind camera can't say that nobody is there
    for (zone, label), topic in topics.counts.items():
        words = camera, zone or "", label
        yield Entity("sensor", *words, "count", state_topic=topic, icon="mdi:counter", **MEASURED, **seeing)
        yield Entity(
            "binary_sensor",
            *words,
            "occupancy",
            device_class="occupancy",
            state_topic=topic,
            value_template=ANY,
            **seeing,
        )
    for (zone, label), topic in topics.moving.items():
        words = camera, zone or "", label
        yield Entity(
            "sensor", *words, "moving count", state_topic=topic, icon="mdi:run", **MEASURED, **seeing
        )
        yield Entity(
            "binary_sensor",
            *words,
            "motion",
            device_class="motion",
            state_topic=topic,
            value_template=ANY,
            **seeing,
        )
    for kind, table in (
        ("", topics.snapshots),
        ("zone ", topics.zone_snapshots),
        ("line ", topics.line_snapshots),
    ):
        for name, topic in table.items():
            yield Entity(
                "image", camera, name, f"{kind}snapshot", image_topic=topic, content_type="image/jpeg"
            )
    for name, topic in topics.states.items():
        yield Entity("sensor", camera, name, "state", state_topic=topic, icon="mdi:eye", **seeing)
    for step, topic in topics.answers.items():
        yield Entity("sensor", camera, step, "answer", state_topic=topic, icon="mdi:magnify")
    for line, topic in topics.lines.items():
        yield Entity(
            "button", camera, line, "reset", command_topic=f"{topic}/reset", entity_category="config"
        )
        net = "{{ value_json.get('net') if value else None }}"
        yield Entity("sensor", camera, line, "net", state_topic=topic, value_template=net, **MEASURED)
        for direction in get_args(Direction):
            word = topics.line_configs[line].name_of(direction)
            yield Entity(
                "sensor",
                camera,
                line,
                direction.replace("_", " "),
                **({"name": f"{camera} {line} {word}"} if word else {}),  # its id stays as it was
                state_class="total_increasing",
                state_topic=topic,
                value_template=f"{{{{ value_json.{direction} if value else None }}}}",  # empty when removed
            )
