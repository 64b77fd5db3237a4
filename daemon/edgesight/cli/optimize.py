"""`optimize`: a rewritten copy of a model, checked against the original."""

import itertools
import tempfile
from pathlib import Path
from typing import Any

import click

from edgesight.cameras.frame import Picture
from edgesight.cameras.sources.files import read_frames
from edgesight.cli.options import PATH, reading_options
from edgesight.config.loading import choose_model
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import EdgesightError, InputError
from edgesight.files import write_atomically
from edgesight.inference.benchmark import (
    MIN_SPEEDUP,
    Trial,
    TrialLimits,
    differences,
    drawn_pictures,
    run_trial,
)
from edgesight.inference.candidate import REWRITE_SECONDS, REWRITER, Absent, Candidate
from edgesight.inference.launcher import START_TIMEOUT, warm_up
from edgesight.inference.probing import make_request, probe_backend
from edgesight.isolation import call_isolated
from edgesight.models.file import ModelFile

MAX_SAMPLES = 64
SHARE_THAT_MAY_DIFFER = 0.1
TRIAL_LIMITS = TrialLimits(runs=50, seconds=2.0)


@click.command(short_help="Write a faster copy of a model.")
@click.argument("model", metavar="IN")
@click.option("-o", "--output", type=PATH, required=True, metavar="OUT", help="The .tflite to write.")
@click.option(
    "--sample",
    "samples",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help=f"A picture, video or folder to compare answers on, up to {MAX_SAMPLES} frames. May be repeated.",
)
@reading_options
def optimize(model: str, output: Path, samples: tuple[Path, ...], **keys: Any) -> None:
    """Write a faster copy of a model, with the same inputs, outputs and labels.

    If no rewrite applies, or it is no faster on this CPU, OUT is a plain copy. If the rewritten model's
    answers differ, nothing is written and the exit code is 1.
    """
    config = Config()
    request = make_request(*choose_model(model, config, keys), config)
    if request.variants.edgetpu and request.variants.edgetpu.path == request.settings.path:
        raise InputError(f"{model}: it is compiled for the Edge TPU, and rewrites are for the CPU")
    if isinstance(original := probe_backend("xnnpack", request), Absent):
        raise InputError(original.reason)
    if output.exists() and output.samefile(original.model.path):
        raise InputError(f"{output}: this is the original; write the copy somewhere else")
    frames = itertools.islice(itertools.chain.from_iterable(map(read_frames, samples)), MAX_SAMPLES)
    pictures = [frame.picture for _, frame in frames] or drawn_pictures(original.model)
    with tempfile.TemporaryDirectory() as folder:
        best, outcome = _best_file(original, Path(folder, "rewritten.tflite"), pictures)
        try:
            with write_atomically(output) as file:
                file.write(best.read_bytes())
        except OSError as error:
            raise InputError(f"{output}: {error.strerror}") from None
    click.echo(f"{output}: {outcome}")


def _best_file(original: Candidate, scratch: Path, pictures: list[Picture]) -> tuple[Path, str]:
    source = original.model.path
    # The catalogue knows some files' labels by their checksum, which is about to change.
    known = original.model.labels
    labels = "".join(f"{known.get(class_id, '???')}\n" for class_id in range(max(known, default=-1) + 1))
    applied = ", ".join(call_isolated(REWRITER, source, scratch, labels, timeout=REWRITE_SECONDS))
    if not applied:
        return source, "a plain copy, as no rewrite applies"
    rewrite = ModelFile(scratch, scratch.read_bytes())
    before, after = _try(original, pictures), _try(original.with_rewrite(rewrite), pictures)
    found = differences(original.model, before, after)
    if len(found) > SHARE_THAT_MAY_DIFFER * len(pictures):
        where = f"{len(found)} of {len(pictures)} pictures"
        raise EdgesightError(f"{source}: rewritten ({applied}), it disagrees on {where}: {found[0]}")
    gain = min(before.times) / min(after.times)
    times = f"{min(before.times) * 1000:.1f} ms before, {min(after.times) * 1000:.1f} ms after"
    if gain < MIN_SPEEDUP:
        return source, f"a plain copy, as {applied} is no faster here: {times}"
    agreement = f"answers agree on {len(pictures) - len(found)} of {len(pictures)} pictures"
    return scratch, f"{applied}: {times}, {gain:.1f} times as fast; {agreement}"


def _try(candidate: Candidate, pictures: list[Picture]) -> Trial:
    warm = warm_up(candidate, candidate.specs[0], START_TIMEOUT)
    return run_trial(candidate, warm, pictures, TRIAL_LIMITS, ModelConfig(deadline=START_TIMEOUT))
