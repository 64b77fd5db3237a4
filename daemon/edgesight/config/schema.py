"""The config file as frozen dataclasses. docs/configuration.md explains each key."""

import hashlib
import re
import socket
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeGuard

from edgesight import limits
from edgesight.plumbing.files import state_folder
from edgesight.plumbing.redaction import Secret

STOCK_HOST_NAMES = frozenset(
    {"armbian", "debian", "dietpi", "libre", "localhost", "odroid", "orangepi", "raspberrypi", "ubuntu"}
)
# The board's serial number first: cards cloned from one image share a machine id.
HARDWARE_ID_FILES = (Path("/sys/firmware/devicetree/base/serial-number"), Path("/etc/machine-id"))

NO_MODEL = "none"
ALL_LABELS = "all"
USUAL_MODES = ("home", "away", "night")
USUAL_FPS, FAST_FPS = 5.0, 15.0

# Marks for a field's `metadata`. Every Path is local, marked or not.
LOCAL = {"local": True}  # only the file can set it, not the page or MQTT
DERIVED = {"derived": True}  # filled in on loading, and no key of the file

Options = dict[str, str | int | float | bool]

Task = Literal["detection", "classification", "pose", "segmentation"]
Resize = Literal["stretch", "letterbox", "pad", "crop"]
ChannelOrder = Literal["rgb", "bgr"]
Anchor = Literal["foot", "centre"]
AlertEvent = Literal["start", "enter", "dwell", "cross", "state", "refine"]
Rotation = Literal[0, 90, 180, 270]
Flip = Literal["none", "horizontal", "vertical", "both"]


def default_device_name() -> str:
    """The host name, with a suffix if it is one that many boards share."""
    host = socket.gethostname().split(".")[0] or "localhost"
    return f"{host}-{hardware_suffix()}" if host.lower() in STOCK_HOST_NAMES else host


def hardware_suffix() -> str:
    """Six hex digits that differ between boards, and don't give the serial number away."""
    return hashlib.sha256(_hardware_id()).hexdigest()[:6]


def _hardware_id() -> bytes:
    for path in HARDWARE_ID_FILES:
        with suppress(OSError):
            if content := path.read_bytes().strip(b"\0\n"):
                return content
    return b""


def is_decoder_file(decoder: object) -> TypeGuard[str]:
    """Whether a value of `decoder` is the path of the user's own code, and not a family's name."""
    return isinstance(decoder, str) and decoder.strip().lower().endswith(".py")


class Between(NamedTuple):
    """The range that a number must lie in, for `Annotated`."""

    lowest: float
    highest: float
    hint: str = ""  # for a value above the range


Fraction = Annotated[float, Between(0, 1, "it is a fraction, so 50% is 0.5")]
Area = Annotated[float, Between(0, 1, "it is a fraction of the frame's area, not pixels")]
Coordinate = Annotated[
    float, Between(0, 1, "points are fractions of the frame, not pixels: divide by its width and height")
]
Seconds = Annotated[float, Between(0.05, 86_400)]
Pixels = Annotated[int, Between(16, 8192)]
Point = tuple[Coordinate, Coordinate]
Polygon = tuple[Point, ...]
Location = tuple[
    Annotated[float, Between(-90, 90, "the latitude comes first")], Annotated[float, Between(-180, 180)]
]


@dataclass(frozen=True, kw_only=True)
class Login:
    """The keys of a login. Once loaded, `password` holds the secret whichever key gave it."""

    username: str | None = None
    password: Secret | None = None
    password_file: str | None = field(default=None, metadata=LOCAL)


@dataclass(frozen=True, kw_only=True)
class DeviceConfig:
    """The [device] table."""

    name: str = field(default_factory=default_device_name)
    state_dir: Path = field(default_factory=state_folder)
    location: Location | None = field(default=None, compare=False)  # changing it restarts nothing


@dataclass(frozen=True, kw_only=True)
class TlsConfig:
    """The [mqtt.tls] table."""

    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None


