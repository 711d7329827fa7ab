"""What entities and Spaces share: a command that is safe to repeat, and a point in the past."""
import secrets
from collections.abc import Callable
from ctypes import byref

from ._errors import Conflict, Timeout, Unknown
from ._structs import bsk_as_of, bsk_command_options, bsk_receipt
from ._values import c_text, wait_ms


def send_command(send: Callable[..., object], base: int | None, id: str | None,
                 timeout: float | None) -> bsk_receipt:
    """Calls send(options, timeout_ms, receipt)."""
    id = secrets.token_hex(16) if id is None else id  # with one, it survives a broken link
    options = bsk_command_options(id=c_text(id), has_base=base is not None, base=base or 0)
    receipt = bsk_receipt()
    try:
        send(byref(options), wait_ms(timeout), byref(receipt))
    except Conflict as bounce:
        bounce.version = receipt.version
        raise
    except (Timeout, Unknown) as doubt:
        doubt.add_note(f"It may have been applied; to be sure, repeat it with id={id!r}.")
        raise
    return receipt


def c_as_of(version: int | None, time_ns: int | None) -> bsk_as_of:
    if time_ns is not None and time_ns <= 0:  # to the library, 0 means now
        version, time_ns = 0, None
    return bsk_as_of(has_version=version is not None, version=version or 0, time_ns=time_ns or 0)
