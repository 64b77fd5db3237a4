"""`decode_only.py CLIP`: every frame to YUV planes on one thread, and nothing more."""

import sys

import av

with av.open(sys.argv[1]) as container:
    stream = container.streams.video[0]
    stream.codec_context.thread_count = 1
    for _ in container.decode(stream):
        pass
