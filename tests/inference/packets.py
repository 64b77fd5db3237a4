"""Runs a command in this network namespace, with every address routed to loopback, and counts its packets."""

import socket
import subprocess
import sys

ALL_PROTOCOLS = socket.htons(3)


def waiting(listener):
    count = 0
    try:
        while listener.recv(2048):
            count += 1
    except BlockingIOError:
        return count


def main(ip, *command):
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    subprocess.run([ip, "route", "add", "local", "default", "dev", "lo"], check=True)
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, ALL_PROTOCOLS) as listener:
        listener.bind(("lo", 0))
        subprocess.run(command, check=True)
        sent = waiting(listener)
        with socket.socket() as control:
            control.connect_ex(("127.0.0.1", 443))
        print(f"packets: {sent}; the listener works: {waiting(listener) > 0}")


if __name__ == "__main__":
    main(*sys.argv[1:])
