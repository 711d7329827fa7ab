"""A Space in the broker."""
from collections.abc import AsyncIterator, Iterator
from ctypes import POINTER, byref, c_void_p

from ._commands import c_as_of
from ._editing import Base, Edit, Editor, command, edit_in
from ._handle import Handle
from ._library import lib
from ._proxy import Proxy
from ._snapshot import Snapshot
from ._structs import bsk_history, bsk_history_options, bsk_proxy_options
from ._values import c_text, option_ms, wait_ms
from ._waiting import DEFAULT_TIMEOUT, async_twin, interruptible


class Space(Editor):
    """From Bus.space. It is only a name, so it needs no closing."""

    def __init__(self, spaces: Handle, bus: object, name: str) -> None:
        self.name = name
        self._c_name = c_text(name)
        self._spaces = spaces
        self._bus = bus  # which would close if it were collected

    @interruptible
    def read(self, *, version: int | None = None, time_ns: int | None = None,
             timeout: float | None = DEFAULT_TIMEOUT) -> Snapshot:
        """The whole Space, now or as it was. Before its first edit it is empty, at version 0."""
        as_of = c_as_of(version, time_ns)
        out = c_void_p()
        self._spaces.use(lib.bsk_read_space, self._c_name, byref(as_of), wait_ms(timeout),
                         byref(out))
        return Snapshot(out)

    read_async = async_twin(read)

    @interruptible
    def read_cached(self, *, timeout: float | None = DEFAULT_TIMEOUT) -> Snapshot:
        """From the bus's proxy of the Space, so it may lack the latest edits."""
        out = c_void_p()
        self._spaces.use(lib.bsk_read_space_cached, self._c_name, wait_ms(timeout), byref(out))
        return Snapshot(out)

    read_cached_async = async_twin(read_cached)

    @interruptible
    def revert(self, to: Snapshot | int, *, base: Base = None, id: str | None = None,
               timeout: float | None = DEFAULT_TIMEOUT) -> int:
        """Makes that snapshot or version the newest state, and gives the Space's version.

        Raises Conflict after any edit since `base`."""
        old = to if isinstance(to, Snapshot) else self.read(version=to, timeout=timeout)
        return command(lambda *rest: self._spaces.use(lib.bsk_space_revert, self._c_name,
                                                      old._pointer, *rest), base, id, timeout)

    revert_async = async_twin(revert)

    @interruptible
    def trim(self, *, before: int, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Drops the history before that version, which can still be read."""
        checked = c_as_of(before, None).version  # ctypes alone would wrap a bad number round
        self._spaces.use(lib.bsk_space_trim, self._c_name, checked, wait_ms(timeout))

    trim_async = async_twin(trim)

    @interruptible
    def erase(self, *, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Removes every version for good. From then on its edits and reads raise NotFound."""
        self._spaces.use(lib.bsk_space_erase, self._c_name, wait_ms(timeout))

    erase_async = async_twin(erase)

    def history(self, *, after: int = 0, timeout: float | None = DEFAULT_TIMEOUT) -> Iterator[Edit]:
        """Its edits after that version, oldest first. The timeout is for each page of them."""
        while page := self._page(after, timeout):
            yield from page
            after = page[-1].version

    async def history_async(self, *, after: int = 0,
                            timeout: float | None = DEFAULT_TIMEOUT) -> AsyncIterator[Edit]:
        while page := await async_twin(self._page)(after, timeout):
            for edit in page:
                yield edit
            after = page[-1].version

    @interruptible
    def proxy(self, *, silence: float | None = None,
              timeout: float | None = DEFAULT_TIMEOUT) -> Proxy:
        """Waits for its first snapshot. It is cut off after `silence` with no answer, or 3 s."""
        options = bsk_proxy_options(silence_ms=option_ms(silence))
        return Proxy(self._spaces.open(self.name, lib.bsk_proxy_open, lib.bsk_proxy_close,
                                       self._c_name, byref(options), wait_ms(timeout)), self)

    proxy_async = async_twin(proxy)

    @interruptible
    def _page(self, after: int, timeout: float | None) -> list[Edit]:
        page = POINTER(bsk_history)()
        self._spaces.use(lib.bsk_read_space_history, self._c_name,
                         byref(bsk_history_options(after=after)), wait_ms(timeout), byref(page))
        try:
            return [edit_in(event.contents) for event in page[0].events[:page[0].count]]
        finally:
            lib.bsk_release(page)

    def _send_edit(self, *arguments: object) -> None:
        self._spaces.use(lib.bsk_space_edit, self._c_name, *arguments)

    def __repr__(self) -> str:
        return f"<Space {self.name}>"
