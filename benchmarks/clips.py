"""Clips made for the rows from the public samples, once for each run."""

import functools
import subprocess

from tests.support.samples import sample
from tests.support.system import tool

VISITS, CROWD = "one_by_one.mp4", "pets09_s2l1.avi"
H264 = ["-an", "-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p"]
LIKE_A_CAMERA = ["-bf", "0", "-g", "50"]  # with no B-frames, `fps` can skip no decoding


@functools.cache
def still_1080p(folder, seconds, *, steady=False):
    """The empty room of VISITS at 25 fps and 8 Mbit/s, with fresh noise on each frame of a 4 s loop.

    Unless it is `steady`, its bit rate swings, and x264 takes the noise for cuts and adds key frames.
    """
    name = f"{seconds}-steady" if steady else seconds
    scene = "trim=end_frame=1,scale=1920:1080,loop=-1:1,setpts=N/25/TB,noise=alls=8:allf=t"
    video = ["-vf", scene, "-r", "25", "-t", "4", *H264, *LIKE_A_CAMERA, "-b:v", "8M"]
    video += ["-sc_threshold", "0", "-maxrate", "8M", "-bufsize", "4M"] if steady else []
    once = _ffmpeg("-i", sample(VISITS), *video, to=folder / f"still-once-{name}.mp4")
    looped = ["-stream_loop", "-1", "-i", once, "-t", seconds, "-c", "copy"]
    return _ffmpeg(*looped, to=folder / f"still-{name}.mp4")


@functools.cache
def visits_1080p(folder, seconds):
    """From just before the first person comes in, at 10 fps."""
    video = ["-t", seconds, "-vf", "scale=1920:1080", *H264, *LIKE_A_CAMERA]
    return _ffmpeg("-ss", "5", "-i", sample(VISITS), *video, to=folder / f"visits-{seconds}.mp4")


@functools.cache
def crowd_with_pauses(folder):
    """CROWD as H.264. Its street is never still, so it is frozen for 15 s at its start and in its middle."""
    pauses = "loop=150:1:400,tpad=start_mode=clone:start_duration=15,setpts=N/10/TB"
    return _ffmpeg("-i", sample(CROWD), "-vf", pauses, *H264, "-bf", "0", "-g", "20", to=folder / "crowd.mp4")


def _ffmpeg(*arguments, to):
    subprocess.run([tool("ffmpeg"), "-nostdin", "-v", "error", *map(str, arguments), to], check=True)
    return to
