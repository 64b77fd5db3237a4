"""Vendors' delegate libraries: a backend for each that is installed or configured."""

import functools
import json

from edgesight.backends import xnnpack
from edgesight.backends.record import Absent, Backend, ModelRequest, Offer
from edgesight.boards.system import KNOWN_PLUGINS, find_c_library, find_plugins, options_as_text
from edgesight.config.schema import Config
from edgesight.errors import InputError
from edgesight.models.model import Model
from edgesight.models.structure import ETHOS_U_OP
from edgesight.plumbing.files import file_fingerprint
from edgesight.worker.runtimes import CAPI, WorkerSpec, interpreter


def discover(request: ModelRequest) -> list[Backend]:
    """A backend for each plugin that is here, or that the model lists and may yet be installed."""
    listed = (name for name in request.settings.backends if name in KNOWN_PLUGINS)
    return [
        Backend(name=name, formats=("tflite",), probe=functools.partial(_probe, name))
        for name in dict.fromkeys([*find_plugins(request.config), *listed])
    ]


def _probe(name: str, model: Model, request: ModelRequest) -> Offer | Absent:
    if (plugin := find_plugins(request.config).get(name)) is None:
        return Absent(f"no such plugin is installed or configured; name its library in [plugins.{name}]")
    if not plugin.library.is_file():
        return Absent(f"{plugin.library} is not there", notable=True)
    path, options = str(model.path), options_as_text(plugin)
    if xnnpack.runtime_fingerprint():
        spec = WorkerSpec(interpreter.__name__, path, request.threads, str(plugin.library), options)
    elif library := find_c_library(request.config):
        options = {"plugin": str(plugin.library), "plugin_options": json.dumps(options)}
        spec = WorkerSpec(CAPI, path, request.threads, str(library), options)
    else:
        return Absent(f"{interpreter.NO_RUNTIME}, nor libtensorflowlite_c.so", notable=True)
    return Offer([spec], file_fingerprint(plugin.library))


def require_plugin(model: Model, config: Config) -> None:
    """Raises InputError for a model that is compiled for an NPU, if no plugin is there to run it."""
    if ETHOS_U_OP in model.custom_ops and not find_plugins(config):
        raise InputError(
            f"{model.path}: Vela has compiled it for an Arm Ethos-U NPU, so it needs the Ethos-U plugin. "
            "Name libethosu_delegate.so in a [plugins] table, or use the .tflite that Vela was given"
        )
