"""The offers of the backends for boards with no Python runtime: capi, numpy and remote."""

import json
import os
from pathlib import Path

from edgesight import limits
from edgesight.backends.session import Launch
from edgesight.config.schema import Config, MqttConfig, PluginConfig
from edgesight.inference.candidate import Absent, Candidate, Need, Offer, file_fingerprint
from edgesight.inference.plugins import LIBRARY_FOLDERS, options_as_text

C_LIBRARY = "libtensorflowlite_c.so"
REMOTE_DEADLINE = 10.0


def find_c_library(config: Config) -> Path | None:
    if config.capi.library:
        return config.capi.library if config.capi.library.is_file() else None
    named = map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    files = (file for folder in (*named, *LIBRARY_FOLDERS) for file in sorted(folder.glob(f"{C_LIBRARY}*")))
    return next(filter(Path.is_file, files), None)


def offer_capi(need: Need) -> Offer:
    if launch := capi_launch(need):
        fingerprint = file_fingerprint(str(launch.library))
        return Candidate(backend="capi", model=need.twins.either, launches=(launch,), fingerprint=fingerprint)
    if named := need.config.capi.library:
        return Absent("capi", f"{named} is not there", notable=True)
    return Absent("capi", f"{C_LIBRARY} is not installed; put it in /usr/local/lib, or set capi.library")


def capi_launch(need: Need, plugin: PluginConfig | None = None) -> Launch | None:
    if (library := find_c_library(need.config)) is None:
        return None
    options = {}
    if plugin:
        options = {"plugin": str(plugin.library), "plugin_options": json.dumps(options_as_text(plugin))}
    return Launch("capi", str(need.twins.either.path), need.threads, str(library), options)


def offer_numpy(need: Need) -> Offer:
    model = need.twins.either
    return Candidate(backend="numpy", model=model, launches=(Launch("numpy", str(model.path)),))


def offer_remote(need: Need) -> Offer:
    model = need.twins.either
    if need.settings.serve:
        return Absent("remote", "this model has serve = true, so it would send requests to itself")
    if max(model.input.nbytes, sum(output.nbytes for output in model.outputs)) > limits.REQUEST_BYTES:
        return Absent("remote", f"its tensors pass the limit of {limits.describe_size(limits.REQUEST_BYTES)}")
    options = {
        "broker": _broker_as_json(need.config.mqtt),
        "digest": model.digest,
        "outputs": json.dumps([(output.dtype, output.shape) for output in model.outputs]),
        "ops": str(model.op_count),
        "deadline": str(need.settings.deadline or REMOTE_DEADLINE),
    }
    launch = Launch("remote", str(model.path), options=options)
    return Candidate(backend="remote", model=model, launches=(launch,))


def _broker_as_json(mqtt: MqttConfig) -> str:
    password = mqtt.password.reveal() if mqtt.password else None
    keys = vars(mqtt) | {"password": password, "tls": mqtt.tls and vars(mqtt.tls)}
    return json.dumps(keys, default=os.fspath)
