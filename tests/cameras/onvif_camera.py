"""Stand-in ONVIF cameras in front of a real RTSP server, on a network that is only two namespaces."""

import hashlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
import uuid
from base64 import b64decode, b64encode
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.rtsp import encode_clip
from tests.support.system import ROOT, tool, wait_for

BOARD, USUAL, NO_SUB_STREAM, NONSENSE, STRICT, NO_ONVIF = (f"192.0.2.{number}" for number in range(1, 7))
USER, PASSWORD = "admin", "lens-cap-9"
MAIN, SUB = (1600, 900), (640, 360)
CLOCK_ERROR = timedelta(hours=-5)
MULTICAST = "239.255.255.250"
# As Tapo, Reolink and Uniview name them. The last two cameras lack their sub-streams, each in its own way.
PLAYING = {"stream1": MAIN, "stream2": SUB, "h264Preview_01_main": MAIN, "media/video1": MAIN}
SILENT = "media/video2"

ENVELOPE = """<?xml version="1.0" encoding="UTF-8"?>
<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope" xmlns:tt="http://www.onvif.org/ver10/schema"
 xmlns:tds="http://www.onvif.org/ver10/device/wsdl" xmlns:trt="http://www.onvif.org/ver10/media/wsdl"
 xmlns:ter="http://www.onvif.org/ver10/error" xmlns:dn="http://www.onvif.org/ver10/network/wsdl"
 xmlns:a="http://schemas.xmlsoap.org/ws/2004/08/addressing"
 xmlns:d="http://schemas.xmlsoap.org/ws/2005/04/discovery"><s:Header>{}</s:Header><s:Body>{}</s:Body>
</s:Envelope>"""
FAULT = """<s:Fault><s:Code><s:Value>s:Sender</s:Value><s:Subcode><s:Value>ter:{}</s:Value></s:Subcode>
</s:Code><s:Reason><s:Text xml:lang="en">The request failed</s:Text></s:Reason></s:Fault>"""
TIME = """<tds:GetSystemDateAndTimeResponse><tds:SystemDateAndTime><tt:DateTimeType>Manual</tt:DateTimeType>
<tt:DaylightSavings>false</tt:DaylightSavings><tt:UTCDateTime>
<tt:Time><tt:Hour>%H</tt:Hour><tt:Minute>%M</tt:Minute><tt:Second>%S</tt:Second></tt:Time>
<tt:Date><tt:Year>%Y</tt:Year><tt:Month>%m</tt:Month><tt:Day>%d</tt:Day></tt:Date>
</tt:UTCDateTime></tds:SystemDateAndTime></tds:GetSystemDateAndTimeResponse>"""
# The camera gives an address that it no longer has, as those behind NAT or with a new lease do.
CAPABILITIES = """<tds:GetCapabilitiesResponse><tds:Capabilities><tt:Media>
<tt:XAddr>http://192.0.2.99/onvif/media</tt:XAddr><tt:StreamingCapabilities/>
</tt:Media></tds:Capabilities></tds:GetCapabilitiesResponse>"""
STREAM = """<trt:GetStreamUriResponse><trt:MediaUri><tt:Uri>rtsp://192.0.2.99:554/{}</tt:Uri>
<tt:InvalidAfterConnect>false</tt:InvalidAfterConnect><tt:InvalidAfterReboot>false</tt:InvalidAfterReboot>
<tt:Timeout>PT0S</tt:Timeout></trt:MediaUri></trt:GetStreamUriResponse>"""
PROFILE = """<trt:Profiles token="{0}"><tt:Name>{0}</tt:Name><tt:VideoEncoderConfiguration token="{0}">
<tt:Name>{0}</tt:Name><tt:UseCount>1</tt:UseCount><tt:Encoding>H264</tt:Encoding>
<tt:Resolution><tt:Width>{1}</tt:Width><tt:Height>{2}</tt:Height></tt:Resolution><tt:Quality>4</tt:Quality>
</tt:VideoEncoderConfiguration></trt:Profiles>"""
MATCH_HEADER = """<a:MessageID>urn:uuid:{}</a:MessageID><a:RelatesTo>{}</a:RelatesTo>
<a:To>http://schemas.xmlsoap.org/ws/2004/08/addressing/role/anonymous</a:To>
<a:Action>http://schemas.xmlsoap.org/ws/2005/04/discovery/ProbeMatches</a:Action>"""
MATCH = """<d:ProbeMatches><d:ProbeMatch><a:EndpointReference><a:Address>urn:camera:{0}</a:Address>
</a:EndpointReference><d:Types>dn:NetworkVideoTransmitter tds:Device</d:Types><d:Scopes>{1}</d:Scopes>
<d:XAddrs>http://[2001:db8::2]/onvif/device_service http://{0}/onvif/device_service</d:XAddrs>
<d:MetadataVersion>1</d:MetadataVersion></d:ProbeMatch></d:ProbeMatches>"""
SCOPES = {
    USUAL: "onvif://www.onvif.org/name/Front%20door onvif://www.onvif.org/hardware/C200 odd",
    NO_SUB_STREAM: "",
}


