"""An ONNX detector on real traffic, beside its .tflite twin. It takes minutes, so it is run by name."""

from collections import Counter

import pytest

import edgesight
from edgesight.config.schema import Config, ModelConfig
from tests.support.samples import YOLOX, sample


@pytest.mark.timeout(600)
def test_it_counts_the_highway_as_its_tflite_twin_does():
    def crossings(model):
        models = {"yolox": ModelConfig(path=sample(model), labels_file=sample("coco80.txt"))}
        keys = {"groups": {"vehicle": ["car", "truck", "bus"]}, "labels": ["vehicle"]}
        keys["lines"] = {"middle": {"start": [0, 0.6], "end": [1, 0.6]}}
        reports = edgesight.replay(sample("highway.mp4"), config=Config(models=models), model="yolox", **keys)
        return Counter(
            event.direction for report in reports for event in report.events if event.type == "cross"
        )

    ours, twin = crossings("yolox_nano.onnx"), crossings(YOLOX)
    assert (ours - twin + (twin - ours)).total() <= 1 and 26 <= ours.total() <= 28
