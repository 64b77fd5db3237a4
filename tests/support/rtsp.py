"""A real RTSP camera on loopback: mediamtx, fed by ffmpeg. It can be stopped, frozen and started again."""

import json
import os
import signal
import socket
import subprocess
from base64 import b64encode
from hashlib import sha256

from tests.support.system import free_port, is_listening, tool, wait_for


def encode_clip(path, source="color=red", size="320x240", rate=10, seconds=2, options=()):
    """An H.264 clip of one of ffmpeg's generated scenes, with a key frame every second."""
    scene = f"{source}{':' if '=' in source else '='}s={size}:r={rate}:d={seconds}"
    codec = ["-c:v", "libx264", "-preset", "ultrafast", "-pix_fmt", "yuv420p", "-g", str(rate)]
    command = [tool("ffmpeg"), "-v", "error", "-y", "-f", "lavfi", "-i", scene, *codec, *options, path]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    return path


class RtspCamera:
    """Plays `clip` in a loop, in real time, at `.url`. Readers must give `login` if there is one.

    With a `certificate`, whose key lies beside it, it also plays at `.tls_url`, by RTSPS or RTMPS.
    """

    def __init__(self, folder, clip, *, login=None, auth="basic", udp=False, certificate=None, rtmp=False):
        self.clip = clip
        self.port = free_port()
        self.url = f"rtsp://127.0.0.1:{self.port}/camera"
        self._config = folder / f"mediamtx-{self.port}.yml"
        self._log = folder / f"mediamtx-{self.port}.log"
        settings = _settings(self.port, login, auth, udp)
        if certificate and rtmp:
            tls_port = free_port()
            self.tls_url = f"rtmps://127.0.0.1:{tls_port}/camera"
            settings |= {
                "rtmp": True,
                "rtmpEncryption": "strict",
                "rtmpsAddress": f"127.0.0.1:{tls_port}",
                "rtmpServerCert": str(certificate),
                "rtmpServerKey": str(certificate.with_suffix(".key")),
            }
        elif certificate:
            tls_port = free_port()
            self.tls_url = f"rtsps://127.0.0.1:{tls_port}/camera"
            settings |= {
                "rtspEncryption": "optional",
                "rtspsAddress": f"127.0.0.1:{tls_port}",
                "rtspServerCert": str(certificate),
                "rtspServerKey": str(certificate.with_suffix(".key")),
            }
        self._config.write_text(json.dumps(settings))
        self._server = self._publisher = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Returns once the stream can be played. Set `.clip` beforehand to come back with other video."""
        with self._log.open("w") as log:
            command = [tool("mediamtx"), self._config]
            self._server = subprocess.Popen(command, stdout=log, stderr=log, cwd=self._config.parent)
        wait_for(lambda: is_listening(self.port))
        play = ["-re", "-stream_loop", "-1", "-i", self.clip, "-an", "-c:v", "copy"]
        publish = ["-f", "rtsp", "-rtsp_transport", "tcp", self.url]
        self._publisher = subprocess.Popen([tool("ffmpeg"), "-nostdin", "-v", "quiet", *play, *publish])
        wait_for(lambda: "is publishing" in self.log)

    def stop(self):
        """Without warning, as a power cut would."""
        for process in (self._server, self._publisher):
            if process:
                process.kill()
                process.wait()
        self._server = self._publisher = None

    @property
    def log(self):
        return self._log.read_text()

    def freeze(self):
        """Connections stay open, and nothing more is sent."""
        os.kill(self._server.pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self._server.pid, signal.SIGCONT)


def _settings(port, login, auth, udp):
    user, password = login or ("any", "")
    if login and auth == "basic":  # mediamtx limits the characters of a password, unless it is hashed
        password = f"sha256:{b64encode(sha256(password.encode()).digest()).decode()}"
    rtp = _free_udp_pair()
    return dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp", "udp"] if udp else ["tcp"],
        "rtpAddress": f"127.0.0.1:{rtp}",
        "rtcpAddress": f"127.0.0.1:{rtp + 1}",
        "rtspAuthMethods": [auth],
        "readTimeout": "1h",  # so that the publisher outlasts a freeze
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": user, "pass": password, "permissions": [{"action": "read"}]},
        ],
        "paths": {"camera": {}, "absent": {}},
    }


def _free_udp_pair():
    """RTP wants an even port, and the next."""
    while True:
        port = free_port() & ~1
        with socket.socket(type=socket.SOCK_DGRAM) as even, socket.socket(type=socket.SOCK_DGRAM) as odd:
            try:
                even.bind(("127.0.0.1", port))
                odd.bind(("127.0.0.1", port + 1))
            except OSError:
                continue
            return port
