"""The MP4 itself. `scripts/test-installs` runs this on the oldest and the newest PyAV too."""

import io
from types import SimpleNamespace

import av
import numpy as np
import pytest

from edgesight.cameras.frame import RgbPicture
from edgesight.pictures import clips


def test_two_clips_that_share_frames_each_have_them_all_in_time():
    encoder = clips._Encoder()
    encoder.starts["first"] = 0
    for number in range(30):
        encoder.add(number / 5, RgbPicture(np.full((288, 512, 3), 8 * number, np.uint8)))
    for first in (0, 10, 0):
        mp4 = clips._as_mp4(encoder.packets_from(first / 5), encoder.size, SimpleNamespace(as_text=str))
        with av.open(io.BytesIO(mp4)) as container:
            frames = list(container.decode(video=0))
        assert [frame.time for frame in frames] == pytest.approx([n / 5 for n in range(30 - first)])
        shades = [frame.to_ndarray(format="rgb24").mean() for frame in frames]
        assert shades == pytest.approx([8 * n for n in range(first, 30)], abs=4)
        with av.open(io.BytesIO(mp4)) as container:
            keys = [n for n, packet in enumerate(container.demux()) if packet.is_keyframe]
        assert keys == list(range(0, 30 - first, 10))
