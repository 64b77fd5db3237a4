"""TLS in front of the page's server, which has none. Plain HTTP on the same port is sent there."""

import asyncio
import logging
import re
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from edgesight import limits
from edgesight.config.schema import WebConfig
from edgesight.errors import EdgesightError, InputError
from edgesight.plumbing.files import write_atomically

log = logging.getLogger(__name__)

OWN_CERTIFICATE = "page-certificate.pem"  # in `state_dir`, with its key
TLS_HANDSHAKE = b"\x16"  # a handshake's first byte
CHUNK_BYTES = 64 * limits.KIB


def server_context(config: WebConfig, state_dir: Path) -> ssl.SSLContext:
    """A context with the config's certificate, or the board's own, made if need be. Raises EdgesightError."""
    if config.cert_file:
        return context_for(config.cert_file, config.key_file)
    with suppress(InputError):
        return context_for(state_dir / OWN_CERTIFICATE, None)
    host = re.sub(r"[^\w-]", "-", socket.gethostname().partition(".")[0])[:50] or "localhost"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-days", "36500", "-subj", f"/CN={host}", "-keyout", "-", "-out", "-"]
    command += ["-addext", f"subjectAltName=DNS:{host},DNS:{host}.local,DNS:localhost,IP:127.0.0.1"]
    command += ["-addext", "basicConstraints=critical,CA:FALSE", "-addext", "extendedKeyUsage=serverAuth"]
    try:
        pem = subprocess.run(command, capture_output=True, check=True, timeout=30).stdout
        with write_atomically(state_dir / OWN_CERTIFICATE) as file:
            file.write(pem)
    except (OSError, subprocess.SubprocessError) as error:
        raise EdgesightError(f"web.tls: openssl can't make the board's certificate: {error}") from None
    return context_for(state_dir / OWN_CERTIFICATE, None)


def context_for(cert_file: Path, key_file: Path | None) -> ssl.SSLContext:
    """A server's context with this certificate. Raises InputError."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert_file, key_file, password=lambda: b"")
    except OSError as error:
        is_damaged = isinstance(error, ssl.SSLError)
        cause = "it is no certificate with its key, in PEM form" if is_damaged else error.strerror
        raise InputError(f"{cert_file}{f' and {key_file}' if key_file else ''}: {cause}") from None
    return context


class TlsRelay:
    """Takes the connections of `listener`, and passes what they say to a port on loopback."""

    def __init__(self, listener: socket.socket, context: ssl.SSLContext, port: int, capacity: int) -> None:
        self.clients: dict[int, str] = {}  # each client's address, by the port that the server sees
        self._listener, self.context, self._port = listener, context, port
        self._room = asyncio.Semaphore(capacity)
        self._loop = asyncio.new_event_loop()
        self._accepting = self._loop.create_task(self._accept())
        self._thread = threading.Thread(target=self._run, name="web TLS", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """End every connection, and free the port."""
        self._loop.call_soon_threadsafe(self._accepting.cancel)
        self._thread.join()

    def _run(self) -> None:
        with self._listener, suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._accepting)
        self._loop.run_until_complete(asyncio.sleep(0))  # lets the aborted connections close
        self._loop.close()

    async def _accept(self) -> None:
        self._listener.setblocking(False)
        async with asyncio.TaskGroup() as connections:
            while True:
                await self._room.acquire()
                try:
                    client, address = await self._loop.sock_accept(self._listener)
                except OSError:  # such as no descriptor to spare
                    await asyncio.sleep(0.1)
                    self._room.release()
                else:
                    connections.create_task(self._serve(client, address[0]))

    async def _serve(self, client: socket.socket, address: str) -> None:
        try:
            with suppress(OSError, ValueError):
                async with asyncio.timeout(limits.WEB_TIMEOUT_SECONDS):
                    await self._wait_readable(client)
                    if client.recv(1, socket.MSG_PEEK) != TLS_HANDSHAKE:
                        request = await self._loop.sock_recv(client, limits.WEB_HEADER_BYTES)
                        return await self._loop.sock_sendall(client, _redirection(request))
                    reader = asyncio.StreamReader()
                    transport, protocol = await self._loop.connect_accepted_socket(
                        lambda: asyncio.StreamReaderProtocol(reader), client, ssl=self.context
                    )
                try:
                    writer = asyncio.StreamWriter(transport, protocol, reader, self._loop)
                    await self._relay(reader, writer, address)
                finally:
                    with suppress(AttributeError):  # Debian 12's Python, once the client has gone
                        transport.abort()
                    await asyncio.sleep(0)  # lets the transport release the socket
        except Exception:  # whatever it was, it must not end the other connections and the listener
            log.debug("a connection from %s failed", address, exc_info=True)
        finally:
            client.close()
            self._room.release()

    async def _wait_readable(self, client: socket.socket) -> None:
        is_readable = asyncio.Event()
        self._loop.add_reader(client, is_readable.set)
        try:
            await is_readable.wait()
        finally:
            self._loop.remove_reader(client)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, address: str) -> None:
        """Copy both ways until the server closes, as it does when a connection is idle or too slow."""
        answers, requests = await asyncio.open_connection("127.0.0.1", self._port)
        self.clients[port := requests.get_extra_info("sockname")[1]] = address
        sending = self._loop.create_task(_copy(reader, requests))
        try:
            await _copy(answers, writer)
            await asyncio.wait_for(writer.wait_closed(), limits.WEB_TIMEOUT_SECONDS)
        finally:
            sending.cancel()
            requests.transport.abort()
            del self.clients[port]


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await reader.read(CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
    writer.close()


def _redirection(request: bytes) -> bytes:
    path = re.match(rb"\w+ (/[!-~]*) ", request)
    host = re.search(rb"(?im)^host: *([\w.:\[\]-]+)\r?$", request)
    status = b"400 Bad Request"
    if path and host:
        status = b"307 Temporary Redirect\r\nLocation: https://%b%b" % (host[1], path[1])
    return b"HTTP/1.1 %b\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status
