"""Asking a stream for its latest values and its delayed messages."""
from ctypes import CFUNCTYPE, POINTER, c_bool, c_void_p
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from ._errors import Invalid
from ._handle import Handle
from ._library import lib
from ._message import Message, read_message
from ._parts import PartsBuffer
from ._structs import bsk_scheduled_info
from ._values import EPOCH, Data, c_text, lend

Visitor = CFUNCTYPE(c_bool, c_void_p, POINTER(bsk_scheduled_info))


@dataclass(frozen=True)
class Scheduled:
    """A delayed message that waits. Absent parts are empty."""
    due: datetime  # in UTC
    name: str  # its `schedule`
    sender: str
    id: bytes
    key: bytes  # the first 256 bytes
    size: int  # of the payload


def get_latest(bus: Handle, address: str, key: Data, ms: int) -> Message:
    def fetch(pointer: c_void_p) -> Message:
        buffer = PartsBuffer()
        lib.bsk_get_latest(pointer, c_text(address), lend(key), ms, buffer.delivery_out)
        try:
            return read_message(buffer, None, bus, None)
        finally:
            lib.bsk_latest_free(buffer.delivery)

    return bus.use(fetch)


def _scheduled(info: bsk_scheduled_info) -> Scheduled:
    return Scheduled(EPOCH + timedelta(microseconds=info.due_ns // 1000), info.name.text(),
                     info.sender.text(), info.id.copy(), info.key.copy(), info.size)


def list_scheduled(bus: Handle, address: str, limit: int | None, ms: int) -> list[Scheduled]:
    if limit is not None and limit < 1:
        raise Invalid("limit must be at least 1")
    found: list[Scheduled] = []
    errors: list[BaseException] = []

    def visit(user: object, info: Any) -> bool:
        try:
            found.append(_scheduled(info.contents))
        except BaseException as error:  # ctypes would only print it, and the list be cut short
            errors.append(error)
        return not (errors or bus.closed or len(found) == limit)

    bus.use(lib.bsk_list_scheduled, c_text(address), ms, Visitor(visit), None)
    if errors:
        raise errors[0]
    return bus.use(lambda _: found)  # raises Closed if that is what ended it
