"""A small real model, and pictures that it knows."""

import functools

import psutil

from edgesight.cameras.frame import RgbPicture
from tests.support.samples import sample_rgb

CLASSIFIER = "mobilenet_v1_0.5_160_quant.tflite"
COMPILED_CLASSIFIER = "mobilenet_v1_0.5_160_quant_edgetpu.tflite"
EGYPTIAN_CAT = 286


@functools.cache
def picture(name="cat.bmp"):
    return RgbPicture(sample_rgb(name))


def sees_the_cat(predictor):
    """The backend that gave the right answer."""
    result = predictor.predict(picture())
    assert result.classes[0].class_id == EGYPTIAN_CAT
    return result.backend


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
