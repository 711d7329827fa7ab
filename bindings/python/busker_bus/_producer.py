"""Publishing to one address."""
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Mapping
from ctypes import POINTER, byref, c_uint64, c_void_p, pointer, sizeof
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ._closing import Losses
from ._errors import Error, Expectation, Failed, Full, Invalid, Timeout, Unknown
from ._handle import Handle
from ._library import lib
from ._resource import Resource
from ._structs import Lent, bsk_bytes, bsk_outcome, bsk_producer_stats, bsk_publish_options
from ._values import NO_OFFSET, Data, Headers, c_line, c_text, due_ns, lend, wait_ms
from ._waiting import DEFAULT_TIMEOUT, Descriptor, async_twin, interruptible, retry

OutcomeKind = Literal["acked", "failed", "unknown"]
OUTCOME_KINDS: tuple[OutcomeKind, ...] = ("acked", "failed", "unknown")


@dataclass(frozen=True)
class Outcome:
    """How the messages with these numbers ended. From a stream, `offset` is that of the first, and
    those of the rest follow it; it is None while they are delayed. For a `duplicate` it is that of
    the message which had the id first, and for a `conflict` that of the key's latest value."""
    kind: OutcomeKind
    numbers: range
    reason: str
    reply: bytes
    offset: int | None = None
    duplicate: bool = False  # acked, and not stored again
    conflict: bool = False  # failed by its `expect`

    def offset_of(self, number: int) -> int | None:
        """That of one of its messages."""
        place = self.numbers.index(number)
        return None if self.offset is None else self.offset + place


@dataclass(frozen=True)
class ProducerStats:
    published: int
    acked: int
    failed: int
    unknown: int
    backlog: int  # the channel's messages, from all producers, that no consumer has yet
    consumers: int
    max_payload_bytes: int
    connected: bool


def _expected_offset(expect: Expectation) -> int:
    if expect == "none":
        return NO_OFFSET
    if isinstance(expect, bool) or not isinstance(expect, int) or not 0 <= expect < NO_OFFSET:
        raise Invalid(f"expect: {expect!r} is not an offset or 'none'")
    return expect


def publish_options(key: Data, type: str, headers: Headers, expires: float | None,
                    position: Data = b"", id: Data | None = None, delay: float | None = None,
                    at: datetime | None = None, schedule: str | None = None,
                    expect: Expectation | None = None, delete: bool = False) -> bsk_publish_options:
    options = bsk_publish_options(sizeof(bsk_publish_options))
    if key:
        options.key = lend(key)
    if type:
        options.type = c_text(type)
    if headers:
        pairs = headers.items() if isinstance(headers, Mapping) else headers
        parts = [lend(part) for name, value in pairs for part in (name, value)]
        options.headers = (Lent * len(parts))(*parts)
        options.header_count = len(parts) // 2
    if expires is not None:
        options.expires_ms = wait_ms(expires) or 1
    if position:
        options.position = lend(position)
    if id is not None:
        options.id = lend(id)
        if not options.id.size:
            raise Invalid("an id is empty")
    if delay is not None:
        options.delay_ms = wait_ms(delay)
    if at is not None:
        options.at_ns = due_ns(at)
    if schedule is not None:
        options.schedule = c_text(schedule)
    if expect is not None:
        options.expect = pointer(c_uint64(_expected_offset(expect)))
    if delete:
        options.deletes = True
    return options