@dataclass(frozen=True, kw_only=True)
class MqttConfig(Login):
    """The [mqtt] table."""

    enabled: bool = True
    host: str = "localhost"
    port: Annotated[int, Between(1, 65_535)] = 1883
    transport: Literal["tcp", "websockets"] = "tcp"
    websocket_path: str = "/mqtt"
    protocol: Literal["auto", "5", "3.1.1"] = "auto"
    prefix: str = "edgesight"
    tls: TlsConfig | None = None
    keepalive: Annotated[int, Between(2, 3600)] = 30
    home_assistant: bool = True
    discovery_prefix: str = "homeassistant"
    stats_interval: Seconds = 10.0
    outbox_events: Annotated[int, Between(10, 10_000_000)] = 50_000
    backlog_delay: Annotated[float, Between(0, 600)] = 12.0
    edit: bool = field(default=False, metadata=LOCAL)


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """A [models.NAME] table."""

    path: Path | None = None
    name: str | None = None
    checkpoint: Path | None = None
    find: tuple[str, ...] = ()
    edgetpu_path: Path | None = None
    edgetpu_devices: tuple[str, ...] = ()
    labels_file: Path | None = None
    threshold: Fraction = 0.5  # once loaded, a catalogue model has its own default
    top_k: Annotated[int, Between(1, 100)] = 5
    backends: tuple[str, ...] = ("auto",)
    threads: Annotated[int, Between(1, 64)] | None = None
    deadline: Seconds | None = None
    optimize: bool = True
    serve: bool = False
    task: Task | None = None
    decoder: str | None = None  # a family's name, or the path of a .py file
    resize: Resize | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channels: ChannelOrder | None = None
    trial: bool = True

    @property
    def decoder_file(self) -> Path | None:
        """The user's own code that reads its outputs, if `decoder` names any."""
        return Path(self.decoder) if is_decoder_file(self.decoder) else None

    @property
    def as_loaded(self) -> "ModelConfig":
        """A copy without the keys that are read at each inference, which need no new load."""
        return replace(self, threshold=0, top_k=1)


@dataclass(frozen=True, kw_only=True)
class EdgeTpuConfig:
    """The [edgetpu] table."""

    devices: tuple[str, ...] = ()
    python: Path | None = None
    library: Path | None = None
    clock: Literal["low", "medium", "high", "max"] | None = None


@dataclass(frozen=True, kw_only=True)
class GpuConfig:
    """The [gpu] table."""

    precision: Literal["fp16", "fp32"] = "fp32"


@dataclass(frozen=True, kw_only=True)
class CapiConfig:
    """The [capi] table."""

    library: Path | None = None


@dataclass(frozen=True, kw_only=True)
class PluginConfig:
    """A [plugins.NAME] table."""

    library: Path
    options: Options = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ZoneConfig:
    """A camera's [zones.NAME] table."""

    polygon: Polygon
    labels: tuple[str, ...] | None = None
    dwell: Annotated[float, Between(0.1, 30 * 86_400)] | None = None  # seconds


@dataclass(frozen=True, kw_only=True)
class DirectionNames:
    """A line's `names`."""

    left_to_right: str | None = None
    right_to_left: str | None = None


@dataclass(frozen=True, kw_only=True)
class LineConfig:
    """A camera's [lines.NAME] table."""

    start: Point
    end: Point
    labels: tuple[str, ...] | None = None
    names: DirectionNames | None = None
    reset_at: str | None = None

    def name_of(self, direction: str) -> str | None:
        """The user's word for a direction, if it has one."""
        return vars(self.names)[direction] if self.names else None


@dataclass(frozen=True, kw_only=True)
class RefineConfig:
    """A camera's [refine.NAME] table."""

    model: str
    labels: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class TurnConfig:
    """A state's `taught_with`."""

    rotate: Rotation = 0
    flip: Flip = "none"


@dataclass(frozen=True, kw_only=True)
class StateConfig:
    """A camera's [states.NAME] table. Once loaded, one with `examples` has their trained `model`."""

    model: str | None = None
    box: tuple[Coordinate, Coordinate, Coordinate, Coordinate] = (0.0, 0.0, 1.0, 1.0)
    classes: tuple[str, ...] | None = None
    examples: str | None = None  # the name of their folder, which stays when the state is renamed
    taught_with: TurnConfig | None = None  # None: turned as the camera is
    renamed: tuple[tuple[str, str], ...] = field(default=(), metadata=DERIVED)  # classes, since training


