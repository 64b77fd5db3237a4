"""The device and its entities, as Home Assistant is told of them."""

import hashlib
import json
import re
import socket
from collections.abc import Iterator, Sequence
from typing import Any, get_args
from urllib.parse import urlencode

from edgesight import __version__
from edgesight.config.schema import Config, WebConfig, parse_listen
from edgesight.mqtt.topics import CameraTopics, DeviceTopics
from edgesight.values.results import FRESH_SECONDS, Direction, EventType

EVENT_TEMPLATE = (
    f"{{% if value_json.age < {FRESH_SECONDS} %}}"
    "{{ dict(value_json, event_type=value_json.type) | to_json }}"
    "{% endif %}"
)
PROBLEM_TEMPLATE = "{{ 'ON' if 'problem' in value_json.get('health', {}) else 'OFF' }}"
CAUSE_TEMPLATE = "{{ {'cause': value_json.get('health', {}).get('problem')} | to_json }}"
NONZERO_TEMPLATE = "{{ 'ON' if value | int(0) else 'OFF' }}"
MEASURED = {"state_class": "measurement"}
RARELY_NEEDED = {"enabled_by_default": False}


class Entity:
    """One Home Assistant entity. `words` make its id and its name. A camera's begin with its name."""

    def __init__(self, platform: str, *words: str, **settings: Any) -> None:
        self._words, self._settings = words, {"platform": platform, **settings}

    def as_component(self, node: str, camera: str) -> tuple[str, dict[str, Any]]:
        """Return its key and settings for discovery. Home Assistant puts the device's name before its own."""
        key, name = _identifier(*self._words), " ".join(filter(None, self._words[bool(camera) :]))
        return key, {"name": name, **self._settings, "unique_id": f"{node}_{key}"}


def birth_topics(config: Config) -> list[str]:
    """Where Home Assistant says that it has started. Its default doesn't follow the discovery prefix."""
    return sorted({"homeassistant/status", f"{config.mqtt.discovery_prefix}/status"})


def node_id(device: DeviceTopics, camera: str = "") -> str:
    """The identifier of the device, which also starts each entity's, or of one of its cameras."""
    return _identifier(device.base, camera) if camera else _identifier(device.base)


def common_settings(config: Config, device: DeviceTopics, camera: str) -> dict[str, Any]:
    """What each discovery message of the device, or of one camera, holds besides its entities."""
    about = {"identifiers": [node_id(device, camera)], "name": f"{config.device.name} {camera}".strip()}
    about |= {"model": "edgesight", "sw_version": __version__}
    if camera:
        about |= {"model": "edgesight camera", "via_device": node_id(device)}
    if config.web:
        fragment = f"#{urlencode({'camera': camera})}" if camera else ""
        about["configuration_url"] = _page_url(config.web) + fragment
    origin = {"name": "edgesight", "sw_version": __version__}
    return {"device": about, "origin": origin, **_available_with(device.status)}


def _page_url(web: WebConfig) -> str:
    address, port = parse_listen(web.listen)
    host = f"[{address}]" if address.version == 6 else str(address)
    if address.is_unspecified:
        host = f"{socket.gethostname().partition('.')[0]}.local"
    return f"http{'s' if web.has_tls else ''}://{host}:{port}/"


def camera_entities(camera: str, topics: CameraTopics, device: DeviceTopics) -> list[Entity]:
    """The entities of one camera, its zones and its lines."""
    return [
        *_status_entities(camera, topics, device),
        *_tracking_entities(camera, topics, device),
        *_visit_and_alert_entities(camera, topics),
    ]


def _available_with(*status_topics: str) -> dict[str, Any]:
    return {"availability": [{"topic": topic} for topic in status_topics], "availability_mode": "all"}


def _identifier(*words: str) -> str:
    """An id in the few characters that Home Assistant takes, with a digest to keep similar names apart."""
    readable = re.sub(r"[^a-z0-9]+", "_", " ".join(words).lower()).strip("_")[:64]
    return f"{readable}_{hashlib.sha256(json.dumps(words).encode()).hexdigest()[:6]}"


def device_entities(config: Config, device: DeviceTopics, mode: str) -> Iterator[Entity]:
    """The entities of the device and its models. The present `mode` may have left the config."""
    modes = list(dict.fromkeys([*config.modes, mode]))
    yield Entity("select", "mode", state_topic=device.mode, command_topic=device.set_mode, options=modes)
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
        latency = _statistic(device, "models", model, "latency_ms")
        yield Entity("sensor", model, "latency", **latency, **milliseconds)


