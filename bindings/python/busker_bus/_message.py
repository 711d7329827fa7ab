"""A message that a consumer has taken."""
import math
from contextlib import AbstractContextManager
from ctypes import byref, c_size_t, c_void_p
from time import monotonic
from typing import Any

from ._errors import Closed, Invalid, Unreachable
from ._handle import Handle
from ._library import ack, failure, get_parts, lib
from ._parts import PartsBuffer, unpack_parts
from ._structs import bsk_header
from ._values import FOREVER, Data, c_line, lend, wait_ms


def headers_of(next_header: Any, source: object) -> tuple[tuple[str, str], ...]:
    cursor, header, found = c_size_t(), bsk_header(), []
    while next_header(source, byref(cursor), byref(header)):
        found.append((header.name.text(), header.value.text()))
    return tuple(found)


def _refused(code: int) -> bool:
    """False if the code means that nothing was settled. Any other code is raised."""
    if code not in (Unreachable.code, Closed.code):
        raise failure(code)
    return False


def _on_delivery(consumer: c_void_p, function: Any, *arguments: object) -> bool:
    """A delivery is valid only while its consumer is."""
    code = function(*arguments)
    return not code or _refused(code)


class Message:
    """Its fields are copies, which outlive it. Absent ones are empty. `sender` is the broker's
    name for the publisher's key, and `producer` the name that the publisher gave itself.

    Only a stream's has an `offset`, a `time_ns`, an `id`, `is_deletion` and a `stream_identity`.
    That and the offset name it for good: no other message has both, even after a restore.

    One from a queue or a group must be settled, once: by `ack`, `nack`, `give_up` or `postpone`, or
    by leaving `with message:`. That works through a broken link, and an ack counts even after the
    deadline. These give False if they settle nothing: the consumer was closed or refused, or its
    group has been moved, removed or restored. On any other message they do nothing."""

    __slots__ = ("payload", "key", "type", "headers", "attempt", "offset", "time_ns", "id",
                 "is_deletion", "stream_identity", "_address", "_sender", "_producer", "_expiry",
                 "_delivery", "_consumer", "_handle", "_lock")
    payload: bytes
    key: bytes
    type: str
    headers: tuple[tuple[str, str], ...]
    attempt: int
    offset: int
    time_ns: int
    id: bytes
    is_deletion: bool
    stream_identity: int
    _address: bytes
    _sender: bytes
    _producer: bytes
    _expiry: float
    # The delivery's pointer, until it is settled. Whoever pops it has it, so an ack needs no lock.
    _delivery: list[int | None]
    _consumer: object  # which would close if it were collected
    _handle: Handle
    # Held while `extend` has borrowed the pointer. None if the message needs no settling.
    _lock: AbstractContextManager[Any] | None

    @property
    def address(self) -> str:
        return self._address.decode()

    @property
    def sender(self) -> str:
        return self._sender.decode()

    @property
    def producer(self) -> str:
        return self._producer.decode(errors="replace")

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
        lent = None if reply is None else byref(lend(reply))
        handle = self._handle
        try:
            delivery = self._delivery.pop()
        except IndexError:
            return self._tell(True, ack, lent)
        try:  # Handle.use, written out
            handle.users.add(self)
            if handle.closed:
                return False
            code = ack(delivery, lent)
            return not code or _refused(code)
        finally:
            handle.users.discard(self)
            if handle.closed:
                handle.destroy_if_unused()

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
            try:
                delivery = self._delivery.pop()
            except IndexError:
                raise Invalid(f"{self.address}: the message is settled already") from None
            try:
                return self._handle.use(_on_delivery, function, delivery, *arguments)
            except Closed:
                return False
            finally:
                if not settles:
                    self._delivery.append(delivery)

    def _is_unsettled(self) -> bool:
        if self._delivery or not self._lock:
            return bool(self._delivery)
        with self._lock:
            return bool(self._delivery)

    def __enter__(self) -> "Message":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Acks it, or fails it with the exception, which goes on. Ctrl-C and cancelling are no
        fault of the message's, so it stays held until the consumer closes."""
        if not self._is_unsettled():
            return
        if error is None:
            self.ack()
        elif isinstance(error, Exception):
            self.nack(f"{error.__class__.__name__}: {error}")

    def __repr__(self) -> str:
        return f"<Message {self.address} {self.payload[:40]!r}{'...' * (len(self.payload) > 40)}>"


def read_message(buffer: PartsBuffer, consumer: object, handle: Handle,
                 lock: AbstractContextManager[Any] | None) -> Message:
    """Copies the buffer's delivery. With no lock it needs no settling, and the caller releases it.
    This is not Message.__init__, as Python calls a plain function faster."""
    message, parts = Message(), buffer.parts
    get_parts(buffer.delivery, buffer.parts_out)  # fails only for a wrong size
    (payload_size, key_size, type_size, message.attempt, has_headers, message.offset,
     message.time_ns, id_size, message.is_deletion, left_ms,
     message.stream_identity) = unpack_parts(buffer.memory)
    message.payload = buffer.payload[:payload_size]
    message.key = buffer.key[:key_size] if key_size else b""
    message.type = buffer.type[:type_size].decode(errors="replace") if type_size else ""
    message.id = buffer.id[:id_size] if id_size else b""
    message.headers = headers_of(lib.bsk_next_header, buffer.delivery) if has_headers else ()
    message._address = parts.address
    message._sender = parts.sender_name
    message._producer = parts.producer_name
    message._expiry = math.inf if left_ms == FOREVER else monotonic() + left_ms / 1000
    message._delivery = [] if lock is None else [buffer.delivery.value]
    message._consumer = consumer
    message._handle = handle
    message._lock = lock
    return message
