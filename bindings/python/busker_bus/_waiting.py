"""Waiting so that Ctrl-C and cancelling work. Python handles no signal during a foreign call, so a
wait that can be repeated is cut into slices, and one that cannot is left to another thread."""
import asyncio
import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

from ._errors import Closed, Full, Timeout
from ._handle import Handle

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_TIMEOUT = 30.0
SLICE_MS = 100
TURN = 64  # results that a task takes without a wait, before the loop's others get a turn


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        self._end = math.inf if timeout is None else time.monotonic() + timeout

    def left(self) -> float:
        return max(0, self._end - time.monotonic())

    def slice_ms(self) -> int:
        return math.ceil(min(SLICE_MS, self.left() * 1000))


def retry(attempt: Callable[[int], T], timeout: float | None) -> T:
    """Repeats attempt(ms) while it finds no news or no room."""
    try:
        return attempt(0)
    except (Timeout, Full):
        deadline = Deadline(timeout)
    while True:
        try:
            return attempt(deadline.slice_ms())
        except (Timeout, Full):
            if not deadline.left():
                raise


class Descriptor:
    """A handle's descriptor, for the tasks of one event loop."""

    def __init__(self, handle: Handle, getter: Any) -> None:
        self.fileno = functools.partial(handle.descriptor, getter)
        self._handle = handle
        self._copy = -1  # the loop watches this, as the handle may close meanwhile
        self._waiters: set[asyncio.Future[None]] = set()
        self._turn = 0

    async def retry(self, attempt: Callable[[int], T], timeout: float | None) -> T:
        """Repeats attempt(0) whenever there may be news. Cancelling it loses nothing."""
        self._turn = (self._turn + 1) % TURN
        if not self._turn:
            await asyncio.sleep(0)
        deadline, waited = Deadline(timeout), False
        while True:
            try:
                return attempt(0)
            except (Timeout, Full):
                if not deadline.left():
                    raise
            if waited:  # it may stay readable with news for someone else
                await asyncio.sleep(0.001)
            with contextlib.suppress(Closed):  # the next attempt says what that means
                await self._readable(deadline.slice_ms() / 1000)
            waited = True

    async def _readable(self, timeout: float) -> None:
        loop = asyncio.get_running_loop()
        if not self._waiters:
            self._copy = self._handle.use(lambda _: os.dup(self.fileno()))
            loop.add_reader(self._copy, lambda: _wake(*self._waiters))
        waiter = loop.create_future()
        timer = loop.call_later(timeout, _wake, waiter)
        self._waiters.add(waiter)
        try:
            await waiter
        finally:
            timer.cancel()
            self._waiters.remove(waiter)
            if not self._waiters:
                loop.remove_reader(self._copy)
                os.close(self._copy)


def _wake(*waiters: asyncio.Future[None]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)


def _in_thread(work: Callable[[], T]) -> Future[T]:
    """Not an executor, whose threads the interpreter would wait for at exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="busker", daemon=True).start()
    return future


def interruptible(blocking: Callable[P, T]) -> Callable[P, T]:
    """After Ctrl-C the work goes on to its own timeout, and its result is dropped."""
    @functools.wraps(blocking)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if threading.current_thread() is not threading.main_thread():
            return blocking(*args, **kwargs)
        return _in_thread(lambda: blocking(*args, **kwargs)).result()

    return wrapper


def async_twin(blocking: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """For a wait that no descriptor ends. Cancelling is as Ctrl-C is for `interruptible`."""
    @functools.wraps(blocking)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(_in_thread(lambda: blocking(*args, **kwargs)))

    return twin
