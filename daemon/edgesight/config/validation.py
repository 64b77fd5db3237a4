"""The rules that span keys, or that a type can't state. Each yields what breaks it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from edgesight import limits
from edgesight.backends.onnx import PROVIDER_PREFIX
from edgesight.backends.registry import fixed_backends
from edgesight.boards.coral import SELECTOR
from edgesight.boards.system import KNOWN_PLUGINS
from edgesight.config.alerts import TIME_OF_DAY, check_alert
from edgesight.config.labels import loosely
from edgesight.config.schema import (
    NO_MODEL,
    ByLabel,
    CameraConfig,
    Config,
    LineConfig,
    ModelConfig,
    MqttConfig,
    Polygon,
    WebConfig,
    parse_listen,
)
from edgesight.errors import BadKey, suggest
from edgesight.models.catalogue import CATALOGUE, WORD_DETECTOR, is_promptable, lacks_words
from edgesight.models.exports import export_advice

MODEL_SUFFIXES = (".tflite", ".onnx")
# A plugin may have any other name, and then takes the place of a backend such as `npu`.
RESERVED_BACKENDS = ("auto", "edgetpu", "gpu", "xnnpack", "builtin", "capi", "numpy", "remote")


def validate(config: Config) -> Iterator[BadKey]:
    """Yield every broken rule of a whole config. Opens no file."""
    yield from check_name("device.name", config.device.name)
    yield from _check_mqtt(config.mqtt)
    if config.web:
        yield from _check_web(config.web)
    yield from _check_corals("edgetpu.devices", config.edgetpu.devices)
    yield from _check_names("cameras", config.cameras)
    yield from _check_names("models", config.models)
    if len(config.cameras) > limits.CAMERAS:
        yield BadKey("cameras", f"more than the limit of {limits.CAMERAS}")
    for name in config.plugins:
        if name in RESERVED_BACKENDS:
            yield BadKey(f"plugins.{name}", "that is the name of a built-in backend")
    in_use = config.models_in_use
    for name, model in config.models.items():
        yield from check_model(f"models.{name}", model, config)
        if name in in_use:
            yield from check_has_words(f"models.{name}", model)
    for name, camera in config.cameras.items():
        yield from _check_camera(f"cameras.{name}", camera, config)
    yield from _check_alerts(config)


def _check_alerts(config: Config) -> Iterator[BadKey]:
    yield from _check_names("alerts", config.alerts)
    if len(config.alerts) > limits.ALERTS:
        yield BadKey("alerts", f"more than the limit of {limits.ALERTS}")
    for name, alert in config.alerts.items():
        yield from check_alert(f"alerts.{name}", alert, config)
    for kind in ("cameras", "alerts"):
        for name, table in getattr(config, kind).items():
            if table.modes == ():
                yield BadKey(f"{kind}.{name}.modes", "name at least one, or leave the key out")
            for mode in table.modes or ():
                yield from check_name(f"{kind}.{name}.modes", mode)


def _check_backends(key: str, backends: tuple[str, ...], config: Config) -> Iterator[BadKey]:
    if backends == ("auto",):  # the usual case needs no backend imported
        return
    known = ["auto", *(each.name for each in fixed_backends()), *config.plugins, *KNOWN_PLUGINS]
    for backend in backends:
        if backend not in known and not backend.startswith(PROVIDER_PREFIX):
            yield BadKey(key, f'no backend "{backend}"{suggest(backend, known)}')
    if not backends:
        yield BadKey(key, 'name at least one backend, or "auto"')
    if "auto" in backends and len(backends) > 1:
        yield BadKey(key, '"auto" stands alone; to set an order, name each backend')


def check_name(key: str, name: str) -> Iterator[BadKey]:
    """Refuse a name that can't be a level of an MQTT topic."""
    if not name.strip() or len(name) > limits.NAME_LENGTH:
        yield BadKey(key, f"a name has 1 to {limits.NAME_LENGTH} characters")
    if not name.isprintable() or set(name) & set("/+#"):
        yield BadKey(key, "a name can't hold / + # or control characters")


