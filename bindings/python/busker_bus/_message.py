"""A message that a consumer has taken."""
import math
from contextlib import AbstractContextManager
from ctypes import byref, c_size_t, c_void_p, sizeof
from time import monotonic
from typing import Any

from ._errors import Closed, Invalid, Unreachable
from ._handle import Handle
from ._library import failure, lib
from ._structs import bsk_delivery_parts, bsk_header
from ._values import FOREVER, Data, c_line, lend, wait_ms

PARTS_SIZE = sizeof(bsk_delivery_parts)


def headers_of(next_header: Any, source: object) -> tuple[tuple[str, str], ...]:
    cursor, header, found = c_size_t(), bsk_header(), []
    while next_header(source, byref(cursor), byref(header)):
        found.append((header.name.text(), header.value.text()))
    return tuple(found)


def _on_delivery(consumer: c_void_p, function: Any, *arguments: object) -> None:
    """A delivery is valid only while its consumer is."""
    if code := function(*arguments):
        raise failure(code)


class Message:
    """Its fields are copies, which outlive it. Absent ones are empty. `sender` is the broker's
    name for the publisher's key, and `producer` the name that the publisher gave itself.

    Only a stream's has an `offset`, a `time_ns`, an `id`, `is_deletion` and a `stream_identity`.
    That and the offset name it for good: no other message has both, even after a restore.

    One from a queue or a group must be settled, once: by `ack`, `nack`, `give_up` or `postpone`, or
    by leaving `with message:`. That works through a broken link, and an ack counts even after the
    deadline. These give False if they settle nothing: the consumer was closed or refused, or its
    group has been moved, removed or restored. On any other message they do nothing."""

    __slots__ = ("payload", "key", "type", "headers", "address", "attempt", "offset", "time_ns",
                 "id", "is_deletion", "stream_identity", "sender", "producer", "_expiry",
                 "_delivery", "_consumer", "_handle", "_lock")

    def __init__(self, delivery: c_void_p, consumer: object, handle: Handle,
                 lock: AbstractContextManager[Any] | None) -> None:
        """Not for applications. With no lock it needs no settling, and the caller releases it."""
        parts = bsk_delivery_parts(PARTS_SIZE)
        lib.bsk_delivery_get_parts(delivery, byref(parts))  # fails only for a wrong size
        self.payload: bytes = parts.payload.copy()
        self.key: bytes = parts.key.copy() if parts.key.size else b""
        self.type: str = parts.type.text() if parts.type.size else ""
        self.headers = headers_of(lib.bsk_next_header, delivery) if parts.has_headers else ()
        self.address: str = parts.address.decode()
        self.attempt: int = parts.attempt
        self.time_ns: int = parts.time_ns
        if self.time_ns:
            self.offset: int = parts.offset
            self.stream_identity: int = parts.stream_identity
            self.id: bytes = parts.id.copy() if parts.id.size else b""
            self.is_deletion: bool = parts.is_deletion
        else:  # each read of a field is dear
            self.offset, self.stream_identity, self.id, self.is_deletion = 0, 0, b"", False
        left_ms = parts.expires_in_ms
        self._expiry: float = math.inf if left_ms == FOREVER else monotonic() + left_ms / 1000
        self.sender: str = parts.sender_name.decode()
        name = parts.producer_name
        self.producer: str = name.decode(errors="replace") if name else ""
        self._delivery: c_void_p | None = delivery if lock else None
        self._consumer = consumer  # which would close if it were collected
        self._handle = handle
        self._lock = lock

    @property
    def text(self) -> str:
        """The payload, decoded as UTF-8."""
        return self.payload.decode()

    @property
    def expires_in(self) -> float:
        """The seconds left: 0 once it has expired, and math.inf if it never does."""
        return max(self._expiry - monotonic(), 0.0)

    def header(self, name: str) -> str | None:
        """The first value under that name."""
        return next((value for each, value in self.headers if each == name), None)

    def ack(self, reply: Data | None = None) -> bool:
        """The reply goes to a queue's producer."""
        return self._tell(True, lib.bsk_ack, None if reply is None else byref(lend(reply)))

    def nack(self, reason: str = "", *, delay: float | None = None) -> bool:
        """Fails it. A group retries it after `delay`, or else after its own backoff."""
        if delay is None:
            return self._tell(True, lib.bsk_nack, c_line(reason))
        return self._tell(True, lib.bsk_nack_after, c_line(reason), wait_ms(delay))

    def give_up(self, reason: str = "") -> bool:
        """Fails it with no retry."""
        return self._tell(True, lib.bsk_give_up, c_line(reason))

    def postpone(self, delay: float) -> bool:
        """Gives it back with no attempt spent, to be offered again after `delay`."""
        return self._tell(True, lib.bsk_postpone, wait_ms(delay))

    def extend(self, seconds: float | None = None) -> bool:
        """Moves its deadline to that long from now; by default, the consumer's `deadline`."""
        return self._tell(False, lib.bsk_extend, 0 if seconds is None else wait_ms(seconds) or 1)

    def _tell(self, settles: bool, function: Any, *arguments: object) -> bool:
        if not self._lock:
            return True
        with self._lock:
            delivery = self._delivery
            if not delivery:
                raise Invalid(f"{self.address}: the message is settled already")
            if settles:
                self._delivery = None
            try:
                self._handle.use(_on_delivery, function, delivery, *arguments)
            except (Unreachable, Closed):
                return False
        return True

    def __enter__(self) -> "Message":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Acks it, or fails it with the exception, which goes on. Ctrl-C and cancelling are no
        fault of the message's, so it stays held until the consumer closes."""
        if self._delivery and error is None:
            self.ack()
        elif self._delivery and isinstance(error, Exception):
            self.nack(f"{error.__class__.__name__}: {error}")

    def __repr__(self) -> str:
        return f"<Message {self.address} {self.payload[:40]!r}{'...' * (len(self.payload) > 40)}>"
