"""What a dozing camera holds is analysed before the daemon lets go of it."""

import socket
import time

import av
import pytest

from tests.support.daemon import BASE
from tests.support.rtsp import encode_clip
from tests.support.system import wait_for

# A constant bit rate pads every packet to the same size, so their sizes don't wake the camera.
CONSTANT = ["-x264-params", "nal-hrd=cbr:scenecut=0", "-b:v", "800k", "-maxrate", "800k", "-bufsize", "80k"]
VISITOR = "drawbox=80:60:80:120:red:fill:enable='gt(n,20)'"


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["stop", "reload", "reload of the model"])
def test_a_visitor_after_the_last_key_frame_is_reported(
    run_daemon, subscriber, colour_model, tmp_path, ending
):
    clip = encode_clip(tmp_path / "a.h264", "color=gray", seconds=3, options=["-vf", VISITOR, *CONSTANT])
    with av.open(str(clip)) as container:
        packets = [bytes(packet) for packet in container.demux()]

    def send(some):
        for packet in some:
            connection.sendall(packet)
            time.sleep(0.1)

    def is_dozing():
        stats = subscriber.received(f"{BASE}/stats")
        return stats and stats[-1].json["cameras"]["yard"].get("dozing")

    with socket.create_server(("127.0.0.1", 0)) as server:
        camera = {"source": f"tcp://127.0.0.1:{server.getsockname()[1]}", "doze": True, "timeout": 120}
        daemon = run_daemon(models={"m": colour_model}, cameras={"yard": camera})
        with server.accept()[0] as connection:
            wait_for(lambda: send(packets[10:20]) or is_dozing(), 90)
            send(packets[20:30])
            assert not subscriber.received(f"{BASE}/yard/event")
            if ending == "stop":
                assert daemon.stop() == 0
            elif ending == "reload":
                daemon.reload(models={"m": colour_model}, cameras={"yard": camera | {"timeout": 100}})
            else:
                daemon.reload(models={"m": colour_model | {"threads": 2}}, cameras={"yard": camera})
            event = subscriber.wait(f"{BASE}/yard/event").json
    assert (event["type"], event["label"]) == ("start", "red")
