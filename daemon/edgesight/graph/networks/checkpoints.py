"""The catalogue's models that are built from checkpoints: once, in a throw-away process, into the cache."""

import hashlib
import logging
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from edgesight.errors import InputError, Unavailable
from edgesight.folders import cache_folder

log = logging.getLogger(__name__)

WEIGHTS_FILE = "model.safetensors"
EDITION = 1  # raise it when a network's graph changes, so that cached files are built again


@dataclass(frozen=True)
class Checkpoint:
    repository: str  # on Hugging Face
    revision: str
    sha256: str


RESNET = Checkpoint(
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
)
SAM = Checkpoint(
    "facebook/sam2.1-hiera-tiny",
    "de431c4043854a71d8101e17995dfe596bf101a5",
    "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
)
SAM_SIDES = {"sam2.1-tiny": 512, "sam2.1-tiny-1024": 1024}
CHECKPOINTS = {"resnet18": RESNET} | dict.fromkeys(SAM_SIDES, SAM)


def is_built(name: str, folder: Path | None = None) -> bool:
    return _built_path(name, folder).is_file()


def build(name: str, folder: Path | None = None) -> Path:
    """The model's file. Its weights come from `folder`, else the mirror, else Hugging Face."""
    path = _built_path(name, folder)
    if path.is_file():
        return path
    log.info("building %s from %s; this happens once", name, folder or CHECKPOINTS[name].repository)
    local = [_weights_in(folder)] if folder else []
    command = [sys.executable, "-P", "-m", f"{__package__}.builder", name, str(path), *map(str, local)]
    # Standard error stays ours, for the download's progress bar.
    builder = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    if builder.returncode:
        kind = InputError if builder.returncode == InputError.exit_code else Unavailable
        raise kind(builder.stdout.strip() or f"building {name} ended with code {builder.returncode}")
    return path


def _built_path(name: str, folder: Path | None) -> Path:
    origin = CHECKPOINTS[name].sha256
    if folder:
        weights = _weights_in(folder)
        status = weights.stat()
        origin = hashlib.sha256(ascii((weights, status.st_size, status.st_mtime_ns)).encode()).hexdigest()
    return cache_folder() / "built" / f"{EDITION}-{origin[:12]}" / f"{name}.tflite"


def _weights_in(folder: Path) -> Path:
    weights = folder if folder.is_file() else folder / WEIGHTS_FILE
    if not weights.is_file():
        raise InputError(f"{folder}: a checkpoint is a folder that holds {WEIGHTS_FILE}, and this isn't one")
    return weights.absolute()