def _check_names(key: str, names: Iterable[str]) -> Iterator[BadKey]:
    for name in names:
        yield from check_name(f"{key}.{name}", name)


def _check_mqtt(mqtt: MqttConfig) -> Iterator[BadKey]:
    for key, prefix in (("prefix", mqtt.prefix), ("discovery_prefix", mqtt.discovery_prefix)):
        if not (all(prefix.split("/")) and prefix.isprintable()) or set(prefix) & set("+#$"):
            yield BadKey(f"mqtt.{key}", 'expected topic levels such as "home/shed", with no + # or $')
    if not mqtt.host or set(mqtt.host) & set("/@ ") or mqtt.host.count(":") == 1:
        yield BadKey("mqtt.host", "expected a bare host name or address; the port has its own key")
    if not re.fullmatch(r"/[!-~]*", mqtt.websocket_path):
        yield BadKey("mqtt.websocket_path", 'expected a path such as "/mqtt"')
    if mqtt.password is not None and mqtt.username is None:
        yield BadKey("mqtt.username", "this key is required with a password")
    if mqtt.tls and mqtt.tls.key_file and not mqtt.tls.cert_file:
        yield BadKey("mqtt.tls.cert_file", "this key is required with key_file")


def _check_web(web: WebConfig) -> Iterator[BadKey]:
    try:
        address = parse_listen(web.listen).address
    except ValueError:
        address = None
        yield BadKey("web.listen", 'expected an IP address and a port, such as "0.0.0.0:8080"')
    if web.password is not None and not web.password.reveal():
        yield BadKey("web.password", "can't be empty")
    if web.password is None and address and not address.is_loopback:
        yield BadKey("web.password_file", f"a password is required on {address}, which is not loopback")
    elif web.password is None and web.hosts:
        yield BadKey("web.password_file", "a password is required with hosts, as a proxy lets others in")
    elif web.password is None and web.username is not None:
        yield BadKey("web.password_file", "a password is required with a username")
    if web.key_file and not web.cert_file:
        yield BadKey("web.cert_file", "this key is required with key_file")
    if web.cert_file and web.tls is False:
        yield BadKey("web.cert_file", "has no use with tls = false")
    if ":" in (web.username or ""):
        yield BadKey("web.username", "HTTP Basic can't carry a name with a colon")
    if not all(re.fullmatch(r"[\w.-]+", host) for host in web.hosts):
        yield BadKey("web.hosts", 'expected bare host names such as "cameras.example", with no port')


def check_model(key: str, model: ModelConfig, config: Config) -> Iterator[BadKey]:
    """Every broken rule of the [models] table at `key`."""
    if model.path and model.name:
        yield BadKey(f"{key}.name", "give path or name, not both")
    if model.name is not None and model.name not in CATALOGUE:
        is_file = model.name.lower().endswith(MODEL_SUFFIXES) or export_advice(model.name)
        hint = "; a file goes in `path`" if is_file else suggest(model.name, CATALOGUE)
        yield BadKey(f"{key}.name", f'no "{model.name}" in the catalogue{hint}')
    for name, values in (("mean", model.mean), ("std", model.std)):
        if values is not None and len(values) not in (1, 3):
            yield BadKey(f"{key}.{name}", "expected one number, or three: one for each channel")
    if model.serve and is_promptable(model):
        yield BadKey(f"{key}.serve", f"{model.name} can't be served")
    if (model.serve or "remote" in model.backends) and not config.mqtt.enabled:
        yield BadKey(key, "`serve` and `remote` need the broker, and mqtt.enabled is false")
    if model.decoder_file:
        if model.task not in (None, "detection"):
            yield BadKey(f"{key}.task", "a decoder file does only detection")
    elif model.decoder is not None:
        from edgesight.models.decoders import FAMILIES  # only here, as it loads OpenCV

        if model.decoder not in FAMILIES:
            known = f"{', '.join(FAMILIES)}, nor a .py file"
            yield BadKey(f"{key}.decoder", f"{model.decoder!r} is not one of {known}")
    if model.std and 0 in model.std:
        yield BadKey(f"{key}.std", "can't be zero")
    yield from _check_words(f"{key}.find", model)
    yield from _check_corals(f"{key}.edgetpu_devices", model.edgetpu_devices)
    yield from _check_backends(f"{key}.backends", model.backends, config)


