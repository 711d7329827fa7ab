"""ZMTP by hand, for peers that do what libzmq would not."""

import contextlib
import socket

from processes import DEADLINE
from relay import address_of


def zmtp_part(body, flags=0):
    return bytes([flags, len(body)]) + body


ZMTP_GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x01NULL").ljust(64, b"\0")
ZMTP_READY = zmtp_part(b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER", 4)
ZMTP_PING = zmtp_part(b"\x04PING\0\x01", 4)


def connect(server):
    family, address = address_of(server.url)
    raw = socket.socket(family)
    raw.settimeout(DEADLINE)
    raw.connect(address)
    return raw


def read_until(raw, wanted):
    received = b""
    while wanted not in received:
        more = raw.recv(1 << 16)
        assert more, f"hung up on before {wanted}"
        received += more
    return received


def shake_hands(raw):
    raw.sendall(ZMTP_GREETING + ZMTP_READY)
    read_until(raw, b"Socket-Type")


def read_to_end(raw):
    data = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while more := raw.recv(1 << 20):
            data += more
    return data
