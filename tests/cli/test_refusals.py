"""Bad input ends in exit code 2 and one message, within 512 MB of memory."""

import resource
import struct
import zlib
from pathlib import Path

import pytest

from edgesight import limits
from tests.support.scene import still_life
from tests.support.system import edgesight

MEMORY_CAP = 512 * limits.MIB
CAMERA = '[models.m]\npath = "good.tflite"\n[cameras.c]\nsource = "good.jpg"\n'


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))


def png_header(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    chunks = (header, b"IDAT" + zlib.compress(bytes(1000)), b"IEND")
    framed = (struct.pack(f">I{len(chunk)}sI", len(chunk) - 4, chunk, zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, colour_model):
    folder = tmp_path_factory.mktemp("inputs")
    model = Path(colour_model["path"]).read_bytes()
    still_life(folder / "good.jpg")
    for name, content in {
        "good.tflite": model,
        "cut.tflite": model[: len(model) // 2],
        "page.tflite": b"<!DOCTYPE html>",
        "bad.jpg": b"\xff\xd8\xff but no more",
        "vast.png": png_header(60_000, 60_000),
        "misspelt.toml": CAMERA + "fsp = 5",
        "mistyped.toml": CAMERA + 'fps = "5"',
        "label.toml": CAMERA + 'labels = ["gren"]',
        "model.toml": CAMERA.replace("good.tflite", "cut.tflite"),
        "picture.toml": CAMERA.replace("good.jpg", "bad.jpg"),
        "empty.toml": "",
    }.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with (folder / "huge").open("wb") as file:
        file.truncate(4096 * limits.MIB)
    (folder / "huge.jpg").symlink_to("huge")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("infer -m absent.tflite good.jpg", "absent.tflite: No such file"),
        ("infer -m cut.tflite good.jpg", "cut.tflite: the model file is truncated"),
        ("infer -m page.tflite good.jpg", "page.tflite: not a TFLite model or ONNX model but a web page"),
        ("infer -m yolo good.jpg", "nor a name in the catalogue"),
        ("infer -m best.onnx good.jpg", "best.onnx: "),
        ("infer -m huge good.jpg", "huge: larger than the limit of 256 MiB"),
        ("infer -m good.tflite --labels huge good.jpg", "huge: larger than the limit of 2 MiB"),
        ("infer -m good.tflite --threshold 50 good.jpg", "threshold: 50.0 is not between 0 and 1"),
        ("infer -m good.tflite --backend coral good.jpg", 'no backend "coral"'),
        ("infer -m good.tflite bad.jpg", "bad.jpg: "),
        ("infer -m good.tflite absent.mp4", "absent.mp4: "),
        ("infer -m good.tflite huge.jpg", "huge.jpg: larger than the limit of 64 MiB"),
        ("infer -m good.tflite vast.png", "limit"),
        pytest.param(f"infer -m good.tflite {'x' * 300}.jpg", "File name too long", id="long name"),
        ("check -c huge", "huge: larger than the limit of 256 KiB"),
        ("check -c /dev/zero", "larger than the limit of 256 KiB"),
        ("check -c mistyped.toml", "mistyped.toml: cameras.c.fps: expected a number"),
        ("check -c label.toml", 'cameras.c.labels: good.tflite has no label "gren"; did you mean "green"'),
        ("check -c empty.toml", "nothing to do"),
        ("run -c absent.toml", "absent.toml: No such file"),
        ("run -c misspelt.toml", 'misspelt.toml: cameras.c.fsp: unknown key; did you mean "fps"'),
        ("run -c model.toml", "model.toml: models.m: "),
        ("run -c picture.toml", "picture.toml: cameras.c.source: "),
        ("models fetch mobildet", 'did you mean "mobiledet"'),
    ],
)
def test_one_message_and_exit_code_2(folder, command, message):
    done = edgesight(*command.split(), cwd=folder, preexec_fn=cap_memory)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    (line,) = done.stderr.splitlines()
    assert message in line
