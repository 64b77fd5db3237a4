"""Another device's model, over MQTT."""

import json
import os

from edgesight import limits
from edgesight.backends.record import Absent, Backend, ModelRequest, Offer, Role
from edgesight.config.schema import MqttConfig
from edgesight.models.model import Model
from edgesight.worker.runtimes import WorkerSpec

CLIENT = "edgesight.remote.client"
REMOTE_DEADLINE = 10.0


def _probe(model: Model, request: ModelRequest) -> Offer | Absent:
    if request.settings.serve:
        return Absent("this model has serve = true, so it would send requests to itself")
    if max(model.input.nbytes, sum(output.nbytes for output in model.outputs)) > limits.REQUEST_BYTES:
        return Absent(f"its tensors pass the limit of {limits.describe_size(limits.REQUEST_BYTES)}")
    options = {
        "broker": _broker_as_json(request.config.mqtt),
        "digest": model.digest,
        "outputs": json.dumps([(output.dtype, output.shape) for output in model.outputs]),
        "ops": str(model.op_count),
        "deadline": str(request.settings.deadline or REMOTE_DEADLINE),
    }
    return Offer([WorkerSpec(CLIENT, str(model.path), options=options)])


def _broker_as_json(mqtt: MqttConfig) -> str:
    password = mqtt.password.reveal() if mqtt.password else None
    keys = vars(mqtt) | {"password": password, "tls": mqtt.tls and vars(mqtt.tls)}
    return json.dumps(keys, default=os.fspath)


BACKENDS = (
    Backend(name="remote", formats=("tflite", "edgetpu", "onnx"), probe=_probe, role=Role.ON_REQUEST),
)
