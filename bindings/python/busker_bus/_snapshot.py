"""A Space at one version, as mappings over the library's shared trees."""
import weakref
from collections.abc import Iterator, Mapping
from ctypes import byref, c_char_p, c_void_p
from typing import NoReturn

from ._library import lib
from ._structs import bsk_bytes


def _c_name(name: object) -> bytes:
    if not isinstance(name, str) or "\0" in name:
        raise KeyError(name)
    return name.encode(errors="surrogatepass")


class Thing(Mapping[str, bytes]):
    """Its properties, in the order of their names."""

    def __init__(self, snapshot: "Snapshot", pointer: int) -> None:
        self._snapshot = snapshot  # which owns the pointer
        self._pointer = pointer
        self.version: int = lib.bsk_thing_version(pointer)  # of the Space, when this last changed

    def __getitem__(self, name: str) -> bytes:
        value = bsk_bytes()
        if not lib.bsk_thing_get(self._pointer, _c_name(name), byref(value)):
            raise KeyError(name)
        return value.copy()

    def __iter__(self) -> Iterator[str]:
        name = c_char_p()
        for index in range(len(self)):
            lib.bsk_thing_at(self._pointer, index, byref(name), byref(bsk_bytes()))
            yield (name.value or b"").decode()

    def __len__(self) -> int:
        return int(lib.bsk_thing_count(self._pointer))

    def __repr__(self) -> str:
        return f"<Thing {dict(self)}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Thing cannot be copied or pickled, but dict(thing) can")


class Snapshot(Mapping[str, Thing]):
    """Its Things, in the order of their names. It never changes, and outlives its bus."""

    def __init__(self, pointer: c_void_p | int) -> None:
        """Not for applications. Takes over the reference."""
        self._pointer = pointer
        weakref.finalize(self, lib.bsk_snapshot_unref, pointer).atexit = False
        self.version: int = lib.bsk_snapshot_version(pointer)
        self.time_ns: int = lib.bsk_snapshot_time_ns(pointer)  # of its last edit

    def __getitem__(self, thing: str) -> Thing:
        found = lib.bsk_snapshot_find(self._pointer, _c_name(thing))
        if not found:
            raise KeyError(thing)
        return Thing(self, found)

    def __iter__(self) -> Iterator[str]:
        for index in range(len(self)):
            yield lib.bsk_thing_name(lib.bsk_snapshot_at(self._pointer, index)).decode()

    def __len__(self) -> int:
        return int(lib.bsk_snapshot_count(self._pointer))

    def to_dict(self) -> dict[str, dict[str, bytes]]:
        return {name: dict(thing) for name, thing in self.items()}

    def __repr__(self) -> str:
        return f"<Snapshot of {len(self)} Things at version {self.version}>"

    def __reduce__(self) -> NoReturn:
        """A copy would hold the pointer with no reference."""
        raise TypeError("a Snapshot cannot be copied or pickled, but its to_dict() can")
