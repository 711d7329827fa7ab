"""Following a view. Its topic gives each partition's part of a row, and may lose changes. So a
message only says which row to read again, and an error on the topic has every row read again."""
import contextlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ._consumer import ChannelError, Consumer
from ._errors import Closed, Timeout, Unknown, Unreachable
from ._resource import Resource
from ._waiting import DEFAULT_TIMEOUT, Deadline, async_twin, interruptible, retry

MOST_GATHERED = 10_000  # messages for one round of reads, so that a busy view still gives changes
ROWS_PER_READ = 50  # of a range, that cost about as much as reading one row by its key
SHORTEST_READ = 1.0  # seconds that a read is given, however soon the wait for changes ends
RETRY_PAUSE, FIRST_RECHECK = 0.1, 1.0


@dataclass(frozen=True)
class Row:
    key: bytes
    value: bytes
    number: int  # the value of a count or a sum
    time_ns: int  # of the last event that changed it


class KeyRange(NamedTuple):
    start: bytes
    end: bytes  # empty for no end

    @staticmethod
    def only(key: bytes) -> "KeyRange":
        return KeyRange(key, key + b"\0")

    def holds(self, key: bytes) -> bool:
        return self.start <= key and (not self.end or key < self.end)


class Rechecks:
    """A host that is lost may have a write under way, which is stored later and never announced.
    So after a gap all rows are read again and again, with pauses that double."""

    def __init__(self) -> None:
        self._pause = self._due = math.inf

    def restart(self) -> None:
        self._pause = FIRST_RECHECK
        self._due = time.monotonic() + self._pause

    def take_due(self) -> bool:
        if time.monotonic() < self._due:
            return False
        self._pause *= 2
        self._due = time.monotonic() + self._pause
        return True


Changes = dict[bytes, Row | None]


class Watch(Resource):
    """From View.watch. Iterating over it, with `for` or `async for`, gives all its rows by key at
    once, and then those whose value has changed, with None for one that is deleted. Changes in
    quick succession may appear as one. It ends when it is closed."""

    def __init__(self, subscribe: Callable[..., Consumer],
                 read: Callable[[KeyRange, float | None], Iterable[Row]], keys: KeyRange,
                 timeout: float | None) -> None:
        """Not for applications. It subscribes before it reads, so no change falls between."""
        stale: deque[bytes | None] = deque()  # keys to read again; None stands for all
        rechecks = self._rechecks = Rechecks()

        def on_error(error: ChannelError) -> None:
            stale.append(None)
            if error.kind == "gap":
                rechecks.restart()

        self._consumer = subscribe(patience=0, on_error=on_error)
        super().__init__(self._consumer._handle)
        self._read, self._keys, self._stale = read, keys, stale
        self._reading = threading.Lock()
        self._failing = False
        try:
            rows: Changes = {row.key: row for row in read(keys, timeout)}
        except BaseException:
            self.close()
            raise
        self._values = {key: row.value for key, row in rows.items() if row}
        self._ready = deque([rows])

    def next(self, timeout: float | None = None) -> Changes:
        """Waits for changes, or raises Timeout."""
        deadline = Deadline(timeout)
        while True:
            retry(self._await_news, deadline.left())
            if not self._ready:
                interruptible(self._refresh)(deadline)
            with contextlib.suppress(IndexError):
                return self._ready.popleft()
            self._check(deadline)

    async def next_async(self, timeout: float | None = None) -> Changes:
        deadline = Deadline(timeout)
        while True:
            await self._consumer._descriptor.retry(self._await_news, deadline.left())
            if not self._ready:
                await async_twin(self._refresh)(deadline)
            with contextlib.suppress(IndexError):
                return self._ready.popleft()
            self._check(deadline)

    def __iter__(self) -> "Watch":
        return self

    def __next__(self) -> Changes:
        try:
            return self.next()
        except Closed:
            if self.closed:
                raise StopIteration from None
            raise

    def __aiter__(self) -> "Watch":
        return self

    async def __anext__(self) -> Changes:
        try:
            return await self.next_async()
        except Closed:
            if self.closed:
                raise StopAsyncIteration from None
            raise

    def _check(self, deadline: Deadline) -> None:
        if not deadline.left():
            raise Timeout(f"{self._handle.name}: no change in time")

    def _take_message(self, ms: int) -> None:
        key = self._consumer._take(ms).key
        if self._keys.holds(key):
            self._stale.append(key)

    def _await_news(self, ms: int) -> None:
        if self._rechecks.take_due():
            self._stale.append(None)
        if self.closed or not (self._ready or self._stale):
            try:
                self._take_message(ms)
            except Timeout:
                if not (self._ready or self._stale):
                    raise

    def _refresh(self, deadline: Deadline) -> None:
        """Leaves its result in `_ready`, as its caller may have been cancelled or interrupted."""
        with self._reading:
            with contextlib.suppress(Timeout):
                for _ in range(MOST_GATHERED):
                    self._take_message(0)
            stale = {self._stale.popleft() for _ in range(len(self._stale))}
            try:
                found = self._read_again(
                    stale, min(max(deadline.left(), SHORTEST_READ), DEFAULT_TIMEOUT))
            except BaseException as error:
                self._stale.extend(stale)
                if not isinstance(error, Timeout | Unknown | Unreachable):
                    raise
                return self._note_failure(error)
            self._failing = False
            if changes := self._apply(found):
                self._ready.append(changes)

    def _read_again(self, stale: set[bytes | None], timeout: float) -> Changes:
        if not self._consumer.connected:  # changes after this read would not be heard
            raise Unreachable("it is not subscribed")
        keys = [key for key in stale if key is not None]
        if None in stale or len(keys) > 1 + len(self._values) // ROWS_PER_READ:
            keys, ranges = list(self._values), [self._keys]
        else:
            ranges = [KeyRange.only(key) for key in keys]
        found: Changes = dict.fromkeys(keys)
        found.update((row.key, row) for each in ranges for row in self._read(each, timeout))
        return found

    def _apply(self, found: Changes) -> Changes:
        changes = {key: row for key, row in found.items()
                   if self._values.get(key) != (row.value if row else None)}
        for key, row in changes.items():
            if row:
                self._values[key] = row.value
            else:
                del self._values[key]
        return changes

    def _note_failure(self, error: BaseException) -> None:
        if not self._failing:
            logging.getLogger("busker_bus").warning(
                "%s: cannot read the view, and keeps trying: %s", self._handle.name, error)
        self._failing = True
        time.sleep(RETRY_PAUSE)
