"""`python -m benchmarks.onnx`: a worker against a bare ONNX Runtime call, in turns on one thread.

It needs the `test` extra. It exits 1 if the worker misses its target.
"""

import os
import statistics
import sys
import time

import psutil

from edgesight.cameras.frame import RgbPicture
from edgesight.config.schema import Config, ModelConfig
from edgesight.inference.predictor import Predictor
from edgesight.models.preprocess import preprocess
from edgesight.plumbing.isolation import ENVIRONMENT
from tests.support.samples import sample, sample_rgb

TARGET = 1.1
ROUNDS, CALLS = 7, 50


def bare_session(path):
    os.environ.update(ENVIRONMENT)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def cpu_seconds(work, worker):
    """Of this process and the worker together."""
    before = time.process_time() + sum(worker.cpu_times()[:2])
    for _ in range(CALLS):
        work()
    return time.process_time() + sum(worker.cpu_times()[:2]) - before


def main():
    path, picture = sample("yolox_nano.onnx"), RgbPicture(sample_rgb("cats_and_dogs.jpg"))
    with Predictor("yolox", ModelConfig(path=path, threads=1), Config()) as predictor:
        predictor.wait_ready()
        session, worker = bare_session(path), psutil.Process(*predictor.worker_pids())
        tensor = preprocess(predictor.model, picture).tensors[0].copy()
        works = {
            "bare": lambda: session.run(None, {predictor.model.input.name: tensor}),
            "alone": lambda: predictor.invoke_raw(tensor),
            "whole": lambda: predictor.predict(picture),
        }
        rounds = [{name: cpu_seconds(work, worker) for name, work in works.items()} for _ in range(ROUNDS)]
    print(f"YOLOX-nano, bare: {statistics.median(each['bare'] for each in rounds) / CALLS * 1000:.1f} ms")
    alone, whole = (
        statistics.median(each[name] / each["bare"] for each in rounds) for name in ("alone", "whole")
    )
    print(f"An inference in the worker ÷ that: {alone:.2f} (target: {TARGET} or less)")
    print(f"With preprocessing and decoding, which the bare call lacks: {whole:.2f}")
    return 0 if alone <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
