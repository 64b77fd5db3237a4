"""Models in other formats, and the command that exports each."""

import re
from pathlib import PurePath

_PYTORCH = "a PyTorch", "`yolo export model=FILE format=tflite` if it is Ultralytics', else with torch.onnx"
_KERAS = "a Keras", "`tf.lite.TFLiteConverter.from_keras_model(keras.saving.load_model(FILE)).convert()`"
_TENSORFLOW = "a TensorFlow", "`tf.lite.TFLiteConverter.from_saved_model(FOLDER).convert()`"
_EXPORTS = {
    ".pt": _PYTORCH,
    ".pth": _PYTORCH,
    ".h5": _KERAS,
    ".hdf5": _KERAS,
    ".keras": _KERAS,
    ".pb": _TENSORFLOW,
}
_STARTS = {
    "model.h5": re.compile(rb"\x89HDF"),
    "model.pt": re.compile(rb"PK\x03\x04.{26}[^/]{1,200}/data\.pkl", re.DOTALL),
}


def export_advice(file: str) -> str | None:
    """Words that go after "it is", if the file's name shows another format."""
    kind, command = _EXPORTS.get(PurePath(file).suffix.lower(), ("", ""))
    return (
        f"{kind} model, and edgesight runs only .tflite and .onnx; export it with {command}" if kind else None
    )


def advice_by_content(content: bytes) -> str | None:
    """The same by its first bytes, for a file that was only renamed."""
    return next((export_advice(name) for name, start in _STARTS.items() if start.match(content)), None)
