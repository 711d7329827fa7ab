"""What the objects that must be closed share."""
import weakref
from collections.abc import Callable
from typing import TypeVar

from ._handle import Handle

R = TypeVar("R", bound="Resource")


class Resource:
    def __init__(self, handle: Handle, owner: object = None,
                 when_collected: Callable[[], object] | None = None) -> None:
        """When it is collected, or else at exit, it closes or does `when_collected`."""
        weakref.finalize(self, when_collected or handle.close)
        self._handle = handle
        self._owner = owner  # which would close this if it were collected

    def close(self) -> None:
        """Any thread may, or a signal handler. Waits in progress then raise Closed."""
        self._handle.close()

    @property
    def closed(self) -> bool:
        return self._handle.closed

    def __enter__(self: R) -> R:
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self.close()

    async def __aenter__(self: R) -> R:
        return self

    async def __aexit__(self, kind: object, error: object, trace: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._handle.name}{' (closed)' * self.closed}>"
