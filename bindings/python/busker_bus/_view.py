"""An application's view."""
import functools
from collections.abc import AsyncIterator, Callable, Iterator
from ctypes import POINTER, byref, pointer

from ._consumer import Consumer
from ._entity import Receipt
from ._errors import Invalid, NotFound
from ._handle import Handle
from ._library import lib
from ._structs import bsk_position, bsk_query, bsk_view_rows
from ._values import Data, as_bytes, c_text, lend, wait_ms
from ._waiting import DEFAULT_TIMEOUT, async_twin, interruptible
from ._watch import KeyRange, Row, Watch


def _query(keys: KeyRange, after: Receipt | None = None, partition: int | None = None) -> bsk_query:
    query = bsk_query(from_=lend(keys.start), to=lend(keys.end),
                      has_partition=partition is not None, partition=partition or 0)
    if after:
        query.after = pointer(bsk_position(after.partition, after.offset))
    return query


class View:
    """From App.view. It is only a name, so it needs no closing.

    A read merges the partitions, unless it names one. With the receipt of a command as `after`, it
    first waits until the view shows that command."""

    def __init__(self, app: Handle, owner: object, name: str,
                 subscribe: Callable[..., Consumer]) -> None:
        self.name = name
        self._c_name = c_text(name)
        self._app = app
        self._owner = owner  # which would close if it were collected
        self._subscribe = subscribe

    def get(self, key: Data, *, after: Receipt | None = None, partition: int | None = None,
            timeout: float | None = DEFAULT_TIMEOUT) -> Row:
        """Raises NotFound if there is no such row."""
        rows, _ = self._page(_query(KeyRange.only(as_bytes(key)), after, partition), timeout)
        if not rows:
            raise NotFound(f"{self.name} has no row {key!r}")
        return rows[0]

    get_async = async_twin(get)

    def rows(self, *, start: Data = b"", end: Data = b"", after: Receipt | None = None,
             partition: int | None = None,
             timeout: float | None = DEFAULT_TIMEOUT) -> Iterator[Row]:
        """In the order of their keys, from `start` and, if `end` is not empty, below that. The
        timeout is for each page of them."""
        query: bsk_query | None = _query(KeyRange(as_bytes(start), as_bytes(end)), after, partition)
        while query:
            page, query = self._page(query, timeout)
            yield from page

    async def rows_async(self, *, start: Data = b"", end: Data = b"", after: Receipt | None = None,
                         partition: int | None = None,
                         timeout: float | None = DEFAULT_TIMEOUT) -> AsyncIterator[Row]:
        query: bsk_query | None = _query(KeyRange(as_bytes(start), as_bytes(end)), after, partition)
        while query:
            page, query = await async_twin(self._page)(query, timeout)
            for row in page:
                yield row

    @interruptible
    def watch(self, key: Data | None = None, *, start: Data = b"", end: Data = b"",
              timeout: float | None = DEFAULT_TIMEOUT) -> Watch:
        """Follows one row, a range or the whole view. It returns once it has read those."""
        if key is not None and (start or end):
            raise Invalid("give either a key or a range")
        keys = (KeyRange(as_bytes(start), as_bytes(end)) if key is None
                else KeyRange.only(as_bytes(key)))
        subscribe = functools.partial(self._subscribe, f"topic:@{self._app.name}.{self.name}",
                                      timeout=timeout)
        return Watch(subscribe, self._read, keys, timeout)

    watch_async = async_twin(watch)

    def _read(self, keys: KeyRange, timeout: float | None) -> Iterator[Row]:
        return self.rows(start=keys.start, end=keys.end, timeout=timeout)

    @interruptible
    def _page(self, query: bsk_query, timeout: float | None) -> tuple[list[Row], bsk_query | None]:
        """Also gives the query for the next page, if there is one."""
        out = POINTER(bsk_view_rows)()
        self._app.use(lib.bsk_read_view, self._c_name, byref(query), wait_ms(timeout), byref(out))
        try:
            page = out.contents
            query.from_ = lend(page.next.copy())
            return ([Row(row.key.copy(), row.value.copy(), row.number, row.time_ns)
                     for row in page.rows[:page.count]], query if page.next.size else None)
        finally:
            lib.bsk_release(out)

    def __repr__(self) -> str:
        return f"<View {self.name} of {self._app.name}>"
