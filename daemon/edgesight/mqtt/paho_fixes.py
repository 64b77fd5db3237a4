"""Every use of paho's internals. Each says why no public API will do."""

from paho.mqtt.client import Client
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes

UNSPECIFIED_ERROR = 0x80
PUBACK_ERRORS = (0x83, 0x87, 0x90, 0x91, 0x97, 0x99)  # the others that MQTT 5 allows in a PUBACK


class FixedClient(Client):
    """paho's client, with a ping and three fixes."""

    largest_packet: int  # an incoming packet is cut short at about this size
    puback_code: int | None = None  # of the latest PUBACK, as the broker sent it

    def ping(self) -> None:
        """Send a PINGREQ. paho waits a whole keep-alive, and a shorter one would hasten the will too."""
        self._send_pingreq()

    def _packet_handle(self) -> MQTTErrorCode:
        """Accept any error in a PUBACK. paho hangs up, before any callback, on Mosquitto's "too large"."""
        if self._in_packet["command"] == PacketTypes.PUBACK << 4:
            packet = self._in_packet["packet"]
            self.puback_code = packet[2] if len(packet) > 2 else None
            if (self.puback_code or 0) > UNSPECIFIED_ERROR and self.puback_code not in PUBACK_ERRORS:
                packet[2] = UNSPECIFIED_ERROR
        return super()._packet_handle()

    def _sock_recv(self, bufsize: int) -> bytes:
        """Cut an incoming packet short, since paho would hold up to 256 MB.

        MQTT 3.1.1 has no maximum packet size. With MQTT 5's, the broker drops a message without telling
        either end, so its sender would get no refusal.
        """
        del self._in_packet["packet"][self.largest_packet :]
        return super()._sock_recv(min(bufsize, self.largest_packet))

    def _sock_send(self, buf: bytes | bytearray) -> int:
        """Report a half-sent WebSocket frame as blocked. It counts as 0 bytes, on which paho drops it."""
        if not (sent := super()._sock_send(buf)):
            raise BlockingIOError
        return sent