class Network(ExitStack):
    """`on_board` is the prefix of a command that runs on the board's side, in the namespace at `path`.

    If the folder has a `640.mp4`, that is the sub-stream.
    """

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        unshare, nsenter, ip = map(tool, ("unshare", "nsenter", "ip"))
        for program in ("mediamtx", "ffmpeg"):
            tool(program)
        own = [unshare, "--map-root-user", "--net"]
        pair = [ip, "link", "add", "name", "board", "type", "veth", "peer", "name", "cameras"]
        if subprocess.run([*own, *pair], capture_output=True).returncode:
            pytest.skip("network namespaces can't be made here")
        board = self._start([*own, "sh", "-c", "echo; exec cat"])
        self.path = f"/proc/{board.pid}/ns/net"
        self.on_board = [nsenter, f"--target={board.pid}", "--user", "--net", "--preserve-credentials"]
        apart = [*self.on_board, unshare, "--net", "--pid", "--kill-child"]
        cameras = self._start([*apart, sys.executable, "-m", __name__, folder])
        subprocess.run([*self.on_board, *pair, "netns", str(cameras.pid)], check=True)
        _bring_up("board", [BOARD], self.on_board)
        print(file=cameras.stdin, flush=True)
        assert cameras.stdout.readline() == "ready\n"

    def _start(self, command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.enter_context(subprocess.Popen(command, text=True, cwd=ROOT, **pipes))
        self.callback(process.kill)
        process.stdout.readline()
        return process

    def count(self, what):
        """Of "probe", "wrong ONVIF login" or "wrong RTSP login", so far."""
        if what == "wrong RTSP login":
            return (self._folder / "mediamtx.log").read_text().count("closed: authentication failed")
        return (self._folder / "heard").read_text().splitlines().count(what)


def _bring_up(link, addresses, prefix=()):
    steps = [
        "link set lo up",
        *(f"addr add {each}/24 dev {link}" for each in addresses),
        f"link set {link} up",
    ]
    subprocess.run([*prefix, tool("ip"), "-batch", "-"], input="\n".join(steps), text=True, check=True)


def _note(what):
    with Path("heard").open("a") as file:
        print(what, file=file)


def _field(name, xml):
    return match[1] if (match := re.search(rf"<(?:[\w-]+:)?{name}\b[^>]*>([^<]*)<", xml)) else ""


class _Onvif(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"])).decode()
        status, body = self._answer(request, self.server.server_address[0])
        self.send_response(status)
        self.send_header("Content-Type", "application/soap+xml; charset=utf-8")
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def _answer(self, request, address):
        now = datetime.now(UTC) + CLOCK_ERROR
        if address == NONSENSE:
            return 200, "<html><p>Model 401<br></html>"
        if "GetSystemDateAndTime" in request:
            body = now.strftime(TIME)
        elif not _is_logged_in(request, now):
            _note("wrong ONVIF login")
            if address == NO_SUB_STREAM:  # makers differ in how they refuse
                return 401, ""
            return 400, ENVELOPE.format("", FAULT.format("NotAuthorized"))
        elif "GetCapabilities" in request:
            body = CAPABILITIES
        elif "GetProfiles" in request:
            names = ["stream1"] if address == NO_SUB_STREAM else ["stream1", "stream2"]
            profiles = "".join(PROFILE.format(name, *PLAYING[name]) for name in names)
            body = f"<trt:GetProfilesResponse>{profiles}</trt:GetProfilesResponse>"
        elif "GetStreamUri" in request:
            body = STREAM.format(_field("ProfileToken", request))
        else:
            return 400, ENVELOPE.format("", FAULT.format("ActionNotSupported"))
        return 200, ENVELOPE.format("", body)

    def log_message(self, *_):
        pass


def _is_logged_in(request, now):
    user, given, nonce, created = (_field(k, request) for k in ("Username", "Password", "Nonce", "Created"))
    digest = b64encode(hashlib.sha1(b64decode(nonce) + (created + PASSWORD).encode()).digest()).decode()
    return (user, given) == (USER, digest) and abs(datetime.fromisoformat(created) - now).total_seconds() < 60


def _answer_probes(listener):
    while True:
        probe, sender = listener.recvfrom(65_535)
        _note("probe")
        for address, scopes in SCOPES.items():
            header = MATCH_HEADER.format(uuid.uuid4(), _field("MessageID", probe.decode()))
            listener.sendto(ENVELOPE.format(header, MATCH.format(address, scopes)).encode(), sender)


def _play():
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
        "rtspAddress": ":554",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ],
        "paths": {path: {} for path in (*PLAYING, SILENT)},
    }
    Path("mediamtx.yml").write_text(json.dumps(settings))
    with (log := Path("mediamtx.log")).open("w") as file:
        subprocess.Popen([tool("mediamtx"), "mediamtx.yml"], stdout=file, stderr=file)
    clips = {size: Path(f"{size[0]}.mp4") for size in (MAIN, SUB)}
    for size, clip in clips.items():
        if not clip.exists():
            encode_clip(clip, size="{}x{}".format(*size), rate=5)
    wait_for(lambda: ":554" in log.read_text())
    for size, clip in clips.items():
        command = [tool("ffmpeg"), "-nostdin", "-v", "quiet", "-re", "-stream_loop", "-1", "-i", clip]
        for path in (path for path in PLAYING if PLAYING[path] == size):
            command += ["-c:v", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", f"rtsp://127.0.0.1/{path}"]
        subprocess.Popen(command)
    wait_for(lambda: log.read_text().count("is publishing") == len(PLAYING))


def _main(folder):
    """It runs as the first process of its own namespace, so all that it starts ends with it."""
    os.chdir(folder)
    Path("heard").touch()
    print(flush=True)
    input()  # the link is there
    _bring_up("cameras", [USUAL, NO_SUB_STREAM, NONSENSE, STRICT, NO_ONVIF])
    listener = socket.socket(type=socket.SOCK_DGRAM)
    listener.bind(("", 3702))
    group = socket.inet_aton(MULTICAST) + socket.inet_aton(USUAL)
    listener.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group)
    threading.Thread(target=_answer_probes, args=(listener,), daemon=True).start()
    socket.getfqdn = str  # http.server would wait for a name server, and there is none
    for address in (USUAL, NO_SUB_STREAM, NONSENSE, STRICT):
        threading.Thread(target=ThreadingHTTPServer((address, 80), _Onvif).serve_forever, daemon=True).start()
    _play()
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _main(sys.argv[1])
