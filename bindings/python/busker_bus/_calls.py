"""Calls and single publishes, which each wait for one outcome. The library's own waits for these
could not be interrupted."""
import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass

from ._closing import Losses
from ._errors import Conflict, Error, Failed, Timeout, Unknown
from ._handle import Handle
from ._library import lib
from ._producer import Outcome, Producer, publish_options
from ._structs import bsk_publish_options
from ._values import Data, Headers, c_text, wait_ms
from ._waiting import Deadline, retry

KEPT_LINES = 32
EXPIRY_MARGIN = 0.05  # seconds, so that its caller has stopped waiting when a call expires


@dataclass(frozen=True)
class Ack:
    """From Bus.publish. `offset` is the message's place in its stream; for a `duplicate`, that of
    the message which had its id first. It is None on a topic or a queue, and while it is delayed.
    """
    offset: int | None
    duplicate: bool


class Request:
    def __init__(self, address: str, payload: Data, options: bsk_publish_options,
                 timeout: float | None) -> None:
        self.address, self.payload, self.options = address, payload, options
        self.deadline = Deadline(timeout)
        self.number = 0  # once its producer has taken it

    def ack_in(self, outcome: Outcome) -> Ack:
        return Ack(outcome.offset_of(self.number), outcome.duplicate)

    def check(self, outcome: Outcome) -> Outcome:
        """Raises unless it is an ack."""
        if outcome.kind == "acked":
            return outcome
        if outcome.conflict:
            conflict = Conflict(f"{self.address}: {outcome.reason}")
            offset = outcome.offset_of(self.number)
            conflict.offset = "none" if offset is None else offset
            raise conflict
        if not self.deadline.left():
            raise self.overdue()
        raise (Failed if outcome.kind == "failed" else Unknown)(outcome.reason)

    def overdue(self) -> Timeout:
        return Timeout(f"{self.address}: no {'reply' if self.options.call else 'outcome'} in time")


def call_request(address: str, payload: Data, key: Data, type: str, headers: Headers,
                 timeout: float | None) -> Request:
    expires = None if timeout is None else timeout + EXPIRY_MARGIN
    options = publish_options(key, type, headers, expires)
    options.call = True
    options.call_timeout_ms = wait_ms(expires)
    return Request(address, payload, options, timeout)


class Line(Producer):
    """A producer for calls: those of one thread, or of all the tasks of one loop."""

    def __init__(self, bus: Handle, address: str) -> None:
        super().__init__(bus.open(address, lib.bsk_producer_open, lib.bsk_producer_abandon,
                                  c_text(address), None, 0), None, True, Losses())
        self.tasks = 0  # that are making calls on it
        self._waiting: dict[int, asyncio.Future[Outcome]] = {}
        self._reader: asyncio.Task[None] | None = None

    def call(self, request: Request) -> Outcome:
        request.number = retry(self._sender(request), request.deadline.left())
        try:
            return request.check(self.next_outcome(request.deadline.left()))
        except Timeout:
            raise request.overdue() from None

    async def call_async(self, request: Request) -> Outcome:
        number = await self._descriptor.retry(self._sender(request), request.deadline.left())
        request.number = number
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        self._reader = self._reader or asyncio.create_task(self._hand_out_outcomes())
        try:
            async with asyncio.timeout(request.deadline.left()):
                return request.check(await answer)
        except TimeoutError:
            raise request.overdue() from None
        finally:
            del self._waiting[number]
            if not self._waiting:
                self._reader.cancel()
                self._reader = None

    def _sender(self, request: Request) -> Callable[[int], int]:
        return self._publisher(request.payload, request.options)

    async def _hand_out_outcomes(self) -> None:
        try:
            while True:
                outcome = await self.next_outcome_async()
                for answer in map(self._waiting.get, outcome.numbers):
                    if answer and not answer.done():
                        answer.set_result(outcome)
        except (Error, OSError) as error:
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_exception(error)


class Calls:
    """Keeps the lines last used, unless their calls went wrong. One that is let go closes when its
    last call ends, which takes any undelivered ones off the queue."""

    def __init__(self, bus: Handle) -> None:
        self._bus = bus
        self._lock = threading.RLock()
        self._kept: dict[tuple[str, object], Line] = {}  # by address and user, oldest first

    def call(self, request: Request) -> Outcome:
        place = request.address, threading.get_ident()
        line = self._take(place) or Line(self._bus, request.address)
        try:
            outcome = line.call(request)
        except Conflict:  # nothing is wrong with the line, and the caller will likely try again
            self._keep(place, line)
            raise
        except BaseException:
            line.close()
            raise
        self._keep(place, line)
        return outcome

    async def call_async(self, request: Request) -> Outcome:
        place = request.address, asyncio.get_running_loop()
        line = self._take(place) or Line(self._bus, request.address)
        self._keep(place, line)
        line.tasks += 1
        try:
            return await line.call_async(request)
        except BaseException as error:
            if self._kept.get(place) is line and not isinstance(error, Conflict):
                self._take(place)
            raise
        finally:
            line.tasks -= 1
            if not line.tasks and self._kept.get(place) is not line:
                line.close()

    def _take(self, place: tuple[str, object]) -> Line | None:
        with self._lock:
            return self._kept.pop(place, None)

    def _keep(self, place: tuple[str, object], line: Line) -> None:
        with self._lock:
            self._kept[place] = line
            if len(self._kept) > KEPT_LINES:
                del self._kept[next(iter(self._kept))]