@dataclass(frozen=True, kw_only=True)
class CameraConfig(Login):
    """A [cameras.NAME] table. Once loaded, `model` is a key of `Config.models`, and a path is absolute."""

    source: str = field(repr=False)  # a URL can hold a password
    model: str = ""
    fps: Annotated[float, Between(0, 1000)] | None = None  # None: from USUAL_FPS to FAST_FPS, as needed
    width: Pixels | None = None
    height: Pixels | None = None
    rotate: Rotation = 0  # clockwise, before `flip`
    flip: Flip = "none"
    realtime: bool = True
    loop: bool = False
    watch: bool = False
    privacy_masks: tuple[Polygon, ...] | None = None  # None: the key is absent, which is not []
    timeout: Seconds = 10.0
    transport: Literal["tcp", "udp"] = "tcp"
    ca_file: Path | None = None
    verify: bool | None = None  # None: with `ca_file`, or for https
    pixel_format: Literal["auto", "mjpeg", "yuyv"] = "auto"
    hardware_decoder: Literal["none", "v4l2m2m"] = "none"
    doze: bool = False
    modes: tuple[str, ...] | None = None

    labels: tuple[str, ...] | None = None
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    min_score: Fraction | dict[str, Fraction] | None = None  # None: the model's threshold
    min_area: Area | dict[str, Area] = 0.0
    max_area: Area | dict[str, Area] = 1.0
    ignore: tuple[Polygon, ...] = ()
    anchor: Anchor = "foot"
    motion: bool = True
    motion_sensitivity: Fraction = 0.5
    motion_masks: tuple[Polygon, ...] = ()
    regions: bool = True
    max_inferences: Annotated[int, Between(1, 32)] = 4  # for one frame
    snapshots: bool = True
    zones: dict[str, ZoneConfig] = field(default_factory=dict)
    lines: dict[str, LineConfig] = field(default_factory=dict)
    refine: dict[str, RefineConfig] = field(default_factory=dict)
    states: dict[str, StateConfig] = field(default_factory=dict)
    withheld: str | None = field(default=None, metadata=DERIVED)  # why its pictures are held back

    @property
    def usual_fps(self) -> float:
        """Frames a second while nothing moves fast. 0 is every frame."""
        return USUAL_FPS if self.fps is None else self.fps

    @property
    def listed_labels(self) -> tuple[str, ...] | None:
        """The camera's `labels`, or None if the model decides which they are."""
        return None if self.labels is None or ALL_LABELS in self.labels else self.labels

    @property
    def has_own_model(self) -> bool:
        """Whether it has a model besides those of its states."""
        return self.model != NO_MODEL or not self.state_models

    @property
    def main_model(self) -> str:
        """The model without which the camera is offline."""
        return self.model if self.has_own_model else self.state_models[0]

    @property
    def state_models(self) -> list[str]:
        """The models of its states. Taught ones come last, as they can be absent."""
        states = sorted(self.states.values(), key=lambda state: state.examples is not None)
        return [state.model for state in states if state.model is not None]

    @property
    def second_models(self) -> set[str]:
        """The models of its refine steps and its states."""
        return {step.model for step in self.refine.values()} | set(self.state_models)

    @property
    def model_names(self) -> set[str]:
        """Every model that the camera uses."""
        return {self.main_model, *self.second_models}


@dataclass(frozen=True, kw_only=True)
class PicturesConfig:
    """The [pictures] table. Once loaded, it has a `folder`."""

    folder: Path | None = None
    megabytes: Annotated[float, Between(0.1, 10_000_000)] = 500.0
    clips: bool = False


@dataclass(frozen=True, kw_only=True)
class HistoryConfig:
    """The [history] table."""

    days: Annotated[int, Between(1, 36_500)] = 90


@dataclass(frozen=True, kw_only=True)
class AlertConfig:
    """An [alerts.NAME] table. Once loaded, it has its `camera` and `on`."""

    camera: str = ""
    on: AlertEvent | None = None
    zone: str | None = None
    line: str | None = None
    state: str | None = None
    refine: str | None = None
    direction: str | None = None
    labels: tuple[str, ...] | None = None
    modes: tuple[str, ...] | None = None
    between: tuple[str, ...] | None = None
    cooldown: Annotated[float, Between(0, 30 * 86_400)] = 0.0  # seconds
    notify: tuple[Secret, ...] = ()


@dataclass(frozen=True, kw_only=True)
class WebConfig(Login):
    """The [web] table."""

    listen: str = "127.0.0.1:8080"
    hosts: tuple[str, ...] = ()
    max_viewers: Annotated[int, Between(1, 64)] = 8
    edit: bool = False
    tls: bool | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    @property
    def has_tls(self) -> bool:
        """Whether the page is on HTTPS. The default is yes with a certificate, or off loopback."""
        if self.tls is None:
            return self.cert_file is not None or not parse_listen(self.listen).address.is_loopback
        return self.tls