def _statistic(device: DeviceTopics, *keys: str) -> dict[str, str]:
    *tables, last = (json.dumps(key, ensure_ascii=False) for key in keys)
    path = "".join(f".get({table}, {{}})" for table in tables)
    return {
        "entity_category": "diagnostic",
        "state_topic": device.stats,
        "value_template": f"{{{{ value_json{path}.get({last}) }}}}",
    }


def _events(topic: str, types: Sequence[str], template: str) -> dict[str, Any]:
    return {"state_topic": topic, "event_types": types, "value_template": template}


def _nonzero(topic: str, device_class: str) -> dict[str, str]:
    return {"device_class": device_class, "state_topic": topic, "value_template": NONZERO_TEMPLATE}


def _jpeg(topic: str) -> dict[str, str]:
    return {"image_topic": topic, "content_type": "image/jpeg"}


def _status_entities(camera: str, topics: CameraTopics, device: DeviceTopics) -> Iterator[Entity]:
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
    rate = _statistic(device, "cameras", camera, "fps") | {"unit_of_measurement": "fps"}
    yield Entity("sensor", camera, "frame rate", **rate, **MEASURED, **RARELY_NEEDED)
    if topics.is_classifier:
        seeing = _available_with(device.status, topics.status)
        yield Entity("sensor", camera, "class", state_topic=topics.steady_class, **seeing)


def _visit_and_alert_entities(camera: str, topics: CameraTopics) -> Iterator[Entity]:
    for label, topic in topics.visits.items():
        settings = {"state_class": "total_increasing", "icon": "mdi:calendar-today"}
        yield Entity("sensor", camera, label, "visits today", state_topic=topic, **settings)
    for alert in topics.alerts:
        is_own = f"value_json.get('alert') == {json.dumps(alert, ensure_ascii=False)}"
        template = f"{{% if {is_own} %}}{EVENT_TEMPLATE}{{% endif %}}"
        yield Entity("event", camera, alert, "alert", **_events(topics.event, ["alert"], template))
        if picture := topics.alert_snapshots.get(alert):
            yield Entity("image", camera, alert, "alert snapshot", name=f"{alert} alert", **_jpeg(picture))


def _tracking_entities(camera: str, topics: CameraTopics, device: DeviceTopics) -> Iterator[Entity]:
    if topics.has_events or topics.states:
        yield Entity("event", camera, "event", **_events(topics.event, get_args(EventType), EVENT_TEMPLATE))
    seeing = _available_with(device.status, topics.status)  # a blind camera can't say that nobody is there
    for (zone, label), topic in topics.counts.items():
        words = camera, zone or "", label
        settings = MEASURED | seeing | (RARELY_NEEDED if zone else {})
        yield Entity("sensor", *words, "count", state_topic=topic, icon="mdi:counter", **settings)
        yield Entity("binary_sensor", *words, "occupancy", **_nonzero(topic, "occupancy"), **seeing)
    for (zone, label), topic in topics.moving.items():
        words = camera, zone or "", label
        settings = MEASURED | seeing | RARELY_NEEDED
        yield Entity("sensor", *words, "moving count", state_topic=topic, icon="mdi:run", **settings)
        yield Entity("binary_sensor", *words, "motion", **_nonzero(topic, "motion"), **seeing)
    snapshots = {"": topics.snapshots, "zone ": topics.zone_snapshots, "line ": topics.line_snapshots}
    for kind, table in snapshots.items():
        for name, topic in table.items():
            yield Entity("image", camera, name, f"{kind}snapshot", **_jpeg(topic))
    for name, topic in topics.states.items():
        yield Entity("sensor", camera, name, "state", state_topic=topic, icon="mdi:eye", **seeing)
    for step, topic in topics.answers.items():
        yield Entity("sensor", camera, step, "answer", state_topic=topic, icon="mdi:magnify")
    for line, topic in topics.lines.items():
        reset = f"{topic}/reset"
        yield Entity("button", camera, line, "reset", command_topic=reset, entity_category="config")
        net = "{{ value_json.get('net') if value else None }}"
        yield Entity("sensor", camera, line, "net", state_topic=topic, value_template=net, **MEASURED)
        for direction in get_args(Direction):
            word = topics.line_configs[line].name_of(direction)
            yield Entity(
                "sensor",
                camera,
                line,
                direction.replace("_", " "),
                **({"name": f"{line} {word}"} if word else {}),  # its id stays as it was
                state_class="total_increasing",
                state_topic=topic,
                value_template=f"{{{{ value_json.{direction} if value else None }}}}",  # empty when removed
            )
