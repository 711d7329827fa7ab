"""Python's values as the library wants them."""
import math
import os
from collections.abc import Iterable, Mapping
from ctypes import POINTER, c_char, c_char_p, cast, pointer
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from types import EllipsisType

from ._errors import Invalid
from ._structs import Lent, bsk_backoff, bsk_bytes

FOREVER, NONE, UNBOUNDED = 2**63 - 1, -1, 2**32 - 1
NO_OFFSET = 2**64 - 1
EPOCH = datetime.fromtimestamp(0, UTC)

Data = bytes | bytearray | memoryview | str
Headers = Mapping[str, str] | Iterable[tuple[str, str]]
FilePath = str | os.PathLike[str]


def as_bytes(data: Data) -> bytes:
    """A str is sent as UTF-8."""
    if isinstance(data, bytes):
        return data
    return data.encode() if isinstance(data, str) else memoryview(data).tobytes()


def lend(data: Data) -> Lent:
    data = as_bytes(data)
    return Lent(data, len(data))


def c_bytes(data: Data) -> bsk_bytes:
    """As `lend`, for a struct that the library also fills."""
    data = as_bytes(data)
    return bsk_bytes(cast(c_char_p(data), POINTER(c_char)), len(data))


def c_text(text: str | None) -> bytes | None:
    if text is not None and "\0" in text:
        raise Invalid(f"{text!r} holds a NUL")
    return None if text is None else text.encode()


def c_path(path: FilePath) -> bytes:
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise Invalid(f"{path!r} is not a path")
    return encoded


def c_texts(texts: str | Iterable[str]) -> tuple[object, int]:
    """An array and its length. A str alone is one text, not its letters."""
    encoded = [c_text(text) for text in ([texts] if isinstance(texts, str) else texts)]
    return (c_char_p * len(encoded))(*encoded) if encoded else None, len(encoded)


def c_line(text: str) -> bytes:
    """For a text that is only to be read by people, and so is never refused."""
    return text.replace("\0", " ").encode(errors="replace")


def wait_ms(seconds: float | None) -> int:
    if seconds is None or seconds * 1000 >= FOREVER:
        return FOREVER
    return math.ceil(max(seconds, 0) * 1000)


def option_ms(seconds: float | None) -> int:
    """In options 0 means the default, which is None here."""
    if seconds is not None and not seconds >= 0:
        raise Invalid(f"{seconds} is not a number of seconds")
    return 0 if seconds is None else wait_ms(seconds) or NONE


def due_ns(at: datetime) -> int:
    """With no zone it is local time. In options 0 means none, so the earliest is 1."""
    if not isinstance(at, datetime):
        raise Invalid(f"at: {at!r} is not a datetime")
    try:
        ns = ((at if at.tzinfo else at.astimezone()) - EPOCH) // timedelta(microseconds=1) * 1000
    except (OverflowError, ValueError):  # the first and last days have no local time
        ns = 1 if at.year < EPOCH.year else FOREVER
    if ns >= FOREVER:
        raise Invalid(f"at: {at} is too far off")
    return max(ns, 1)


@dataclass(frozen=True)
class Backoff:
    """Retries. The wait begins at `first` seconds, and doubles up to `longest`. For a field that is
    left out, a producer uses its default, and a group keeps what it has."""
    attempts: int | EllipsisType | None = ...  # the first one included; None has no limit
    first: float | None = None
    longest: float | None = None


def c_backoff(policy: Backoff | None) -> object:
    if policy is None:
        return None
    if policy.attempts == 0:
        raise Invalid("attempts must be at least 1")
    attempts = 0 if isinstance(policy.attempts, EllipsisType) else policy.attempts or UNBOUNDED
    return pointer(bsk_backoff(attempts=attempts, first_ms=option_ms(policy.first),
                               max_ms=option_ms(policy.longest)))
