"""What the stand-in libedgetpu calls to get a Coral's answer: it runs the CPU twin, $STAND_IN_TWIN."""

import ctypes
import functools
import os

import numpy as np

from edgesight.worker.runtimes.interpreter import load_runtime

twin = load_runtime().Interpreter(model_path=os.environ["STAND_IN_TWIN"], num_threads=1)
twin.allocate_tensors()
(given,), (wanted,) = twin.get_input_details(), twin.get_output_details()


def answer(input_address, output_address):
    output = compute(ctypes.string_at(input_address, int(given["shape"].prod())))
    ctypes.memmove(output_address, output, len(output))


@functools.lru_cache(maxsize=8)  # a Coral takes little of the CPU, and `auto` goes by that
def compute(pixels):
    twin.set_tensor(given["index"], np.frombuffer(pixels, np.uint8).reshape(given["shape"]))
    twin.invoke()
    return twin.get_tensor(wanted["index"]).tobytes()
