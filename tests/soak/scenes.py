"""The clips that the cameras play, and a classifier for the door in one of them."""

import subprocess

import numpy as np

from edgesight import graph as g
from edgesight.graph.networks import self_test
from tests.support.samples import sample
from tests.support.system import tool

WIDTH, HEIGHT, RATE = 320, 180, 10
ENCODING = ["-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p", "-g", str(RATE)]
DOOR_BOX = [0.4, 0.05, 0.6, 0.3]  # in the middle, so that a flipped camera has it in the same place
DOOR_LEVELS = {"open": 30, "closed": 220}
VISIT_SECONDS = 4


def encode_shapes(path):
    """The second cycle of the scene, which joins up with itself, at twice its pace."""
    frames = list(self_test.scene_frames(2 * self_test.CYCLE_FRAMES, (WIDTH, HEIGHT)))
    return _encode(frames[self_test.CYCLE_FRAMES :: 2], path)


def encode_people(path):
    """Scaled down: the frames that tracks and pictures hold at any moment would blur the memory figure."""
    source = ["-t", "30", "-i", sample("pets09_s2l1.avi"), "-s", "448x336"]
    subprocess.run([tool("ffmpeg"), "-nostdin", "-v", "error", *source, *ENCODING, path], check=True)
    return path


def encode_visit(path, seconds):
    """A still scene, but for one visit: a door stands open while a red block crosses below it."""
    frames = np.full((seconds * RATE, HEIGHT, WIDTH, 3), 110, np.uint8)
    left, top, right, bottom = np.rint(np.multiply(DOOR_BOX, (WIDTH, HEIGHT) * 2)).astype(int)
    frames[:, top:bottom, left:right] = DOOR_LEVELS["closed"]
    visit = frames[RATE // 2 :][: VISIT_SECONDS * RATE]  # it begins between two key frames
    visit[:, top:bottom, left:right] = DOOR_LEVELS["open"]
    for frame, x in zip(visit, np.linspace(0, WIDTH - 50, len(visit), dtype=int), strict=True):
        frame[90:150, x : x + 50] = self_test.COLOURS[0]
    return _encode(frames, path)


def encode_odd_clips(folder, shapes):
    """The shapes with a key frame every 30 s, and on a tiled floor that is covered from 6 s to 36 s."""
    tiles = "drawgrid=w=23:h=17:t=3:c=black@0.6,drawbox=color=black:thickness=fill:enable='between(t,6,36)'"
    options = {"rare keys": ["-g", str(30 * RATE), "-sc_threshold", "0"], "covered": ["-vf", tiles]}
    clips = {name: folder / f"{name}.mp4" for name in options}
    for name, path in clips.items():
        command = [tool("ffmpeg"), "-nostdin", "-v", "error", "-stream_loop", "-1", "-i", shapes, "-t", "60"]
        subprocess.run([*command, *ENCODING, *options[name], path], check=True)
    return clips


def write_door_model(path):
    """It goes by brightness alone, so it needs no download and next to no CPU."""
    image = g.placeholder("image", (1, 16, 16, 3), "uint8", scale=1.0)
    lead = (g.reduce_mean(g.dequantise(image), (1, 2, 3)) - 125) * 0.1
    scores = g.softmax(g.stack([0 - lead, lead], -1))
    return g.Graph(image, scores).save(path, labels=list(DOOR_LEVELS), resize="stretch", mean=[0], std=[1])


def _encode(frames, path):
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{WIDTH}x{HEIGHT}", "-r", str(RATE), "-i", "-"]
    pixels = b"".join(frame.tobytes() for frame in frames)
    subprocess.run([tool("ffmpeg"), "-v", "error", *source, *ENCODING, path], input=pixels, check=True)
    return path
