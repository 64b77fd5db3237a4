"""`inspect`: what one model is, which backends can take it, and its answers under each usual scaling."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from edgesight.backends.record import Absent, Backend, ModelRequest, Role
from edgesight.cameras.sources.files import read_picture
from edgesight.cli.options import PATH, config_option, json_option, load_or_default, reading_options
from edgesight.config.loading import choose_model
from edgesight.inference.launcher import start_timeout
from edgesight.inference.pool import start_worker
from edgesight.inference.preview import ScaledAnswer, try_on_cpu, try_scalings
from edgesight.inference.probing import backends_for, make_request, probe
from edgesight.models.model import Model, ModelVariants, PixelFormat
from edgesight.models.preprocess import describe_scaling
from edgesight.plumbing.isolation import WorkerFailed
from edgesight.values.results import Finding, Pose, Segment, to_plain
from edgesight.worker.runtimes import Placement

LABELS_SHOWN = 8
FINDINGS_SHOWN = 3
SCALING_SOURCES = {
    "config": "as mean and std say",
    "metadata": "as the file says",
    "family": "as is usual in its family",
    "quantisation": "by its input's quantisation",
    "guess": "a guess",
}


@dataclass(frozen=True)
class BackendSupport:
    """Whether one backend can load a model."""

    backend: str
    usable: bool
    detail: str


def check_support(request: ModelRequest) -> list[BackendSupport]:
    """Load the model on each local backend in turn."""
    local = (each for each in backends_for(request) if each.role is not Role.ON_REQUEST)
    return [_support_of(backend, request) for backend in sorted(local, key=lambda each: each.on_cpu)]


def _support_of(backend: Backend, request: ModelRequest) -> BackendSupport:
    if isinstance(candidate := probe(backend, request), Absent):
        return BackendSupport(backend.name, False, candidate.reason)
    try:
        timeout = start_timeout(candidate)
        with start_worker(candidate.specs[0], candidate.python, timeout, file=candidate.file) as worker:
            placement = worker.placement
    except WorkerFailed as failure:
        return BackendSupport(candidate.backend, False, str(failure))
    return BackendSupport(
        candidate.backend, candidate.on_cpu or placement.ops_claimed > 0, _describe(placement)
    )


def _describe(placement: Placement) -> str:
    device = "" if placement.device == "cpu" else f" on {placement.device}"
    caveat = ", emulated in software" if placement.emulated else ""
    return f"claims {placement.ops_claimed} of {placement.ops_total} ops{device}{caveat}"


@click.command(short_help="Show what a model is, and which backends can take it.")
@click.argument("model", metavar="M")
@click.option(
    "--try", "picture", type=PATH, metavar="PICTURE", help="Show its answers under each usual scaling."
)
@reading_options
@config_option
@json_option
def inspect(model: str, picture: Path | None, config_path: Path | None, as_json: bool, **keys: Any) -> None:
    """Show a model's tensors, task, decoder and labels, and which backends can take it.

    With --try, show what it finds in a picture under each usual scaling and channel order, with the keys
    that select each.
    """
    config = load_or_default(config_path)
    request = make_request(*choose_model(model, config, keys), config)
    variants = request.variants
    if picture:
        _show_answers(try_scalings(request, read_picture(picture)), as_json)
        return
    warnings = [*variants.primary.warnings, *(try_on_cpu(request) or ())]
    support = check_support(request)
    if as_json:
        click.echo(json.dumps(_as_dict(request.name, variants, support) | {"warnings": warnings}, indent=2))
        return
    for title, text in (*_rows(variants, support), *(("warning", each) for each in warnings)):
        click.echo(f"{click.style(title.ljust(13), bold=True)} {text}")


def _show_answers(answers: list[ScaledAnswer], as_json: bool) -> None:
    if as_json:
        rows = [
            {"scaling": describe_scaling(pixels), "keys": _keys(pixels), "findings": to_plain(findings)}
            for pixels, findings in answers
        ]
        click.echo(json.dumps(rows, indent=2))
        return
    for pixels, findings in answers:
        mark = " (in use)" if pixels is answers[0].pixels else ""
        title = f"{describe_scaling(pixels)}, {_colours(pixels)}{mark}"
        more = f", and {len(findings) - FINDINGS_SHOWN} more" if len(findings) > FINDINGS_SHOWN else ""
        found = ", ".join(map(_finding, findings[:FINDINGS_SHOWN])) or "nothing"
        click.echo(f"{click.style(title, bold=True)}: {found}{more}")
        for key, value in _keys(pixels).items():
            click.echo(f"    {key} = {json.dumps(value)}")
    click.echo("Paste the keys under the right answer into the model's [models] table.")


def _keys(pixels: PixelFormat) -> dict[str, Any]:
    keys: dict[str, Any] = {"mean": to_plain(pixels.mean), "std": to_plain(pixels.std)}
    return keys | ({"channels": pixels.channel_order} if pixels.channels == 3 else {})


def _finding(found: Finding) -> str:
    if isinstance(found, Segment):
        return f"{found.label} over {found.area:.0%}"
    return f"{'a pose' if isinstance(found, Pose) else found.label} {found.score:.2f}"


def _as_dict(name: str, variants: ModelVariants, support: list[BackendSupport]) -> dict[str, Any]:
    model, compiled = variants.primary, variants.in_format("edgetpu")
    return {
        "model": name,
        "path": str(model.path),
        "edgetpu_path": compiled and str(compiled.path),
        "format": model.format,
        "sha256": model.digest,
        "task": model.task,
        "decoder": model.decoder,
        "inputs": [vars(model.input)],
        "outputs": [vars(spec) for spec in model.outputs],
        "pixels": to_plain(model.pixels),
        "scaling_source": model.scaling_source,
        "operators": model.op_count,
        "custom_ops": sorted(model.custom_ops),
        "labels": model.labels,
        "backends": to_plain(support),
    }


def _rows(variants: ModelVariants, support: list[BackendSupport]) -> list[tuple[str, str]]:
    model = variants.primary
    custom = f" (custom: {', '.join(sorted(model.custom_ops))})" if model.custom_ops else ""
    return [
        *(("Edge TPU file" if twin.needs_edgetpu else "file", str(twin.path)) for twin in variants.models),
        ("task", model.task),
        ("decoder", model.decoder),
        ("input", str(model.input)),
        ("pixels", _pixels(model)),
        ("scaling", f"{describe_scaling(model.pixels)}, {SCALING_SOURCES[model.scaling_source]}"),
        *(("output", str(spec)) for spec in model.outputs),
        ("operators", f"{model.op_count}{custom}"),
        ("labels", _labels(model)),
        *((fit.backend, f"{'yes' if fit.usable else 'no'}: {fit.detail}") for fit in support),
    ]


def _pixels(model: Model) -> str:
    pixels = model.pixels
    mean, std = (",".join(f"{value:.5g}" for value in values) for values in (pixels.mean, pixels.std))
    width, height = pixels.size
    return f"{width}x{height} {_colours(pixels)}, resize {pixels.resize}, mean {mean}, std {std}"


def _colours(pixels: PixelFormat) -> str:
    return pixels.channel_order.upper() if pixels.channels == 3 else "grey"


def _labels(model: Model) -> str:
    names = list(model.labels.values())
    more = ", ..." if len(names) > LABELS_SHOWN else ""
    return f"{len(names)}: {', '.join(names[:LABELS_SHOWN])}{more}" if names else "none"
