"""What to do with a model in a format that edgesight doesn't run."""

from pathlib import PurePath

_PYTORCH = "a PyTorch", "`yolo export model=FILE format=tflite` if it is Ultralytics', else with litert-torch"
_KERAS = "a Keras", "`tf.lite.TFLiteConverter.from_keras_model(keras.saving.load_model(FILE)).convert()`"
_EXPORTS = {
    ".onnx": ("an ONNX", "`onnx2tf -i FILE`"),
    ".pt": _PYTORCH,
    ".pth": _PYTORCH,
    ".h5": _KERAS,
    ".keras": _KERAS,
}


def export_advice(file: str) -> str | None:
    """Words that go after "it is", if the file's name shows another format."""
    kind, command = _EXPORTS.get(PurePath(file).suffix.lower(), ("", ""))
    return f"{kind} model, and edgesight runs only .tflite; export it with {command}" if kind else None
