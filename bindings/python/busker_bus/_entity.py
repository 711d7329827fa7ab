"""An application's entity: its commands, its state and its events."""
import builtins
import importlib
from collections.abc import AsyncIterator, Iterator
from ctypes import POINTER, byref
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, runtime_checkable

from ._commands import c_as_of, send_command
from ._errors import Invalid, NotFound
from ._handle import Handle
from ._library import lib
from ._message import headers_of
from ._structs import bsk_encoded, bsk_encoded_state, bsk_event, bsk_history, bsk_history_options
from ._values import Data, c_bytes, c_text, wait_ms
from ._waiting import DEFAULT_TIMEOUT, async_twin, interruptible


@runtime_checkable
class Protobuf(Protocol):
    """Any generated message. This package does not depend on protobuf."""
    DESCRIPTOR: Any

    def SerializeToString(self) -> bytes: ...

    def ParseFromString(self, serialized: bytes, /) -> object: ...


M = TypeVar("M", bound=Protobuf)


@dataclass(frozen=True)
class Receipt:
    """Of a command that is applied and synced. A view's read takes it as `after`."""
    version: int  # of the entity, after it
    duplicate: bool  # its id had been applied before
    partition: int
    offset: int  # in the partition's log, just past its events


@dataclass(frozen=True)
class Encoded:
    type: str
    payload: bytes

    def decode(self, kind: builtins.type[M]) -> M:
        """As that protobuf class. Raises Invalid if it has another type."""
        if kind.DESCRIPTOR.full_name != self.type:
            raise Invalid(f"it is a {self.type}, not a {kind.DESCRIPTOR.full_name}")
        message = kind()
        message.ParseFromString(self.payload)
        return message

    @property
    def message(self) -> Any:
        """As whichever imported protobuf class has its type. Raises NotFound if none has."""
        try:
            classes = importlib.import_module("google.protobuf.symbol_database").Default()
            kind = classes.GetSymbol(self.type)
        except (ImportError, KeyError):
            raise NotFound(f"no imported protobuf module defines {self.type}") from None
        return self.decode(kind)


@dataclass(frozen=True)
class State(Encoded):
    """An entity with no events has version 0 and a zeroed state."""
    version: int
    time_ns: int  # of its last event


@dataclass(frozen=True)
class Event(Encoded):
    """As it is stored, before any of the application's converters."""
    version: int  # of the entity, after it
    time_ns: int
    partition: int
    offset: int
    command_id: str  # empty if its command had none


def _event_in(event: bsk_event) -> Event:
    headers = dict(headers_of(lib.bsk_event_next_header, byref(event)))
    return Event(event.type.text(), event.payload.copy(), event.version, event.time_ns,
                 event.partition, event.offset, headers.get("command", ""))


def _c_command(message: Protobuf | Data, type: str | None) -> bsk_encoded:
    if isinstance(message, Protobuf):
        name = message.DESCRIPTOR.full_name
        if type not in (None, name):
            raise Invalid(f"the command is a {name}, not a {type}")
        return bsk_encoded(c_text(name), c_bytes(message.SerializeToString()))
    if type is None:
        raise Invalid("a command that is not a protobuf message needs its type's name")
    return bsk_encoded(c_text(type), c_bytes(message))


class Entity:
    """From App.entity. It is only a name, so it needs no closing."""

    def __init__(self, app: Handle, owner: object, type: str, id: str) -> None:
        self.type, self.id = type, id
        self._c_name = c_text(type), c_text(id)
        self._app = app
        self._owner = owner  # which would close if it were collected

    @interruptible
    def command(self, message: Protobuf | Data, *, type: str | None = None,
                base: int | None = None, id: str | None = None,
                timeout: float | None = DEFAULT_TIMEOUT) -> Receipt:
        """Sends a protobuf message, or bytes with their `type`, and returns once it is on disk.

        A refusal raises the entity's own error, or Conflict unless it is at the version `base`. A
        command with an `id` is applied once, however often it is repeated, as it may be after
        Timeout or Unknown."""
        command = _c_command(message, type)
        done = send_command(lambda *rest: self._call(lib.bsk_command_encoded, command, *rest),
                            base, id, timeout)
        return Receipt(done.version, done.duplicate, done.position.partition, done.position.offset)

    command_async = async_twin(command)

    @interruptible
    def read(self, *, version: int | None = None, time_ns: int | None = None,
             timeout: float | None = DEFAULT_TIMEOUT) -> State:
        """Its state, now or as it was. Raises NotFound if it has yet to reach that version."""
        out = POINTER(bsk_encoded_state)()
        self._call(lib.bsk_read_entity_encoded, byref(c_as_of(version, time_ns)), wait_ms(timeout),
                   byref(out))
        try:
            found = out.contents
            return State(found.state.type.decode(errors="replace"), found.state.payload.copy(),
                         found.version, found.time_ns)
        finally:
            lib.bsk_release(out)

    read_async = async_twin(read)

    def history(self, *, after: int = 0,
                timeout: float | None = DEFAULT_TIMEOUT) -> Iterator[Event]:
        """Its events after that version, oldest first. The timeout is for each page of them."""
        while page := self._page(after, timeout):
            yield from page
            after = page[-1].version

    async def history_async(self, *, after: int = 0,
                            timeout: float | None = DEFAULT_TIMEOUT) -> AsyncIterator[Event]:
        while page := await async_twin(self._page)(after, timeout):
            for event in page:
                yield event
            after = page[-1].version

    @interruptible
    def erase(self, *, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Removes it for good, with its events and what projectors have made of them. From then on
        its commands and reads raise NotFound, as this does if there never was such an entity.

        Raises Unreachable with what it still waits for, and can then be repeated."""
        self._call(lib.bsk_erase_entity, wait_ms(timeout))

    erase_async = async_twin(erase)

    @interruptible
    def _page(self, after: int, timeout: float | None) -> list[Event]:
        page = POINTER(bsk_history)()
        self._call(lib.bsk_read_history, byref(bsk_history_options(after=after)), wait_ms(timeout),
                   byref(page))
        try:
            return [_event_in(event.contents) for event in page[0].events[:page[0].count]]
        finally:
            lib.bsk_release(page)

    def _call(self, function: Any, *arguments: object) -> None:
        self._app.use(function, *self._c_name, *arguments)

    def __repr__(self) -> str:
        return f"<Entity {self.type}/{self.id} of {self._app.name}>"
