"""`plain_loop.py CLIP MODEL`: the loop that people write by hand."""

import sys

import cv2
from ai_edge_litert.interpreter import Interpreter

clip, model = sys.argv[1:]
cv2.setNumThreads(1)
interpreter = Interpreter(model_path=model, num_threads=1)
interpreter.allocate_tensors()
[tensor] = interpreter.get_input_details()
_, height, width, _ = tensor["shape"]

capture = cv2.VideoCapture(clip, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
while (frame := capture.read()[1]) is not None:
    pixels = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), (width, height))
    interpreter.set_tensor(tensor["index"], pixels[None])
    interpreter.invoke()
