"""`models` and `inspect`: the catalogue, and what one model is."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from edgesight.cli.options import config_option, json_option, load_or_default, reading_options
from edgesight.config.loading import choose_model
from edgesight.config.schema import ModelConfig
from edgesight.errors import InputError, Unavailable, suggest
from edgesight.inference.candidate import Absent, Candidate, ModelRequest
from edgesight.inference.launcher import start_timeout
from edgesight.inference.pool import start_worker
from edgesight.inference.probing import local_backend_names, make_request, probe_backend
from edgesight.isolation import WorkerFailed
from edgesight.models.catalogue import CATALOGUE, catalogue_files
from edgesight.models.model import Model, ModelVariants
from edgesight.results import to_plain
from edgesight.worker.backends import Placement

LABELS_SHOWN = 8


@click.group(short_help="List and fetch the models that have a name.")
def models() -> None:
    """List and fetch the models that can be asked for by name."""


@models.command("list")
@json_option
def list_models(as_json: bool) -> None:
    """Show the catalogue. Touches no network."""
    rows = [
        {
            "name": name,
            "task": entry.task,
            "edgetpu": entry.edgetpu is not None,
            "path": _local_path(name),
            "description": entry.description,
        }
        for name, entry in CATALOGUE.items()
    ]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    layout = "{:20}{:16}{:7}{:6}{}"
    click.secho(layout.format("name", "task", "Coral", "here", ""), bold=True)
    for row in rows:
        marks = ("yes" if row[key] else "" for key in ("edgetpu", "path"))
        click.echo(layout.format(row["name"], row["task"], *marks, row["description"]))


@models.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def fetch(names: tuple[str, ...]) -> None:
    """Download or build a model, and print where it is."""
    for name in map(str.lower, names):
        if name not in CATALOGUE:
            raise InputError(f'no "{name}" in the catalogue{suggest(name, CATALOGUE)}')
        for path in filter(None, catalogue_files(ModelConfig(name=name))):
            click.echo(path)


def _local_path(name: str) -> str | None:
    try:
        return str(catalogue_files(ModelConfig(name=name), download=False)[0])
    except Unavailable:
        return None


@dataclass(frozen=True)
class BackendSupport:
    """Whether one backend can load a model."""

    backend: str
    usable: bool
    detail: str


def check_support(request: ModelRequest) -> list[BackendSupport]:
    """Load the model on each local backend in turn."""
    probed = (probe_backend(backend, request) for backend in local_backend_names(request.config))
    return [
        BackendSupport(each.backend, False, each.reason) if isinstance(each, Absent) else _support_of(each)
        for each in probed
    ]


def _support_of(candidate: Candidate) -> BackendSupport:
    try:
        with start_worker(candidate.specs[0], candidate.python, start_timeout(candidate)) as worker:
            placement = worker.placement
    except WorkerFailed as failure:
        return BackendSupport(candidate.backend, False, str(failure))
    return BackendSupport(
        candidate.backend, candidate.on_cpu or placement.ops_claimed > 0, _describe(placement)
    )


def _describe(placement: Placement) -> str:
    device = "" if placement.device == "cpu" else f" on {placement.device}"
    caveat = ", a software GPU" if placement.emulated else ""
    return f"claims {placement.ops_claimed} of {placement.ops_total} ops{device}{caveat}"


@click.command(short_help="Show what a model is, and which backends can take it.")
@click.argument("model", metavar="M")
@reading_options
@config_option
@json_option
def inspect(model: str, config_path: Path | None, as_json: bool, **keys: Any) -> None:
    """Show a model's tensors, task, decoder and labels, and which backends can take it."""
    config = load_or_default(config_path)
    request = make_request(*choose_model(model, config, keys), config)
    support = check_support(request)
    if as_json:
        click.echo(json.dumps(_as_dict(request.name, request.variants, support), indent=2))
        return
    for title, text in _rows(request.variants, support):
        click.echo(f"{click.style(title.ljust(13), bold=True)} {text}")


def _as_dict(name: str, variants: ModelVariants, support: list[BackendSupport]) -> dict[str, Any]:
    model = variants.primary
    return {
        "model": name,
        "path": str(model.path),
        "edgetpu_path": variants.edgetpu and str(variants.edgetpu.path),
        "sha256": model.digest,
        "task": model.task,
        "decoder": model.decoder,
        "inputs": [vars(model.input)],
        "outputs": [vars(spec) for spec in model.outputs],
        "pixels": to_plain(model.pixels),
        "operators": model.op_count,
        "custom_ops": sorted(model.custom_ops),
        "labels": model.labels,
        "backends": to_plain(support),
    }


def _rows(variants: ModelVariants, support: list[BackendSupport]) -> list[tuple[str, str]]:
    model = variants.primary
    custom = f" (custom: {', '.join(sorted(model.custom_ops))})" if model.custom_ops else ""
    return [
        *(
            (title, str(twin.path))
            for title, twin in (("file", variants.cpu), ("Edge TPU file", variants.edgetpu))
            if twin
        ),
        ("task", model.task),
        ("decoder", model.decoder),
        ("input", str(model.input)),
        ("pixels", _pixels(model)),
        *(("output", str(spec)) for spec in model.outputs),
        ("operators", f"{model.op_count}{custom}"),
        ("labels", _labels(model)),
        *((fit.backend, f"{'yes' if fit.usable else 'no'}: {fit.detail}") for fit in support),
    ]


def _pixels(model: Model) -> str:
    pixels = model.pixels
    mean, std = (",".join(f"{value:.5g}" for value in values) for values in (pixels.mean, pixels.std))
    colours = "RGB" if pixels.channels == 3 else "grey"
    return f"{pixels.size[0]}x{pixels.size[1]} {colours}, resize {pixels.resize}, mean {mean}, std {std}"


def _labels(model: Model) -> str:
    names = list(model.labels.values())
    more = ", ..." if len(names) > LABELS_SHOWN else ""
    return f"{len(names)}: {', '.join(names[:LABELS_SHOWN])}{more}" if names else "none"
