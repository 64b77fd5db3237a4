import numpy as np
import pytest

import edgesight
from edgesight.graph.networks import self_test
from edgesight.values.geometry import clip_box


@pytest.mark.slow
def test_the_detector_follows_the_scenes_shapes(colour_model):
    seen = set()
    with edgesight.load(colour_model["path"], backend="xnnpack") as model:
        for index, frame in enumerate(self_test.scene_frames(self_test.CYCLE_FRAMES)):
            found = {one.class_id: one.box for one in model(frame).detections}
            shapes = self_test.scene_boxes(index)
            assert found.keys() <= shapes.keys()
            for class_id, box in shapes.items():
                if box == clip_box(box):
                    np.testing.assert_allclose(found[class_id], box, atol=0.02)
                    seen.add(class_id)
    assert seen == {0, 1, 2}
