import numpy as np
import pytest

import edgesight
from edgesight.values.results import to_plain
from tests.support.daemon import BASE
from tests.support.samples import sample, sample_rgb
from tests.support.scene import still_life
from tests.support.vulkan import software_vulkan

pytestmark = pytest.mark.slow


def test_a_chain_hands_its_buffers_on(on_gpu):
    assert on_gpu("chain_two_graphs", [1, 2, 3]) == [[5, 18, 39], True]


@pytest.mark.parametrize(
    ("model", "picture", "answer_shape"),
    [
        ("mobilenet_v1_0.5_160_quant.tflite", "cat.bmp", [1, 1001]),
        ("yolov8n_224_float_io.tflite", "cats_and_dogs.jpg", [1, 1029, 6]),
        ("deeplabv3_257_float_metadata.tflite", "segmentation_input_rotation0.jpg", [1, 257, 257]),
    ],
)
def test_the_stages_match_the_cpu_with_no_read_back_between_them(
    on_gpu, monkeypatch, model, picture, answer_shape
):
    monkeypatch.setattr("edgesight.models.preprocess.MAX_ANTIALIASED_SIDE", 0)  # as on a GPU
    rgb = sample_rgb(picture)
    with edgesight.load(sample(model), backend="xnnpack", threshold=0.4, optimize=False) as on_cpu:
        expected = to_plain(on_cpu(rgb).findings)
    run = on_gpu("run_stages", sample(model), sample(picture))
    assert (run["sent"], run["read"], run["stays_on_gpu"]) == ([1, *rgb.shape], [answer_shape], True)
    assert expected
    for got, wanted in zip(run["findings"], expected, strict=True):
        assert got["label"] == wanted["label"]
        for key, tolerance in (("score", 0.06), ("area", 0.005), ("box", 0.01)):
            np.testing.assert_allclose(got.get(key, 0), wanted.get(key, 0), atol=tolerance)


def test_the_daemon_runs_its_model_as_a_chain(run_daemon, subscriber, colour_model, tmp_path):
    camera = {"source": still_life(tmp_path / "red.jpg"), "motion": False, "loop": True}
    models = {"colours": colour_model | {"backends": ["gpu"]}}
    run_daemon(cameras={"desk": camera}, models=models, env=software_vulkan())
    result = subscriber.wait(f"{BASE}/desk/result", seconds=120).json
    assert result["backend"] == "gpu"
    np.testing.assert_allclose(result["detections"][0]["box"], (0.25, 0.25, 0.5, 0.75), atol=0.02)
