"""`python smoke_test.py FOLDER`, in the new environment: takes a generated clip through `edgesight infer`."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import av
import numpy as np

from edgesight.doctor import probe

COLOURS = ("red", "green", "blue")
# What only the daemon loads, or only some cameras.
MODULES = ("cli.service", "cameras.sources.http", "cameras.sources.video", "web.server")


def write_clip(path: Path) -> Path:
    """A frame of each colour, by a codec that every FFmpeg has."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=5)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = 64, 48, "yuv420p"
        for colour in np.eye(len(COLOURS), dtype=np.uint8) * 200:
            frame = av.VideoFrame.from_ndarray(np.tile(colour, (48, 64, 1)), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def colours_seen(folder: Path) -> list[str]:
    """Each of the probe model's classes is one colour's level at one place."""
    labels = folder / "labels.txt"
    labels.write_text("".join(f"{COLOURS[n % probe.CHANNELS % 3]}\n" for n in range(probe.CLASSES)))
    model = ["--model", probe.write_probe(folder / "probe.tflite"), "--labels", labels, "--threshold", "0"]
    command = [sys.executable, "-I", "-m", "edgesight", "infer", *model, "--no-optimize"]
    done = subprocess.run([*command, write_clip(folder / "clip.mp4")], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr.rstrip() or f"`edgesight infer` ended with status {done.returncode}")
    return [json.loads(line)["classes"][0]["label"] for line in done.stdout.splitlines()]


if __name__ == "__main__":
    for module in MODULES:
        importlib.import_module(f"edgesight.{module}")
    if (seen := colours_seen(Path(sys.argv[1]))) != list(COLOURS):
        sys.exit(f"a clip of {', '.join(COLOURS)} was seen as {', '.join(seen) or 'nothing'}")
