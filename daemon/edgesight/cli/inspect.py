import json
from pathlib import Path
from typing import Any

import click

from edgesight.cli.options import config_option, json_option, load_or_default, reading_options
from edgesight.config.overrides import choose_model
from edgesight.inference.offers import make_need
from edgesight.inference.survey import Fit, survey
from edgesight.models.model import Model, Twins
from edgesight.results import to_plain

LABELS_SHOWN = 8


@click.command(short_help="Show what a model is, and which backends can take it.")
@click.argument("model", metavar="M")
@reading_options
@config_option
@json_option
def command(model: str, config_path: Path | None, as_json: bool, **keys: Any) -> None:
    """Show a model's tensors, task, decoder and labels, and which backends can take it."""
    config = load_or_default(config_path)
    need = make_need(*choose_model(model, config, keys), config)
    fits = survey(need)
    if as_json:
        click.echo(json.dumps(_facts(need.name, need.twins, fits), indent=2))
        return
    for title, text in _rows(need.twins, fits):
        click.echo(f"{click.style(title.ljust(13), bold=True)} {text}")


def _facts(name: str, twins: Twins, fits: list[Fit]) -> dict[str, Any]:
    model = twins.either
    return {
        "model": name,
        "path": str(model.path),
        "edgetpu_path": twins.edgetpu and str(twins.edgetpu.path),
        "sha256": model.digest,
        "task": model.task,
        "decoder": model.decoder,
        "inputs": [vars(model.input)],
        "outputs": [vars(spec) for spec in model.outputs],
        "pixels": to_plain(model.pixels),
        "operators": model.op_count,
        "custom_ops": sorted(model.custom_ops),
        "labels": model.labels,
        "backends": to_plain(fits),
    }


def _rows(twins: Twins, fits: list[Fit]) -> list[tuple[str, str]]:
    model = twins.either
    custom = f" (custom: {', '.join(sorted(model.custom_ops))})" if model.custom_ops else ""
    return [
        *(
            (title, str(twin.path))
            for title, twin in (("file", twins.cpu), ("Edge TPU file", twins.edgetpu))
            if twin
        ),
        ("task", model.task),
        ("decoder", model.decoder),
        ("input", str(model.input)),
        ("pixels", _pixels(model)),
        *(("output", str(spec)) for spec in model.outputs),
        ("operators", f"{model.op_count}{custom}"),
        ("labels", _labels(model)),
        *((fit.backend, f"{'yes' if fit.usable else 'no'}: {fit.detail}") for fit in fits),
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