def check_has_words(key: str, model: ModelConfig) -> Iterator[BadKey]:
    """Refuse a word detector that is to be run with nothing to find."""
    if lacks_words(model):
        cause = f'{WORD_DETECTOR} needs words to look for, such as find = ["parcel"], or --find parcel'
        yield BadKey(f"{key}.find", cause)


def _check_words(key: str, model: ModelConfig) -> Iterator[BadKey]:
    if model.find and model.name != WORD_DETECTOR:
        cause = f'only the model "{WORD_DETECTOR}" takes words; for another, use a camera\'s `labels`'
        yield BadKey(key, cause)
    elif len(model.find) > limits.FIND_PHRASES:
        yield BadKey(key, f"more than the limit of {limits.FIND_PHRASES}")
        return
    seen: set[str] = set()
    for words in model.find:
        if not (any(map(str.isalnum, words)) and words.isprintable() and len(words) <= limits.NAME_LENGTH):
            yield BadKey(key, f"expected words of up to {limits.NAME_LENGTH} characters, not {words[:80]!r}")
        elif loosely(words) in seen:
            yield BadKey(key, f'"{words}" is there twice')
        seen.add(loosely(words))


def _check_corals(key: str, selectors: tuple[str, ...]) -> Iterator[BadKey]:
    for selector in selectors:
        if not SELECTOR.fullmatch(selector):
            yield BadKey(key, f'"{selector}" is not usb, pci, usb:N, pci:N, :N or a port such as usb:2-1')


def _check_camera(key: str, camera: CameraConfig, config: Config) -> Iterator[BadKey]:
    if camera.has_own_model:
        yield from _check_model_is_known(f"{key}.model", camera.model, config)
    yield from _check_states(key, camera, config)
    if camera.model in config.models and is_promptable(config.models[camera.model]):
        cause = f"{camera.model} only outlines what a detector found; name it under refine"
        yield BadKey(f"{key}.model", cause)
    for name, refine in camera.refine.items():
        yield from _check_model_is_known(f"{key}.refine.{name}.model", refine.model, config)
    for table in ("zones", "lines", "refine"):
        yield from _check_names(f"{key}.{table}", getattr(camera, table))
    if camera.ca_file and camera.verify is False:
        yield BadKey(f"{key}.ca_file", "has no use with verify = false; give one or the other")
    yield from _check_areas(key, camera)
    yield from _check_groups(f"{key}.groups", camera.groups)
    if camera.doze and camera.has_own_model and not camera.motion:
        yield BadKey(f"{key}.doze", "goes by motion, so it can't go with motion = false")
    if camera.watch:
        yield from _check_watch(key, camera, config)
    for polygons in ("motion_masks", "privacy_masks", "ignore"):
        for polygon in getattr(camera, polygons) or ():
            yield from _check_polygon(f"{key}.{polygons}", polygon)
    for name, zone in camera.zones.items():
        yield from _check_polygon(f"{key}.zones.{name}.polygon", zone.polygon)
    for name, line in camera.lines.items():
        yield from _check_line(f"{key}.lines.{name}", line)


def _check_states(key: str, camera: CameraConfig, config: Config) -> Iterator[BadKey]:
    yield from _check_names(f"{key}.states", camera.states)
    if len(camera.states) > limits.STATES:
        yield BadKey(f"{key}.states", f"more than the limit of {limits.STATES}")
    for name, state in camera.states.items():
        if state.model is not None:
            yield from _check_model_is_known(f"{key}.states.{name}.model", state.model, config)
        if not (state.box[0] < state.box[2] and state.box[1] < state.box[3]):
            cause = "is [left, top, right, bottom], and not a width and height"
            yield BadKey(f"{key}.states.{name}.box", cause)
    if camera.model == NO_MODEL and camera.states and all(each.examples for each in camera.states.values()):
        yield BadKey(f"{key}.model", "taught states may lack a model, so this needs a state with `model` too")
    for table in ("zones", "lines", "refine"):
        if getattr(camera, table) and not camera.has_own_model:
            yield BadKey(f"{key}.{table}", 'need a detector, and model is "none"')


