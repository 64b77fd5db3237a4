"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from edgesight.cli.privileges import become_service_user
from edgesight.config.schema import ChannelOrder, Config, Resize, Task
from edgesight.errors import InputError
from edgesight.plumbing.files import INSTALLED_CONFIG

Command = TypeVar("Command", bound=Callable[..., Any])

PATH = click.Path(path_type=Path, readable=False)  # whoever opens it words the error
CONFIG_FLAGS = ("-c", "--config", "config_path")

model_option = click.option(
    "-m",
    "--model",
    metavar="M",
    help="A .tflite or .onnx file, or a name from `models list`. Default: the detector for this board.",
)
config_option = click.option(
    *CONFIG_FLAGS,
    type=PATH,
    callback=lambda _context, _option, path: path and become_service_user(path),
    metavar="FILE",
    help="A config file, for its models, plugins and devices.",
)
service_config_option = click.option(
    *CONFIG_FLAGS,
    type=PATH,
    callback=lambda _context, _option, path: become_service_user(path or _installed_config()),
    metavar="FILE",
    help=f"The config file. Default: {INSTALLED_CONFIG}.",
)
plain_config_option = click.option(  # for a command that becomes the service's user only in part
    *CONFIG_FLAGS,
    type=PATH,
    default=INSTALLED_CONFIG,
    metavar="FILE",
    help=f"The config file. Default: {INSTALLED_CONFIG}.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def reading_options(command: Command) -> Command:
    """How to read a model whose file doesn't tell. Each arrives under the name of its [models] key."""
    from edgesight.models.decoders import FAMILIES

    options = [
        click.option(
            "--labels", "labels_file", type=PATH, metavar="FILE", help="Default: those in the model."
        ),
        *(
            click.option(f"--{key}", type=click.Choice(choices, case_sensitive=False))
            for key, choices in (
                ("task", get_args(Task)),
                ("resize", get_args(Resize)),
                ("channels", get_args(ChannelOrder)),
            )
        ),
        click.option(
            "--decoder",
            metavar="NAME|FILE.py",
            help=f"A file of your own with decode(outputs), or one of {', '.join(FAMILIES)}.",
        ),
        click.option("--mean", type=_numbers, metavar="N[,N,N]", help="The model gets (pixel - mean) / std."),
        click.option("--std", type=_numbers, metavar="N[,N,N]"),
        click.option("--trial/--no-trial", default=None, help="Try it on plain pictures first. Default: on."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def load_or_default(path: Path | None) -> Config:
    """The config in a file, or with no file, the defaults."""
    from edgesight.config.loading import load_config

    return Config() if path is None else load_config(path)


def _installed_config() -> Path:
    try:
        INSTALLED_CONFIG.stat()
    except FileNotFoundError:
        advice = "name a config with -c FILE; `edgesight init -o FILE` writes one"
        raise InputError(f"there is no {INSTALLED_CONFIG}, so {advice}") from None
    except PermissionError:
        raise InputError(
            f"only root and the service can read {INSTALLED_CONFIG}; use sudo, or -c FILE"
        ) from None
    return INSTALLED_CONFIG


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]
