"""The rules that span keys, or that a type can't state."""

import re
from collections.abc import Iterable

from edgesight import limits
from edgesight.boards.coral import SELECTOR
from edgesight.config.listen import parse_listen
from edgesight.config.schema import CameraConfig, Config, ModelConfig, MqttConfig, Polygon, WebConfig
from edgesight.config.structuring import BadKey
from edgesight.inference.plugins import KNOWN_PLUGINS
from edgesight.models.catalogue import CATALOGUE, is_promptable
from edgesight.spelling import suggest

BACKENDS = ("auto", "edgetpu", "gpu", "xnnpack", "builtin", "capi", "numpy", "remote")


def validate(config: Config) -> None:
    _check_name("device.name", config.device.name)
    _check_mqtt(config.mqtt)
    if config.web:
        _check_web(config.web)
    _check_corals("edgetpu.devices", config.edgetpu.devices)
    _check_names("cameras", config.cameras)
    _check_names("models", config.models)
    if len(config.cameras) > limits.CAMERAS:
        raise BadKey("cameras", f"more than the limit of {limits.CAMERAS}")
    for name in config.plugins:
        if name in BACKENDS:
            raise BadKey(f"plugins.{name}", "that is the name of a built-in backend")
    for name, model in config.models.items():
        check_model(f"models.{name}", model, config)
    for name, camera in config.cameras.items():
        _check_camera(f"cameras.{name}", camera, config)


def _check_backends(key: str, backends: tuple[str, ...], config: Config) -> None:
    known = [*BACKENDS, *config.plugins, *KNOWN_PLUGINS]
    for backend in backends:
        if backend not in known:
            raise BadKey(key, f'no backend "{backend}"{suggest(backend, known)}')
    if not backends:
        raise BadKey(key, 'name at least one backend, or "auto"')
    if "auto" in backends and len(backends) > 1:
        raise BadKey(key, '"auto" stands alone; to set an order, name each backend')


def _check_name(key: str, name: str) -> None:
    """Names become levels of MQTT topics."""
    if not name.strip() or len(name) > limits.NAME_LENGTH:
        raise BadKey(key, f"a name has 1 to {limits.NAME_LENGTH} characters")
    if not name.isprintable() or set(name) & set("/+#"):
        raise BadKey(key, "a name can't hold / + # or control characters")


def _check_names(key: str, names: Iterable[str]) -> None:
    for name in names:
        _check_name(f"{key}.{name}", name)


def _check_mqtt(mqtt: MqttConfig) -> None:
    for key, prefix in (("prefix", mqtt.prefix), ("discovery_prefix", mqtt.discovery_prefix)):
        if not (all(prefix.split("/")) and prefix.isprintable()) or set(prefix) & set("+#$"):
            raise BadKey(f"mqtt.{key}", 'expected topic levels such as "home/shed", with no + # or $')
    if not mqtt.host or set(mqtt.host) & set("/@ ") or mqtt.host.count(":") == 1:
        raise BadKey("mqtt.host", "expected a bare host name or address; the port has its own key")
    if mqtt.password is not None and mqtt.username is None:
        raise BadKey("mqtt.username", "this key is required with a password")
    if mqtt.tls and mqtt.tls.key_file and not mqtt.tls.cert_file:
        raise BadKey("mqtt.tls.cert_file", "this key is required with key_file")


def _check_web(web: WebConfig) -> None:
    try:
        address = parse_listen(web.listen).address
    except ValueError:
        raise BadKey("web.listen", 'expected an IP address and a port, such as "0.0.0.0:8080"') from None
    if web.password is not None and not web.password.reveal():
        raise BadKey("web.password", "can't be empty")
    if web.password is None and not address.is_loopback:
        raise BadKey("web.password_file", f"a password is required on {address}, which is not loopback")
    if web.password is None and web.username is not None:
        raise BadKey("web.password_file", "a password is required with a username")
    if ":" in (web.username or ""):
        raise BadKey("web.username", "HTTP Basic can't carry a name with a colon")
    if not all(re.fullmatch(r"[\w.-]+", host) for host in web.hosts):
        raise BadKey("web.hosts", 'expected bare host names such as "cameras.example", with no port')


def check_model(key: str, model: ModelConfig, config: Config) -> None:
    if model.path and model.name:
        raise BadKey(f"{key}.name", "give path or name, not both")
    if model.name is not None and model.name not in CATALOGUE:
        raise BadKey(f"{key}.name", f'no "{model.name}" in the catalogue{suggest(model.name, CATALOGUE)}')
    for name, values in (("mean", model.mean), ("std", model.std)):
        if values is not None and len(values) not in (1, 3):
            raise BadKey(f"{key}.{name}", "expected one number, or three for red, green and blue")
    if model.serve and is_promptable(model):
        raise BadKey(f"{key}.serve", f"{model.name} can't be served")
    if model.std and 0 in model.std:
        raise BadKey(f"{key}.std", "can't be zero")
    _check_corals(f"{key}.edgetpu_devices", model.edgetpu_devices)
    _check_backends(f"{key}.backends", model.backends, config)


def _check_corals(key: str, selectors: tuple[str, ...]) -> None:
    for selector in selectors:
        if not SELECTOR.fullmatch(selector):
            raise BadKey(key, f'"{selector}" is not usb, pci, usb:N, pci:N, :N or a port such as usb:2-1')


def _check_camera(key: str, camera: CameraConfig, config: Config) -> None:
    _check_model_is_known(f"{key}.model", camera.model, config)
    if is_promptable(config.models[camera.model]):
        raise BadKey(
            f"{key}.model", f"{camera.model} only outlines what a detector found; name it under refine"
        )
    for name, refine in camera.refine.items():
        _check_model_is_known(f"{key}.refine.{name}.model", refine.model, config)
    for table in ("zones", "lines", "refine"):
        _check_names(f"{key}.{table}", getattr(camera, table))
    if camera.min_area >= camera.max_area:
        raise BadKey(f"{key}.min_area", "must be less than max_area")
    for mask in camera.motion_masks:
        _check_polygon(f"{key}.motion_masks", mask)
    for name, zone in camera.zones.items():
        _check_polygon(f"{key}.zones.{name}.polygon", zone.polygon)
    for name, line in camera.lines.items():
        if line.start == line.end:
            raise BadKey(f"{key}.lines.{name}.end", "is the same point as start")


def _check_model_is_known(key: str, name: str, config: Config) -> None:
    if name not in config.models:
        raise BadKey(key, f'no model "{name}"{suggest(name, {*config.models, *CATALOGUE})}')


def _check_polygon(key: str, polygon: Polygon) -> None:
    if not 3 <= len(polygon) <= limits.POLYGON_POINTS:
        raise BadKey(key, f"a polygon has 3 to {limits.POLYGON_POINTS} points, not {len(polygon)}")
    (x0, y0), *others = polygon
    spokes = [(x - x0, y - y0) for x, y in others]
    if all(abs(ax * by - ay * bx) < 1e-9 for ax, ay in spokes for bx, by in spokes):
        raise BadKey(key, "the points lie on one line, so they enclose nothing")