def _check_line(key: str, line: LineConfig) -> Iterator[BadKey]:
    if line.start == line.end:
        yield BadKey(f"{key}.end", "is the same point as start")
    if line.reset_at is not None and not TIME_OF_DAY.fullmatch(line.reset_at.strip()):
        yield BadKey(f"{key}.reset_at", 'expected a time of day, such as "03:00"')
    words = {way: word for way, word in vars(line.names).items() if word is not None} if line.names else {}
    for way, word in words.items():
        if not (word.strip() and word.isprintable() and len(word) <= limits.NAME_LENGTH):
            yield BadKey(f"{key}.names.{way}", f"a name has 1 to {limits.NAME_LENGTH} characters")
    if len(set(words.values())) < len(words):
        yield BadKey(f"{key}.names", "the two directions need different names")


def _check_areas(key: str, camera: CameraConfig) -> Iterator[BadKey]:
    lowest, highest = ByLabel(camera.min_area, 0.0), ByLabel(camera.max_area, 1.0)
    for label in ("", *lowest.labels, *highest.labels):
        if lowest[label] >= highest[label]:
            yield BadKey(f"{key}.min_area", f"must be less than max_area{f' for {label}' if label else ''}")
            return


def _check_groups(key: str, groups: Mapping[str, tuple[str, ...]]) -> Iterator[BadKey]:
    yield from _check_names(key, groups)
    owners: dict[str, str] = {}
    for name, labels in groups.items():
        if not labels:
            yield BadKey(f"{key}.{name}", "name at least one label")
        for label in labels:
            if (owner := owners.setdefault(loosely(label), name)) != name:
                yield BadKey(f"{key}.{name}", f'"{label}" is in the group "{owner}" already')


def _check_watch(key: str, camera: CameraConfig, config: Config) -> Iterator[BadKey]:
    from edgesight.cameras.sources import kind_of  # only here, as it loads OpenCV

    source, saved = Path(camera.source), config.pictures and config.pictures.folder
    if kind_of(camera.source).is_live or source.is_file():
        yield BadKey(f"{key}.watch", "only a folder can be watched")
    elif camera.loop:
        yield BadKey(f"{key}.watch", "analyses each picture once, so it can't go with loop")
    elif saved and saved.resolve().is_relative_to(source.resolve()):
        cause = f"lies in the folder that {key} watches, so its pictures would be analysed"
        yield BadKey("pictures.folder", cause)


def _check_model_is_known(key: str, name: str, config: Config) -> Iterator[BadKey]:
    if name in config.models:
        return
    if name == NO_MODEL:
        yield BadKey(key, "only a camera that has [states] can do without a model")
    elif name.lower().endswith(MODEL_SUFFIXES):
        yield BadKey(key, "this takes a name; give the file as `path` in a [models.NAME] table")
    elif advice := export_advice(name):
        yield BadKey(key, f'"{name}" is {advice}, and give that as `path` in a [models.NAME] table')
    else:
        yield BadKey(key, f'no model "{name}"{suggest(name, {*config.models, *CATALOGUE})}')


def _check_polygon(key: str, polygon: Polygon) -> Iterator[BadKey]:
    if not 3 <= len(polygon) <= limits.POLYGON_POINTS:
        yield BadKey(key, f"a polygon has 3 to {limits.POLYGON_POINTS} points, not {len(polygon)}")
        return
    (x0, y0), *others = polygon
    spokes = [(x - x0, y - y0) for x, y in others]
    if all(abs(ax * by - ay * bx) < 1e-9 for ax, ay in spokes for bx, by in spokes):
        yield BadKey(key, "the points lie on one line, so they enclose nothing")
