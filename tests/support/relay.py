"""Networks between two programs on loopback: one that is slow or garbles, and one that understands MQTT."""

import random
import select
import socket
import socketserver
import threading
import time
from contextlib import suppress
from typing import NamedTuple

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


CONNECT, CONNACK, PUBLISH, PUBACK, SUBACK, DISCONNECT = 1, 2, 3, 4, 9, 14


class Packet(NamedTuple):
    """One MQTT packet, whole."""

    raw: bytes
    body: bytes

    @property
    def kind(self):
        return self.raw[0] >> 4

    @property
    def qos(self):
        return self.raw[0] >> 1 & 3 if self.kind == PUBLISH else 0

    @property
    def topic(self):
        return self.body[2 : 2 + int.from_bytes(self.body[:2])].decode() if self.kind == PUBLISH else ""

    def refusal(self, code):
        """The MQTT 5 PUBACK that refuses this PUBLISH."""
        start = 2 + int.from_bytes(self.body[:2])
        return bytes([PUBACK << 4, 3]) + self.body[start : start + 2] + bytes([code])


class Cut(Exception):
    """Raised by a relay's rule to end the connection, on both sides."""


def take_packet(buffer):
    """Remove the first packet from a bytearray, if all of it is there."""
    length = 0
    for index, byte in enumerate(buffer[1:5]):
        length |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            if len(buffer) < (end := index + 2 + length):
                return None
            packet = Packet(bytes(buffer[:end]), bytes(buffer[index + 2 : end]))
            del buffer[:end]
            return packet
    return None


class Link(NamedTuple):
    """The two sockets of one connection through an `MqttRelay`."""

    client: socket.socket
    broker: socket.socket


class MqttRelay(Relay):
    """Stands before a broker. Its rules `upward` and `downward` see each packet, and pass it on if true."""

    def __init__(self, broker_port):
        self.upward = self.downward = lambda _packet, _link: True
        self.connections = 0
        super().__init__(broker_port)

    def finish_request(self, client, _address):
        with suppress(OSError, Cut), socket.create_connection(("127.0.0.1", self._server_port)) as broker:
            self.connections += 1
            link, buffers = Link(client, broker), {client: bytearray(), broker: bytearray()}
            for each in link:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select(link, [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    buffers[source] += data
                    while packet := take_packet(buffers[source]):
                        rule, target = (self.upward, broker) if source is client else (self.downward, client)
                        if rule(packet, link):
                            target.sendall(packet.raw)