@dataclass(frozen=True)
class LoadedFile:
    """Where a config came from."""

    path: Path
    text: str = field(repr=False)
    problems: tuple[str, ...] = ()
    unmigrated: str | None = field(default=None, repr=False)  # the text on disk, while it lacks `edits.toml`
    misfits: tuple[tuple[str, ...], ...] = ()  # the edits there that don't fit it
    # What the files that it names were found to hold, so that an edit reads none again.
    checked: dict[object, Any] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def table(self) -> dict[str, Any]:
        """The text, parsed on first use. Every thread shares it, so it must not be changed."""
        return tomllib.loads(self.text)

    @property
    def key(self) -> str:
        """A hash of the path, which tells apart the configs that share a state folder."""
        return hashlib.sha256(bytes(self.path)).hexdigest()[:8]


@dataclass(frozen=True, kw_only=True)
class Config:
    """The whole file."""

    device: DeviceConfig = field(default_factory=DeviceConfig)
    mqtt: MqttConfig = field(default_factory=MqttConfig)
    models: dict[str, ModelConfig] = field(default_factory=dict)
    edgetpu: EdgeTpuConfig = field(default_factory=EdgeTpuConfig)
    gpu: GpuConfig = field(default_factory=GpuConfig)
    capi: CapiConfig = field(default_factory=CapiConfig)
    plugins: dict[str, PluginConfig] = field(default_factory=dict, metadata=LOCAL)
    cameras: dict[str, CameraConfig] = field(default_factory=dict)
    alerts: dict[str, AlertConfig] = field(default_factory=dict)
    history: HistoryConfig = field(default_factory=HistoryConfig)
    pictures: PicturesConfig | None = None
    web: WebConfig | None = field(default=None, metadata=LOCAL)
    file: LoadedFile | None = field(default=None, compare=False, metadata=DERIVED)

    @property
    def modes(self) -> list[str]:
        """The usual modes, and any other that a camera or an alert names."""
        tables: list[CameraConfig | AlertConfig] = [*self.cameras.values(), *self.alerts.values()]
        return list(dict.fromkeys([*USUAL_MODES, *(mode for each in tables for mode in each.modes or ())]))

    @property
    def taught_states(self) -> dict[tuple[str, str], StateConfig]:
        """The states that have `examples`, by their camera's name and their own."""
        cameras = self.cameras.items()
        return {(key, name): s for key, camera in cameras for name, s in camera.states.items() if s.examples}

    @property
    def served_models(self) -> set[str]:
        return {name for name, settings in self.models.items() if settings.serve}

    @property
    def first_stage_models(self) -> set[str]:
        """The models that are served, or are some camera's main model."""
        return self.served_models | {camera.main_model for camera in self.cameras.values()}

    @property
    def models_in_use(self) -> set[str]:
        """The models that a camera uses, or that are served."""
        return self.served_models.union(*(camera.model_names for camera in self.cameras.values()))


class ByLabel:
    """A key that is one number, or a table by label with `default` for the labels that it leaves out."""

    def __init__(self, value: float | dict[str, float] | None, default: float) -> None:
        table = value if isinstance(value, dict) else {}
        self._table = {label.casefold(): number for label, number in table.items()}
        self._default = default if value is None or isinstance(value, dict) else value
        self.labels = list(table)
        self.lowest = min([self._default, *table.values()])

    def __getitem__(self, label: str) -> float:
        return self._table.get(label.casefold(), self._default)


class Listen(NamedTuple):
    """`web.listen`, parsed."""

    address: IPv4Address | IPv6Address
    port: int


def parse_listen(text: str) -> Listen:
    """Parse `web.listen`, or raise ValueError. The only host name taken is localhost, as others can move."""
    host, _, port = text.strip().lower().rpartition(":")
    if not 1 <= int(port) <= 65_535:
        raise ValueError(port)
    return Listen(ip_address("127.0.0.1" if host == "localhost" else host.strip("[]")), int(port))


def safe_level(name: str) -> str:
    """One topic level, with nothing in it that a broker would read as syntax or refuse."""
    printable = "".join(letter if letter.isprintable() else "_" for letter in name[: limits.NAME_LENGTH])
    return re.sub(r"[\s/+#]", "_", printable) or "_"
