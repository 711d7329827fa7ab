"""A snapshot of a Space that is kept current."""
from ._editing import Editor
from ._errors import Closed, Error
from ._handle import Handle
from ._library import lib
from ._resource import Resource
from ._snapshot import Snapshot
from ._waiting import Descriptor, retry


class Proxy(Resource, Editor):
    """From Space.proxy. An edit through it returns once its snapshot shows that edit.

    Iterating over it, with `for` or `async for`, gives a snapshot at once and then after each piece
    of news, until it is closed."""

    def __init__(self, handle: Handle, space: object) -> None:
        super().__init__(handle, space)
        self._descriptor = Descriptor(handle, lib.bsk_proxy_fd)

    def snapshot(self) -> Snapshot:
        """Never waits. Unless the Space is erased, it is never older than the one before."""
        return Snapshot(self._handle.use(lib.bsk_proxy_snapshot))

    @property
    def cut_off(self) -> Error | None:
        """Why it is out of touch with the Space, if it is. It keeps trying.

        NotFound means that the Space was erased, and the snapshot is then empty."""
        try:
            self._handle.use(lib.bsk_proxy_status)
        except Error as error:
            return error
        return None

    def wait(self, timeout: float | None = None) -> Snapshot:
        """Waits for news: the first snapshot, a later one, being cut off or being back."""
        return retry(self._take_news, timeout)

    async def wait_async(self, timeout: float | None = None) -> Snapshot:
        return await self._descriptor.retry(self._take_news, timeout)

    def fileno(self) -> int:
        """For other event loops: readable while `wait(0)` has news."""
        return self._descriptor.fileno()

    def __iter__(self) -> "Proxy":
        return self

    def __next__(self) -> Snapshot:
        try:
            return self.wait()
        except Closed:
            raise StopIteration from None

    def __aiter__(self) -> "Proxy":
        return self

    async def __anext__(self) -> Snapshot:
        try:
            return await self.wait_async()
        except Closed:
            raise StopAsyncIteration from None

    def _take_news(self, ms: int) -> Snapshot:
        self._handle.use(lib.bsk_proxy_wait, ms)
        return self.snapshot()

    def _send_edit(self, *arguments: object) -> None:
        self._handle.use(lib.bsk_proxy_edit, *arguments)
