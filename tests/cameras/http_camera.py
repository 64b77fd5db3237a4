"""An HTTP camera on loopback, which answers as a test tells it to."""

import hashlib
import ssl
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import parse_http_list, parse_keqv_list

from tests.cameras.watching import encoded

MJPEG = "multipart/x-mixed-replace; boundary=frame"


def part(content, *, length=True, line=b"--frame"):
    declared = b"Content-Length: %d\r\n" % len(content) if length else b""
    return line + b"\r\nContent-Type: image/jpeg\r\n" + declared + b"\r\n" + content + b"\r\n"


class Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(OSError):  # a client may hang up at any point
            super().handle()

    def do_GET(self):
        self.server.answer(self)

    def reply(self, content_type, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def repeat(self, body):
        while not self.server.closing.wait(0.02):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(*answers, certificate=None):
    """Each request gets the next answer, and the last answer is given for ever."""
    queue = list(answers)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.closing = threading.Event()
        server.answer = lambda request: (queue.pop(0) if len(queue) > 1 else queue[0])(request)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http{'s' if certificate else ''}://127.0.0.1:{server.server_port}/video?size=1"
        finally:
            server.closing.set()
            server.shutdown()


def stream(body, first=b"", content_type=MJPEG):
    return lambda request: (request.reply(content_type, first), request.repeat(body))


def once(content_type, body, status=200, **headers):
    return lambda request: request.reply(content_type, body, status, **headers)


class Login:
    """Answers for admin with this password. Each challenge is "Basic" or a Digest algorithm."""

    def __init__(self, password, *challenges, answer=None):
        self.password = password
        self.failures = 0
        self._challenges = challenges
        self._answer = answer or once("image/jpeg", encoded())

    def __call__(self, request):
        header = request.headers["Authorization"]
        if header and self._is_right(header, request.path):
            return self._answer(request)
        self.failures += bool(header)
        request.send_response(401)
        for name in self._challenges:
            digest = f'Digest realm="camera", qop="auth,auth-int", nonce="for {name}"'
            algorithm = "" if name == "MD5" else f", algorithm={name}"  # MD5 goes without saying
            challenge = 'Basic realm="camera"' if name == "Basic" else digest + algorithm
            request.send_header("WWW-Authenticate", challenge)
        return request.end_headers()

    def _is_right(self, header, path):
        scheme, _, rest = header.partition(" ")
        if scheme == "Basic":
            return (
                scheme in self._challenges and rest == b64encode(f"admin:{self.password}".encode()).decode()
            )
        given = parse_keqv_list(parse_http_list(rest))
        algorithm = given.get("algorithm", "MD5")

        def hashed(*words):
            return hashlib.new(algorithm.replace("-", ""), ":".join(words).encode()).hexdigest()

        login, target = hashed("admin", "camera", self.password), hashed("GET", path)
        expected = hashed(login, f"for {algorithm}", given["nc"], given["cnonce"], "auth", target)
        return algorithm in self._challenges and given["response"] == expected
