"""Whole networks, written with the authoring API, and their build from a checkpoint."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from edgesight.errors import InputError, Unavailable
from edgesight.graph import Weights
from edgesight.graph.networks import owl_vit, resnet, sam, sam_video
from edgesight.graph.weights import EXTRA_NEEDED
from edgesight.models.catalogue import (
    CHECKPOINTS,
    FOLLOWER,
    OWL_VIT,
    SAM_SIDES,
    TOKENIZER_FILES,
    WEIGHTS_FILE,
    WORD_DETECTOR,
    Checkpoint,
    build_from_checkpoint,
)
from edgesight.plumbing import downloads
from edgesight.plumbing.files import cache_folder


def build(name: str, target: str, weights_path: str | None = None) -> None:
    """Write a catalogue model's .tflite to `target`. Runs in a child process."""
    weights = Weights(weights_path or fetch(CHECKPOINTS[name]))
    with _wording_errors(name, target):
        if name == FOLLOWER:
            sam_video.write(weights, Path(target), SAM_SIDES[name])
        elif name in SAM_SIDES:
            sam.write(weights, Path(target), SAM_SIDES[name])
        elif name == WORD_DETECTOR:
            owl_vit.write_tower(weights, Path(target))
        else:
            resnet.write(weights, Path(target))


def build_for_words(words: Sequence[str], target: str, weights_path: str | None = None) -> None:
    """Write the detector of `words` to `target`, from the cached picture tower. Runs in a child process."""
    vocabulary, merges = (
        Path(weights_path).with_name(name) if weights_path else fetch(OWL_VIT, name, checksum)
        for name, checksum in TOKENIZER_FILES.items()
    )
    prompts = owl_vit.tokenise(words, vocabulary, merges)  # first, as it may refuse the words
    tower = build_from_checkpoint(WORD_DETECTOR, Path(weights_path) if weights_path else None)
    weights = Weights(weights_path or fetch(OWL_VIT))
    with _wording_errors(WORD_DETECTOR, target):
        queries = owl_vit.encode_words(weights, prompts)
        del weights  # its mapped pages
        owl_vit.write_detector(tower, queries, words, Path(target))


@contextmanager
def _wording_errors(name: str, target: str) -> Iterator[None]:
    try:
        yield
    except (InputError, ValueError, IndexError) as error:
        raise InputError(f"{name} needs a checkpoint like {CHECKPOINTS[name].repository}: {error}") from None
    except OSError as error:
        raise Unavailable(f"{target}: can't save {name}: {error.strerror}") from None


def fetch(checkpoint: Checkpoint, name: str = WEIGHTS_FILE, sha256: str | None = None) -> Path:
    """The verified weights, or another file beside them, from the mirror or from Hugging Face."""
    url = f"https://huggingface.co/{checkpoint.repository}/resolve/{checkpoint.revision}/{name}"
    download = downloads.Download(name, url, sha256 or checkpoint.sha256)
    if mirrored := downloads.find(download):
        return mirrored
    if "CACHE_DIRECTORY" in os.environ:  # a service has no home; a person's own Hugging Face cache is shared
        os.environ.setdefault("HF_HOME", str(cache_folder() / "downloads" / "huggingface"))
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise Unavailable(EXTRA_NEEDED) from None
    try:
        path = Path(hf_hub_download(checkpoint.repository, name, revision=checkpoint.revision))
    except Exception as error:  # the client lets those of its HTTP library through, which varies by release
        raise Unavailable(
            f"can't download {checkpoint.repository} ({type(error).__name__}). With no internet, put {url} "
            "in a folder and name that folder in EDGESIGHT_MIRROR"
        ) from None
    if not download.is_at(path):
        path.resolve().unlink()
        raise Unavailable(f"what came from {url} has the wrong checksum")
    return path
