"""A loopback target for Apprise's json:// scheme."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.system import wait_for

TOKEN = "s3cret-token"


class Phone(ThreadingHTTPServer):
    """`received` has each notification, with its JPEG as `picture`. It refuses all while `is_down`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.received, self.is_down = [], False
        self.url = f"json://127.0.0.1:{self.server_port}/{TOKEN}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def wait(self, count):
        wait_for(lambda: len(self.received) >= count)
        return self.received

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.server.is_down:
            pictures = [base64.b64decode(each["base64"]) for each in body.get("attachments", [])]
            self.server.received.append(body | {"picture": pictures[0] if pictures else None})
        self.send_response(503 if self.server.is_down else 200)
        self.end_headers()

    def log_message(self, *_):
        pass