class Producer(Resource):
    """From Bus.producer. Leaving `with` flushes it, unless an exception is on its way. `close`
    does not wait: a topic's or a stream's messages are still sent, and a queue's jobs are
    withdrawn. Threads may share it."""

    def __init__(self, handle: Handle, bus: object, keeps_outcomes: bool, losses: Losses,
                 when_collected: Callable[[], object] | None = None) -> None:
        super().__init__(handle, bus, when_collected)
        self._descriptor = Descriptor(handle, lib.bsk_producer_fd)
        self._keeps_outcomes = keeps_outcomes
        self._reading = threading.RLock()
        self._losses = losses

    def publish(self, payload: Data = b"", *, key: Data = b"", type: str = "",
                headers: Headers = (), expires: float | None = None, position: Data = b"",
                id: Data | None = None, delay: float | None = None, at: datetime | None = None,
                schedule: str | None = None, expect: Expectation | None = None,
                delete: bool = False, timeout: float | None = None) -> int:
        """Gives the message's number once the window has taken it, or raises Full. It leaves with
        no further call. Bus.publish explains the options for streams."""
        options = publish_options(key, type, headers, expires, position, id, delay, at, schedule,
                                  expect, delete)
        return retry(self._publisher(payload, options), timeout)

    async def publish_async(self, payload: Data = b"", *, key: Data = b"", type: str = "",
                            headers: Headers = (), expires: float | None = None,
                            position: Data = b"", id: Data | None = None,
                            delay: float | None = None, at: datetime | None = None,
                            schedule: str | None = None, expect: Expectation | None = None,
                            delete: bool = False, timeout: float | None = None) -> int:
        options = publish_options(key, type, headers, expires, position, id, delay, at, schedule,
                                  expect, delete)
        return await self._descriptor.retry(self._publisher(payload, options), timeout)

    def publish_error(self, text: str, timeout: float | None = None) -> None:
        """Tells the channel's present consumers of an error. It takes a number, as a message."""
        retry(lambda ms: self._with_room(lib.bsk_publish_error, c_line(text), ms), timeout)

    publish_error_async = async_twin(publish_error)

    def flush(self, timeout: float | None = None) -> None:
        """Waits until every message has an outcome. Unless it keeps outcomes, it then raises
        Unknown or Failed if any since the last flush was not acked."""
        retry(self._flush, timeout)

    async def flush_async(self, timeout: float | None = None) -> None:
        await self._descriptor.retry(self._flush, timeout)

    def next_outcome(self, timeout: float | None = None) -> Outcome:
        """Takes the next outcome, in no set order, or raises Timeout."""
        self._need_outcomes()
        return retry(self._take_outcome, timeout)

    async def next_outcome_async(self, timeout: float | None = None) -> Outcome:
        self._need_outcomes()
        return await self._descriptor.retry(self._take_outcome, timeout)

    @interruptible
    def stats(self, timeout: float | None = DEFAULT_TIMEOUT) -> ProducerStats:
        """Asks the channel. With a timeout of 0, `backlog` and `consumers` are as last heard."""
        out = bsk_producer_stats()
        self._handle.use(lib.bsk_producer_get_stats, wait_ms(timeout), byref(out))
        return ProducerStats(*(getattr(out, f.name) for f in dataclasses.fields(ProducerStats)))

    stats_async = async_twin(stats)

    @property
    def position(self) -> bytes:
        """The last one stored under its name when it opened; empty if there was none."""
        def read(producer: c_void_p) -> bytes:
            out = bsk_bytes()
            lib.bsk_producer_position(producer, 0, byref(out))
            return out.copy()

        return self._handle.use(read)

    def fileno(self) -> int:
        """For other event loops: readable while an outcome waits, and when room follows Full."""
        return self._descriptor.fileno()

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        with contextlib.closing(self):
            if kind is None and not self.closed:
                self.flush()

    async def __aexit__(self, kind: object, error: object, trace: object) -> None:
        with contextlib.closing(self):
            if kind is None and not self.closed:
                await self.flush_async()

    def _publisher(self, payload: Data, options: bsk_publish_options) -> Callable[[int], int]:
        number, lent = c_uint64(), lend(payload)
        options.number = pointer(number)

        def attempt(ms: int) -> int:
            self._with_room(lib.bsk_publish, lent, byref(options), ms)
            return number.value

        return attempt

    def _with_room(self, publish: Callable[..., object], *arguments: object) -> None:
        try:
            self._handle.use(publish, *arguments)
        except Full:
            self._tally_outcomes()  # unread replies take room
            raise

    def _flush(self, ms: int) -> None:
        self._await_outcomes(ms)
        if error := self._losses.error():
            raise error

    def _await_outcomes(self, ms: int) -> None:
        try:
            self._handle.use(lib.bsk_producer_flush, ms)
        except (Failed, Unknown):
            pass  # the outcomes say the same, with those that were read before
        finally:
            self._tally_outcomes()

    def _tally_outcomes(self) -> None:
        if self._keeps_outcomes:
            return
        with contextlib.suppress(Error), self._reading:
            while True:
                outcome = self._take_outcome(0)
                if outcome.kind != "acked":
                    self._losses.add(self._handle.name, outcome.kind, len(outcome.numbers),
                                     outcome.reason)

    def _need_outcomes(self) -> None:
        if not self._keeps_outcomes:
            raise Invalid(f"{self._handle.name}: open it with keep_outcomes=True to read them")

    def _take_outcome(self, ms: int) -> Outcome:
        if not self._reading.acquire(timeout=ms / 1000):
            raise Timeout(f"{self._handle.name}: no outcome in time")
        try:
            return self._handle.use(_read_outcome, ms)
        finally:
            self._reading.release()


def _read_outcome(producer: c_void_p, ms: int) -> Outcome:
    out = POINTER(bsk_outcome)()
    lib.bsk_next_outcome(producer, ms, byref(out))
    outcome = out.contents
    first, offset = outcome.first, outcome.offset
    return Outcome(OUTCOME_KINDS[outcome.kind], range(first, first + outcome.count),
                   outcome.reason.decode(errors="replace"), outcome.reply.copy(),
                   None if offset == NO_OFFSET else offset, outcome.duplicate, outcome.conflict)
