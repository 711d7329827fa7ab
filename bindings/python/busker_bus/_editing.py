"""Edits, which a Space and a Proxy make alike."""
import abc
from collections.abc import Callable, Iterable, Mapping
from ctypes import byref, c_size_t
from dataclasses import dataclass
from typing import Literal

from ._commands import send_command
from ._library import lib
from ._snapshot import Snapshot
from ._structs import bsk_event, bsk_space_change
from ._values import Data, as_bytes, c_bytes
from ._waiting import DEFAULT_TIMEOUT, async_twin, interruptible

ChangeKind = Literal["put", "remove", "delete", "create"]
CHANGE_KINDS: tuple[ChangeKind, ...] = ("put", "remove", "delete", "create")
Base = Snapshot | int | None


@dataclass(frozen=True)
class Change:
    kind: ChangeKind
    thing: str
    name: str = ""
    value: bytes = b""

    @staticmethod
    def put(thing: str, name: str, value: Data) -> "Change":
        """Sets a property, and creates its Thing if need be."""
        return Change("put", thing, name, as_bytes(value))

    @staticmethod
    def remove(thing: str, name: str) -> "Change":
        """Removes a property. Its Thing stays."""
        return Change("remove", thing, name)

    @staticmethod
    def delete(thing: str) -> "Change":
        return Change("delete", thing)

    @staticmethod
    def create(thing: str) -> "Change":
        """Creates a Thing with no properties. The edit raises Exists if there is one."""
        return Change("create", thing)


@dataclass(frozen=True)
class Edit:
    version: int
    time_ns: int
    changes: tuple[Change, ...]


def _c_change(change: Change) -> bsk_space_change:
    return bsk_space_change(CHANGE_KINDS.index(change.kind), c_bytes(change.thing),
                            c_bytes(change.name), c_bytes(change.value))


def edit_in(event: bsk_event) -> Edit:
    cursor, change, changes = c_size_t(), bsk_space_change(), []
    while lib.bsk_next_change(event.payload, byref(cursor), byref(change)):
        changes.append(Change(CHANGE_KINDS[change.kind], change.thing.text(), change.name.text(),
                              change.value.copy()))
    return Edit(event.version, event.time_ns, tuple(changes))


def command(send: Callable[..., object], base: Base, id: str | None, timeout: float | None) -> int:
    """Calls send(options, timeout_ms, receipt), and gives the receipt's version."""
    version = base.version if isinstance(base, Snapshot) else base
    return int(send_command(send, version, id, timeout).version)


class Editor(abc.ABC):
    @abc.abstractmethod
    def _send_edit(self, *arguments: object) -> None:
        """Takes the arguments of bsk_space_edit, from `changes` on."""

    @interruptible
    def edit(self, changes: Iterable[Change], *, base: Base = None, id: str | None = None,
             timeout: float | None = DEFAULT_TIMEOUT) -> int:
        """Makes all the changes as one new version, which it gives once that is on disk, or none.

        Raises Conflict if one of their Things has changed since `base`, a snapshot or a version.
        An edit with an `id` is made once, however often it is repeated, as it may be after Timeout
        or Unknown.
        """
        made = [_c_change(change) for change in changes]
        array = (bsk_space_change * len(made))(*made)
        return command(lambda *rest: self._send_edit(array, len(made), *rest), base, id, timeout)

    def put(self, thing: str, properties: Mapping[str, Data], *, base: Base = None,
            id: str | None = None, timeout: float | None = DEFAULT_TIMEOUT) -> int:
        """An edit that merges properties into one Thing."""
        changes = [Change.put(thing, name, value) for name, value in properties.items()]
        return self.edit(changes, base=base, id=id, timeout=timeout)

    def create(self, thing: str, properties: Mapping[str, Data], *, id: str | None = None,
               timeout: float | None = DEFAULT_TIMEOUT) -> int:
        """An edit that makes one Thing, or raises Exists."""
        changes = [Change.put(thing, name, value) for name, value in properties.items()]
        return self.edit([Change.create(thing), *changes], id=id, timeout=timeout)

    def delete(self, thing: str, *, base: Base = None, id: str | None = None,
               timeout: float | None = DEFAULT_TIMEOUT) -> int:
        """An edit that deletes one Thing."""
        return self.edit([Change.delete(thing)], base=base, id=id, timeout=timeout)

    edit_async = async_twin(edit)
    put_async = async_twin(put)
    create_async = async_twin(create)
    delete_async = async_twin(delete)
