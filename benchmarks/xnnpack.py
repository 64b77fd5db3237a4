"""`python -m benchmarks.xnnpack`: Debian 13's XNNPACK against LiteRT's on x86-64, in turns on one thread.

It needs the `test` extra. It exits 1 if SSD MobileNet v1 misses its target, as it is or rewritten to int8.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import cv2

from benchmarks.figure import Figure
from edgesight.graph.rewrites import rewrite
from edgesight.worker.runtimes import WorkerSpec, interpreter, libxnnpack, numpy
from tests.support.samples import SSD, sample, sample_rgb
from tests.support.xnnpack import unpack_xnnpack

TARGET = 1.25
ROUNDS = 100


def median_milliseconds(model, library):
    """The CPU time of an inference on the system's library, and on LiteRT."""
    spec = WorkerSpec("xnnpack", str(model), library=str(library))
    sessions = [libxnnpack.open_session(spec), interpreter.InterpreterSession(spec)]
    [wanted] = numpy.load_program(spec.model).inputs
    pixels = cv2.resize(sample_rgb("cats_and_dogs.jpg"), wanted.shape[2:0:-1])[None]
    tensor = pixels if wanted.dtype == pixels.dtype else (pixels ^ 0x80).view(wanted.dtype)
    times = [[] for _ in sessions]
    for _ in range(ROUNDS):
        for session, taken in zip(sessions, times, strict=True):
            started = time.process_time()
            session.invoke([tensor])
            taken.append(1000 * (time.process_time() - started))
    return [statistics.median(each) for each in times]


def main():
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        library, rewritten = unpack_xnnpack(folder), Path(folder, "int8.tflite")
        rewrite(sample(SSD), rewritten)
        for name, model in {"uint8": sample(SSD), "rewritten to int8": rewritten}.items():
            ours, litert = median_milliseconds(model, library)
            figures.append(figure := Figure(f"SSD MobileNet v1, {name}", ours / litert, most=TARGET))
            print(f"{figure.work}: Debian's XNNPACK {ours:.1f} ms, LiteRT {litert:.1f} ms")
            print(f"  Debian's ÷ LiteRT's: {figure.text} (target: {figure.target})")
    return 0 if all(figure.holds for figure in figures) else 1


if __name__ == "__main__":
    sys.exit(main())
