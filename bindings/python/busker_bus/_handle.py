"""The life of a C handle. C wants close to be the last call, and children closed before their
parent; Python may close from any thread, a signal handler or the collector. So closing only marks a
handle, and whoever is the last to be using it destroys it."""
import os
from collections.abc import Callable
from ctypes import byref, c_int, c_void_p
from typing import Any, TypeVar

from ._errors import Closed

T = TypeVar("T")

_open: set["Handle"] = set()


class Handle:
    def __init__(self, name: str, pointer: c_void_p, destroy: Callable[[c_void_p], object],
                 parent: "Handle | None" = None) -> None:
        """The parent must be in use, as it is within `Handle.open`."""
        self.name = name
        self.closed = False
        self.pointer = pointer
        self._parent = parent
        # No lock, as a signal handler could not wait for one: each step on these is atomic.
        self._destroy = [destroy]
        self.users: set[object] = set()  # calls in progress, and children
        _open.add(self)
        if parent:
            parent.users.add(self)
            if parent.closed:
                self.close()

    def open(self, name: str, create: Callable[..., object], destroy: Callable[[c_void_p], object],
             *arguments: object) -> "Handle":
        """A child, from create(pointer, *arguments, &child)."""
        def make(pointer: c_void_p) -> Handle:
            child = c_void_p()
            create(pointer, *arguments, byref(child))
            return Handle(name, child, destroy, self)

        return self.use(make)

    def use(self, function: Callable[..., T], *arguments: object) -> T:
        """Calls function(pointer, *arguments), during which the pointer stays valid.
        Consumer._take and Message.ack repeat these steps, to save a call for each message."""
        user = object()
        try:  # not a context manager, which Ctrl-C could leave half entered
            self.users.add(user)
            if self.closed:
                raise self.closed_error()
            return function(self.pointer, *arguments)
        finally:
            self.users.discard(user)
            if self.closed:
                self.destroy_if_unused()

    def closed_error(self) -> Closed:
        return Closed(f"{self.name} is closed")

    def descriptor(self, getter: Any) -> int:
        out = c_int()
        self.use(getter, byref(out))
        return out.value

    def close(self) -> None:
        self.closed = True
        for user in self.users.copy():
            if isinstance(user, Handle):
                user.close()
        self.destroy_if_unused()

    def destroy_if_unused(self) -> None:
        if self.users:
            return
        try:
            destroy = self._destroy.pop()
        except IndexError:
            return
        _open.discard(self)
        try:
            destroy(self.pointer)
        finally:
            if self._parent:
                self._parent.users.discard(self)
                if self._parent.closed:
                    self._parent.destroy_if_unused()


def _disown_all() -> None:
    """A forked child has none of the library's threads, so it can neither use nor close these."""
    while _open:
        handle = _open.pop()
        handle.name += ", opened before the fork,"
        handle.closed = True
        handle._destroy.clear()


os.register_at_fork(after_in_child=_disown_all)
