"""The sizes past which input is refused. docs/configuration.md states them for users."""

KIB = 1024
MIB = 1024 * KIB

CONFIG_BYTES = 256 * KIB
CONFIG_NESTING = 16
CONFIG_MISTAKES = 30  # shown at once
NAME_LENGTH = 64
SECRET_BYTES = 4 * KIB
LABEL_BYTES = 2 * MIB
SLOW_LABEL_BYTES = 256 * KIB  # as YAML or a label map, whose parsers are pure Python
LABEL_LENGTH = 1000
DECODER_BYTES = 1 * MIB
FIND_PHRASES = 256
PROMPTED_OBJECTS = 32
CLASSES = 65_536
MODEL_BYTES = 256 * MIB
MODEL_PARTS = 100_000  # operators, tensors or buffers
MODEL_TENSOR_BYTES = 128 * MIB
ZIP_FILES = 10_000
PICTURE_BYTES = 64 * MIB
DOWNLOAD_BYTES = 2048 * MIB  # of a video that `infer` fetches
FRAME_PIXELS = 4096 * 4096
JPEG_PIXELS = 110_000_000  # a picture past FRAME_PIXELS is decoded smaller
BUFFERED_PIXELS = 37_000_000  # of one whose decoder holds all of it first: a progressive JPEG, or a PNG
CAMERAS = 64
POLYGON_POINTS = 256
WATCHED_FILES = 50_000
ALERTS = 200
NOTIFICATIONS, NOTIFICATION_SECONDS = 50, 86_400  # that wait to be sent, and for how long
VISITS, VISIT_STEPS = 400_000, 32  # in the history: of one camera, and the events of one
STATES = 100  # for one camera
TAUGHT_CLASSES, TAUGHT_PICTURES = 100, 2000
COMMAND_BYTES = 1 * KIB
PATCH_BYTES = 64 * KIB
WAITING_CHANGES = 32
CONFIG_VERSIONS = 100
BACKUP_FILES = 200_000
STATE_BYTES, HISTORY_BYTES = 512 * MIB, 4096 * MIB  # in a backup
REQUEST_BYTES = 8 * MIB
WAITING_REQUESTS = 8  # for each served model
REQUEST_SECONDS = 60  # the longest that one may wait for its turn
WEB_HEADER_BYTES = 32 * KIB
WEB_BODY_BYTES = 64 * KIB
UPLOAD_BYTES = 256 * MIB  # a backup, on the page
PASSWORD_LENGTH = 8  # the least that the page takes
WEB_CHANGES = 16  # in one request
WEB_CONNECTIONS_PER_VIEWER = 12
WEB_TIMEOUT_SECONDS = 10  # for a whole request to arrive, or for any of an answer to be taken
WEB_OUTLINES = 4  # objects that words outline, or that are followed
WEB_EVENTS = 500  # of each camera
WEB_THUMBNAILS = 40
PAGE_CLASSES, PAGE_EXAMPLES = 10, 200  # of one state that is taught there


def describe_size(size: int) -> str:
    """A number of bytes as "2 MiB" or "256 KiB"."""
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"
