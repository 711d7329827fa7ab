"""A bus in this process, with its streams in a directory.

The library locks the directory with flock. A forked child shares its parent's locks, so the child
lets go of them at once; otherwise a worker process would keep its parent from opening the
directory again. SQLite's state for the whole process is not safe in such a child either."""
import contextlib
import fcntl
import os
import threading
from ctypes import byref, c_void_p

from ._bus import Bus
from ._closing import PATIENCE_ALONE, Closing
from ._errors import Invalid
from ._handle import Handle
from ._library import sqlite_lib
from ._values import FilePath, c_path
from ._waiting import async_twin, interruptible

_stores: set["_Store"] = set()  # from before each one opens until it has closed
_forked_with_store = False


def _descriptors_of(directory: bytes) -> set[int]:
    found = set()
    with contextlib.suppress(OSError):  # the directory is yet to be made, or there is no /proc
        wanted = os.stat(directory)
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):  # closed meanwhile
                if os.path.samestat(os.fstat(descriptor), wanted):
                    found.add(descriptor)
    return found


class _Store:
    """A directory that the library has open."""

    def __init__(self, directory: bytes) -> None:
        self.directory = directory
        self.closing = Closing()
        self.gone = threading.Event()
        self.handle: Handle | None = None
        self._others = _descriptors_of(directory)  # which are not the library's
        self._locks: set[int] | None = None  # the library's, once it has opened
        self._copies: list[int] = []  # of the locks, to outlast the library's closing of them

    def open(self) -> Handle:
        bus = c_void_p()
        _stores.add(self)
        try:
            sqlite_lib().bsk_sqlite_open_bus(self.directory, None, byref(bus))
        except BaseException:
            _stores.discard(self)
            raise
        self.handle = Handle(f"the bus in {os.fsdecode(self.directory)}", bus, self._close)
        locks = _descriptors_of(self.directory) - self._others
        with contextlib.suppress(OSError):  # out of descriptors
            self._copies += map(os.dup, locks)
        self._locks = {*locks, *self._copies}
        return self.handle

    def drop_locks_in_child(self) -> None:
        for descriptor in _descriptors_of(self.directory) - self._others:
            if self._locks is None or descriptor in self._locks:
                os.close(descriptor)

    def _close(self, bus: c_void_p) -> None:
        try:
            self.closing.close_bus(bus)
        finally:
            for copy in self._copies:
                fcntl.flock(copy, fcntl.LOCK_UN)  # a child that has yet to run still shares it
                os.close(copy)
            _stores.discard(self)
            self.gone.set()


def _after_fork_in_child() -> None:
    global _forked_with_store
    while _stores:
        _forked_with_store = True
        _stores.pop().drop_locks_in_child()


os.register_at_fork(after_in_child=_after_fork_in_child)


@interruptible
def embed(directory: FilePath) -> Bus:
    """Starts a bus in this process, with no broker. Its streams and their groups are kept in the
    directory, which is made if it is missing. Raises Exists if a bus has it open, in any process.
    """
    if _forked_with_store:
        raise Invalid("this process was forked while an embedded bus was open, so it cannot embed "
                      "one: fork first, or use multiprocessing's start method 'spawn'")
    path = os.path.realpath(c_path(directory))
    for earlier in _stores.copy():
        # A bus that another thread was using is closed by that thread, when its call returns.
        if earlier.directory == path and earlier.handle and earlier.handle.closed:
            earlier.gone.wait(PATIENCE_ALONE)
    store = _Store(path)
    handle = store.open()
    return Bus(handle, handle, store.closing)


embed_async = async_twin(embed)
