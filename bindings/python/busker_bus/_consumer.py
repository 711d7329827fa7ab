"""Receiving from one address or pattern."""
import contextlib
import logging
import threading
from collections.abc import Callable
from ctypes import POINTER, byref, c_int64, c_void_p
from dataclasses import dataclass
from time import monotonic
from typing import Literal

from ._errors import Closed, Error, Timeout
from ._handle import Handle
from ._library import ack, failure, lib, next_at_once
from ._message import Message, read_message
from ._parts import PartsBuffer
from ._resource import Resource
from ._structs import bsk_channel_error
from ._waiting import DEFAULT_TIMEOUT, Descriptor, async_twin, retry

ErrorKind = Literal["published", "messages_lost", "gap", "errors_lost", "refused", "denied",
                    "overdue", "other"]
ERROR_KINDS: dict[int, ErrorKind] = {
    0: "published", 1: "messages_lost", 2: "gap", 3: "errors_lost", 4: "refused", 5: "denied",
    6: "overdue"}

ERRORS_EVERY = 0.05  # seconds, while messages keep coming
NO_WAIT = c_int64(0)


@dataclass(frozen=True)
class ChannelError:
    """News of trouble on the channel, after which the consumer goes on unless it was refused."""
    kind: ErrorKind
    count: int  # of the messages or errors lost, or of the messages overdue
    address: str
    text: str


def log_error(error: ChannelError) -> None:
    if error.kind != "denied":  # the library has said so
        logging.getLogger("busker_bus").warning("%s: %s", error.address, error.text)


class Consumer(Resource):
    """From Bus.consumer. Iterating over it, with `for` or `async for`, gives its messages until it
    is closed or drained, or has given its `limit`. Threads may share it."""

    def __init__(self, handle: Handle, bus: object, settles: bool, limit: int | None,
                 on_error: Callable[[ChannelError], object]) -> None:
        super().__init__(handle, bus)
        self._descriptor = Descriptor(handle, lib.bsk_consumer_fd)
        self._settling = threading.RLock() if settles else None
        self._limit, self._taken = limit, 0
        self._drained = False
        self._on_error = on_error
        self._reading_errors = threading.RLock()
        self._errors_due = 0.0
        self._buffers: list[PartsBuffer] = []  # those that no thread is using

    def next(self, timeout: float | None = None) -> Message:
        """Takes the next message, or raises Timeout."""
        return retry(self._take, timeout)

    async def next_async(self, timeout: float | None = None) -> Message:
        return await self._descriptor.retry(self._take, timeout)

    def flush(self, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Waits until the channel has applied every ack so far; a group has then synced them.
        It waits through a broken link. Raises Unknown, once, if some can never be confirmed, as
        the group has been moved, removed or restored."""
        retry(self._flush, timeout)

    flush_async = async_twin(flush)

    def drain(self) -> None:
        """For a worker that is about to stop: returns the messages that it has not taken, and ends
        its iteration. What it has taken it can still settle. Any thread may call it, or a signal
        handler."""
        self._drained = True
        with contextlib.suppress(Closed):
            self._handle.use(lib.bsk_consumer_drain)

    @property
    def connected(self) -> bool:
        return bool(self._handle.use(lib.bsk_consumer_is_connected))

    def fileno(self) -> int:
        """For other event loops: readable while `next(0)` has a message, or an error to report."""
        return self._descriptor.fileno()

    def close(self) -> None:
        """Messages that were not settled go to other consumers. The last acks are still sent,
        through a broken link too, and closing the bus waits until they are confirmed."""
        try:
            self._report_errors()
        finally:
            super().close()

    def __iter__(self) -> "Consumer":
        return self

    def __next__(self) -> Message:
        if self._taken != self._limit:
            try:  # the usual case, with no layers between
                return self._take(0)
            except Timeout:
                pass
            except Closed:
                if not self._has_ended():
                    raise
        if message := retry(self._take_unless_ended, None):
            return message
        raise StopIteration

    def __aiter__(self) -> "Consumer":
        return self

    async def __anext__(self) -> Message:
        if message := await self._descriptor.retry(self._take_unless_ended, None):
            return message
        raise StopAsyncIteration

    def _flush(self, ms: int) -> None:
        self._handle.use(lib.bsk_consumer_flush, ms)

    def _take_unless_ended(self, ms: int) -> Message | None:
        try:
            return None if self._taken == self._limit else self._take(ms)
        except Closed:
            if self._has_ended():
                return None
            raise

    def _has_ended(self) -> bool:
        return self.closed or self._drained

    def _take(self, ms: int) -> Message:
        """One at a time: taking a message starts its deadline, sets the pace of prefetching, and
        puts it beyond a recall."""
        handle, buffers = self._handle, self._buffers
        if self._drained:
            raise Closed(f"{handle.name} is drained")
        if monotonic() >= self._errors_due:
            self._report_errors()
        try:
            buffer = buffers.pop()
        except IndexError:
            buffer = PartsBuffer()
        try:
            try:  # Handle.use, written out
                handle.users.add(buffer)
                if handle.closed:
                    raise handle.closed_error()
                code = (lib.bsk_next(handle.pointer, ms, buffer.delivery_out) if ms else
                        next_at_once(handle.pointer, NO_WAIT, buffer.delivery_out))
                if code:
                    raise failure(code)
                self._taken += 1
                message = read_message(buffer, self, handle, self._settling)
                if self._settling is None:
                    ack(buffer.delivery, None)
                return message
            finally:
                handle.users.discard(buffer)
                buffers.append(buffer)
                if handle.closed:
                    handle.destroy_if_unused()
        except Error:
            self._report_errors()
            raise

    def _report_errors(self) -> None:
        self._errors_due = monotonic() + ERRORS_EVERY
        while error := self._next_error():
            self._on_error(error)

    def _next_error(self) -> ChannelError | None:
        with contextlib.suppress(Error), self._reading_errors:
            return self._handle.use(_read_error)
        return None


def _read_error(consumer: c_void_p) -> ChannelError:
    out = POINTER(bsk_channel_error)()
    lib.bsk_next_error(consumer, 0, byref(out))
    error = out.contents
    return ChannelError(ERROR_KINDS.get(error.kind, "other"), error.count, error.address.decode(),
                        error.text.decode(errors="replace"))
