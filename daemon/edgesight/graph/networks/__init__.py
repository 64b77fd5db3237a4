"""Whole networks, written with the authoring API, and their build from a checkpoint."""

import hashlib
import os
from pathlib import Path

from edgesight import downloads
from edgesight.errors import InputError, Unavailable
from edgesight.files import cache_folder
from edgesight.graph import Weights
from edgesight.graph.networks import resnet, sam
from edgesight.graph.weights import EXTRA_NEEDED
from edgesight.models.catalogue import CHECKPOINTS, SAM_SIDES, WEIGHTS_FILE, Checkpoint


def build(name: str, target: str, weights_path: str | None = None) -> None:
    """Write a catalogue model's .tflite to `target`. Runs in a child process."""
    checkpoint = CHECKPOINTS[name]
    weights = Weights(weights_path or fetch(checkpoint))
    try:
        if name in SAM_SIDES:
            sam.write(weights, Path(target), SAM_SIDES[name])
        else:
            resnet.write(weights, Path(target))
    except (InputError, ValueError) as error:
        raise InputError(f"{name} needs a checkpoint like {checkpoint.repository}: {error}") from None
    except OSError as error:
        raise Unavailable(f"{target}: can't save {name}: {error.strerror}") from None


def fetch(checkpoint: Checkpoint) -> Path:
    """The verified weights, from the mirror or from Hugging Face."""
    url = f"https://huggingface.co/{checkpoint.repository}/resolve/{checkpoint.revision}/{WEIGHTS_FILE}"
    if mirrored := downloads.find(downloads.Download(WEIGHTS_FILE, url, checkpoint.sha256)):
        return mirrored
    if "CACHE_DIRECTORY" in os.environ:  # a service has no home; a person's own Hugging Face cache is shared
        os.environ.setdefault("HF_HOME", str(cache_folder() / "downloads" / "huggingface"))
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise Unavailable(EXTRA_NEEDED) from None
    try:
        path = Path(hf_hub_download(checkpoint.repository, WEIGHTS_FILE, revision=checkpoint.revision))
    except Exception as error:  # the client lets those of its HTTP library through, which varies by release
        raise Unavailable(
            f"can't download {checkpoint.repository} ({type(error).__name__}). With no internet, put {url} "
            "in a folder and name that folder in EDGESIGHT_MIRROR"
        ) from None
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != checkpoint.sha256:
            path.resolve().unlink()
            raise Unavailable(f"what came from {url} has the wrong checksum")
    return path
