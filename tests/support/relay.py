"""A network between two programs on loopback, which can be slow or garble what it carries."""

import random
import select
import socket
import socketserver
import threading
import time
from contextlib import suppress

DAMAGED_SHARE = 0.3  # of reads


class Relay(socketserver.ThreadingTCPServer):
    """Stands before a server, at `.port`. While `damaging`, it garbles and cuts short what that sends."""

    daemon_threads = True

    def __init__(self, server_port, seed=0, *, first_answer_delay=0.0):
        super().__init__(("127.0.0.1", 0), None)
        self.port = self.server_address[1]
        self.damaging = False
        self.damaged = 0
        self._server_port, self._delay = server_port, first_answer_delay
        self._random = random.Random(seed)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _address):
        time.sleep(self._delay)
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._server_port)) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                if source is client:
                    server.sendall(data)
                else:
                    client.sendall(self._damage(data) if self.damaging else data)

    def close(self):
        self.shutdown()
        self.server_close()

    def _damage(self, data):
        if self._random.random() > DAMAGED_SHARE:
            return data
        self.damaged += 1
        start = self._random.randrange(len(data))
        length = self._random.choice((1, 8, 200))
        replacement = self._random.choice((self._random.randbytes(length), b""))
        return data[:start] + replacement + data[start + length :]
