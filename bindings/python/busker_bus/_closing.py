"""What closing a bus must wait for, and what it must report.

The library finishes sending to topics and streams by itself, and counts what is lost. Two things
are left for this module. Closing a queue's producer withdraws its jobs, so they are awaited first.
And the library takes an outcome that this package has read for one that the program knows of."""
import contextlib
import os
import threading
import time
from collections import Counter
from ctypes import byref, c_void_p

from ._errors import Closed, Error, Failed, Timeout, Unknown
from ._handle import Handle
from ._library import lib
from ._structs import bsk_producer_stats

# Seconds with no outcome: while a queue has a consumer, and while it has none or no broker.
PATIENCE, PATIENCE_ALONE = 30.0, 5.0


class Losses:
    """Messages that were not acked, and that the program has not been told of."""

    def __init__(self) -> None:
        # By address and kind. No lock, as a signal handler may close the producer.
        self._counts: Counter[tuple[str, str]] = Counter()
        self._reasons: dict[tuple[str, str], str] = {}

    def add(self, address: str, kind: str, count: int, reason: str) -> None:
        self._reasons.setdefault((address, kind), reason)
        self._counts[address, kind] += count

    def move_to(self, other: "Losses") -> None:
        for (address, kind), (count, reason) in self._take().items():
            other.add(address, kind, count, reason)

    def error(self) -> Error | None:
        """After this the program has been told."""
        found = self._take()
        text = "; ".join(f"{address}: {count} {kind}, the first because: {reason}"
                         for (address, kind), (count, reason) in found.items())
        unknown = any(kind == "unknown" for _, kind in found)
        return (Unknown if unknown else Failed)(text) if found else None

    def _take(self) -> dict[tuple[str, str], tuple[int, str]]:
        counts, self._counts = self._counts, Counter()
        return {key: (count, self._reasons.pop(key, "")) for key, count in counts.copy().items()}


def raise_together(*losses: Error | None) -> None:
    if errors := [error for error in losses if error]:
        unknown = any(isinstance(error, Unknown) for error in errors)
        raise (Unknown if unknown else Failed)("; ".join(map(str, errors)))


def _stats(producer: Handle) -> bsk_producer_stats:
    stats = bsk_producer_stats()
    with contextlib.suppress(Closed):
        producer.use(lib.bsk_producer_get_stats, 0, byref(stats))
    return stats


def _unsettled(stats: bsk_producer_stats) -> int:
    return int(stats.published - stats.acked - stats.failed - stats.unknown)


def _losses_so_far(bus: Handle) -> Error | None:
    try:
        lib.bsk_bus_flush(bus.pointer, 0)
    except Timeout:
        return Unknown(f"{bus.name}: some messages have no outcome, and a call that is still "
                       "waiting keeps the bus from closing")
    except Error as error:
        return error
    return None


class Closing:
    """One for each bus. It refers to no Resource, so it keeps none from being collected."""

    def __init__(self) -> None:
        self.losses = Losses()  # of its closed producers
        self.library_error: Error | None = None  # from bsk_bus_close, which has logged it
        self.queues: dict[int | None, Handle] = {}  # its open producers of jobs, by pointer
        self._orphans: list[Handle] = []  # those that were collected with jobs unsettled
        self._orphans_kept = 0
        self._pid = os.getpid()
        self._close_begun = threading.Event()
        self._close_lock = threading.RLock()  # held throughout bsk_bus_close
        self._gave_up = False  # on waiting for bsk_bus_close to begin

    def collect(self, producer: Handle) -> None:
        """In place of closing it, when the program has dropped a producer of jobs."""
        self._orphans.append(producer)
        if len(self._orphans) <= 2 * self._orphans_kept and _unsettled(_stats(producer)):
            return
        orphans, self._orphans = self._orphans, []
        for orphan in orphans:
            if _unsettled(_stats(orphan)):
                self._orphans.append(orphan)
            else:
                orphan.close()
        self._orphans_kept = len(self._orphans)

    def await_jobs(self) -> None:
        """Until every job has an outcome, or they have stopped coming."""
        left, since = 0, time.monotonic()
        while busy := list(filter(_unsettled, map(_stats, self.queues.copy().values()))):
            if left != (left := sum(map(_unsettled, busy))):
                since = time.monotonic()
            served = any(stats.connected and stats.consumers for stats in busy)
            if time.monotonic() - since >= (PATIENCE if served else PATIENCE_ALONE):
                return
            time.sleep(0.005)

    def close_bus(self, bus: c_void_p) -> None:
        with self._close_lock:
            self._close_begun.set()
            try:
                lib.bsk_bus_close(bus)
            except Error as error:
                self.library_error = error

    def await_close(self, bus: Handle) -> Error | None:
        """A bus that another thread is using is closed by that thread, when its call returns. If
        that call goes on, this gives the losses that closing would have reported."""
        if os.getpid() != self._pid or self._gave_up:
            return None
        self._close_begun.wait(PATIENCE_ALONE)
        with self._close_lock:  # which also keeps an open bus from closing meanwhile
            self._gave_up = not self._close_begun.is_set()
            return _losses_so_far(bus) if self._gave_up else None

    def raise_losses(self, more: Error | None) -> None:
        library_error, self.library_error = self.library_error, None
        raise_together(library_error, more, self.losses.error())
