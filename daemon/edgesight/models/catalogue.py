"""Models that can be asked for by name."""

from dataclasses import dataclass, field
from pathlib import Path

from edgesight.config.schema import ModelConfig
from edgesight.downloads import Download, from_github
from edgesight.errors import InputError
from edgesight.models.class_names import COCO_90, PASCAL_VOC
from edgesight.models.exports import export_advice
from edgesight.spelling import suggest

DEFAULT_DETECTOR = "ssd-mobilenet-v1"
CORAL_DETECTOR = "mobiledet"


@dataclass(frozen=True)
class Entry:
    """With no `cpu` file, the model is built from a checkpoint on first use."""

    task: str
    description: str
    cpu: Download | None = None
    edgetpu: Download | None = None
    labels: dict[int, str] = field(default_factory=dict)  # for a file that holds none, or isn't here yet
    promptable: bool = False


def _coral_pair(stem: str, cpu_checksum: str, edgetpu_checksum: str) -> tuple[Download, Download]:
    def file(name: str, checksum: str) -> Download:
        commit = "104342d2d3480b3e66203073dac24f4e2dbb4c41"
        return from_github(name, "google-coral/test_data", commit, name, checksum)

    return file(f"{stem}.tflite", cpu_checksum), file(f"{stem}_edgetpu.tflite", edgetpu_checksum)


CATALOGUE = {
    DEFAULT_DETECTOR: Entry(
        "detection",
        "SSD MobileNet v1, 300x300, COCO's 80 classes; the default",
        from_github(
            "ssd_mobilenet_v1_coco_metadata.tflite",
            "tensorflow/tflite-support",
            "dd3362ea685bb7ab1f7268c81ec567d3b720ae57",
            "tensorflow_lite_support/cc/test/testdata/task/vision/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite",
            "61d598093ed03ed41aa47c3a39a28ac01e960d6a810a5419b9a5016a1e9c469b",
        ),
        labels=COCO_90,
    ),
    CORAL_DETECTOR: Entry(
        "detection",
        "SSDLite MobileDet, 320x320, COCO's 80 classes; the choice for a Coral",
        *_coral_pair(
            "ssdlite_mobiledet_coco_qat_postprocess",
            "f2857fa8b4a89cc285194ab5a636ddbe2def7fde",
            "88d57192111241e540384f59c8d108a8452b920c",
        ),
        labels=COCO_90,
    ),
    "efficientdet-lite0": Entry(
        "detection",
        "EfficientDet-Lite0, 320x320, COCO's 80 classes",
        *_coral_pair(
            "efficientdet_lite0_320_ptq",
            "8f419c65be6fb981a1aec8bffc670a236a892ba2",
            "f25f21ebd46eef3e151de0c5cad1aa493b6cd5dc",
        ),
        labels=COCO_90,
    ),
    "inat-birds": Entry(
        "classification",
        "MobileNet v2, 224x224, 964 bird species from iNaturalist",
        *_coral_pair(
            "mobilenet_v2_1.0_224_inat_bird_quant",
            "225ffa93c74237a64e1a5782fce3dfbc61f9d380",
            "35f31efe2d3ccc81376647c7f818a684adde0aae",
        ),
    ),
    "mobilenet-small": Entry(
        "classification",
        "MobileNet v1 0.5, 160x160, ImageNet's 1,000 classes; the choice for a Pi Zero",
        *_coral_pair(
            "mobilenet_v1_0.5_160_quant",
            "3cc6d2ca460abd2e0f699a6d0d2550c6b61c6e3b0e27a3616e384ea74cb86f43",
            "e8fc376452b2134637da71016e3d22a6013550bf40d032854c2cb5699da7c16e",
        ),
    ),
    "movenet-lightning": Entry(
        "pose",
        "MoveNet Lightning, 192x192, 17 keypoints of one person",
        *_coral_pair(
            "movenet_single_pose_lightning_ptq",
            "67a2124a1935f304b3b282a475b9205822dc6274",
            "d9b87ef21a0b998bff71d8c4eb006d1029bad665",
        ),
    ),
    "deeplab-v3": Entry(
        "segmentation",
        "DeepLab v3, 513x513, Pascal VOC's 20 classes",
        *_coral_pair(
            "deeplabv3_mnv2_dm05_pascal_quant",
            "c5fdea1551c6b0b799e92d72ce8a3fe46cdd5e13",
            "1dc42b692524a3c7b629c935b69fc01a05bdef64",
        ),
        labels=PASCAL_VOC,
    ),
    "resnet18": Entry("classification", "ResNet-18, 224x224, ImageNet's 1,000 classes"),
    "sam2.1-tiny": Entry("outline", "SAM 2.1 tiny, 512x512, outlines what is pointed at", promptable=True),
    "sam2.1-tiny-1024": Entry("outline", "SAM 2.1 tiny, 1024x1024, finer and slower", promptable=True),
}


def model_settings(model: str) -> ModelConfig:
    """The settings for a command's M: a path, or a name in the catalogue."""
    path = Path(model)
    if model.lower() in CATALOGUE and not path.is_file():
        return ModelConfig(name=model.lower())
    names_a_file = path.name != model or path.suffix.lower() == ".tflite" or export_advice(model)
    if not (names_a_file or path.exists()):
        raise InputError(f"{model}: no such file, nor a name in the catalogue{suggest(model, CATALOGUE)}")
    return ModelConfig(path=path)


def is_promptable(settings: ModelConfig) -> bool:
    return settings.name in CATALOGUE and CATALOGUE[settings.name].promptable


def known_labels(content: bytes) -> dict[int, str]:
    """The labels of a catalogue file, whatever it is called."""
    for entry in CATALOGUE.values():
        if entry.labels and any(file and file.matches(content) for file in (entry.cpu, entry.edgetpu)):
            return entry.labels
    return {}
