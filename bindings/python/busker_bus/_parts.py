"""Reading a bsk_delivery_parts quickly. Each field that ctypes reads costs a call, and each nested
struct an object, so the numbers are unpacked in one step and the objects are made once."""
import struct
from ctypes import byref, c_void_p, sizeof
from typing import Any

from ._structs import bsk_bytes, bsk_delivery_parts


def _numbers_format() -> str:
    """The fields after `size`, in order: of a bsk_bytes only its size, and no pointers."""
    layout, end = "@", 0
    for name, kind, *_ in bsk_delivery_parts._fields_[1:]:
        offset = getattr(bsk_delivery_parts, name).offset
        if kind is bsk_bytes:
            offset, code = offset + bsk_bytes.size.offset, "N"
        elif (code := getattr(kind, "_type_")) == "z":  # a C string
            continue
        layout, end = f"{layout}{offset - end}x{code}", offset + struct.calcsize(code)
    return layout


unpack_parts = struct.Struct(_numbers_format()).unpack_from


class PartsBuffer:
    """Room for a delivery and its parts, to fill again and again, by one thread at a time."""

    __slots__ = ("delivery", "delivery_out", "parts", "parts_out", "memory", "payload", "key",
                 "type", "id")

    def __init__(self) -> None:
        self.delivery = c_void_p()
        self.delivery_out = byref(self.delivery)
        self.parts = parts = bsk_delivery_parts(sizeof(bsk_delivery_parts))
        self.parts_out = byref(parts)
        self.memory = memoryview(parts)
        # These pointers share the struct's memory, so they follow each filling.
        self.payload: Any = parts.payload.data
        self.key: Any = parts.key.data
        self.type: Any = parts.type.data
        self.id: Any = parts.id.data
