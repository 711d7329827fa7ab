"""Loads libbusker, and declares its functions. Those that return a bsk_err raise it instead,
except on the path of each message, where the caller saves time by checking the code itself."""
import ctypes
import functools
import os
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from ._errors import Error, error_for
from ._structs import Lent, bsk_bytes, bsk_encoded, bsk_key_text

SONAME, SQLITE_SONAME = "libbusker.so.0", "libbusker-sqlite.so.0"
BUNDLED = Path(__file__).parent / "lib" / SONAME  # in a wheel, but not in the source tree

_ERR, _PTR, _TEXT, _MS = "bsk_err", c_void_p, c_char_p, c_int64

# name: (result, *parameters)
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "bsk_detail": (_TEXT,),
    "bsk_version": (_TEXT,),
    "bsk_release": (None, _PTR),
    "bsk_start": (_ERR, _PTR, _PTR),
    "bsk_shutdown": (_ERR, _PTR, _MS),
    "bsk_keypair_generate": (_ERR, _PTR),
    "bsk_keypair_check": (_ERR, _PTR),
    "bsk_key_print": (bsk_key_text, _PTR),
    "bsk_key_parse": (_ERR, _TEXT, _PTR),
    "bsk_key_read": (_ERR, _TEXT, _PTR),
    "bsk_keypair_read": (_ERR, _TEXT, _PTR),
    "bsk_net_start": (_ERR, _PTR, _PTR, _PTR),
    "bsk_bus_connect": (_ERR, _PTR, _TEXT, _MS, _PTR),
    "bsk_default_urls": (_TEXT,),
    "bsk_bus_flush": (_ERR, _PTR, _MS),
    "bsk_bus_close": (_ERR, _PTR),

    "bsk_producer_open": (_ERR, _PTR, _TEXT, _PTR, _MS, _PTR),
    "bsk_producer_close": (None, _PTR),
    "bsk_producer_abandon": (None, _PTR),
    "bsk_producer_position": (_ERR, _PTR, _MS, _PTR),
    "bsk_publish": (_ERR, _PTR, Lent, _PTR, _MS),
    "bsk_publish_error": (_ERR, _PTR, _TEXT, _MS),
    "bsk_next_outcome": (_ERR, _PTR, _MS, _PTR),
    "bsk_producer_flush": (_ERR, _PTR, _MS),
    "bsk_producer_get_stats": (_ERR, _PTR, _MS, _PTR),
    "bsk_producer_fd": (_ERR, _PTR, _PTR),

    "bsk_consumer_open": (_ERR, _PTR, _TEXT, _PTR, _MS, _PTR),
    "bsk_consumer_close": (None, _PTR),
    "bsk_consumer_drain": (None, _PTR),
    "bsk_next": (c_int, _PTR, _MS, _PTR),
    "bsk_next_header": (c_bool, _PTR, _PTR, _PTR),
    "bsk_nack": (c_int, _PTR, _TEXT),
    "bsk_nack_after": (c_int, _PTR, _TEXT, _MS),
    "bsk_give_up": (c_int, _PTR, _TEXT),
    "bsk_postpone": (c_int, _PTR, _MS),
    "bsk_extend": (c_int, _PTR, _MS),
    "bsk_consumer_flush": (_ERR, _PTR, _MS),
    "bsk_consumer_is_connected": (c_bool, _PTR),
    "bsk_next_error": (_ERR, _PTR, _MS, _PTR),
    "bsk_consumer_fd": (_ERR, _PTR, _PTR),

    "bsk_retain_latest": (_ERR, _PTR, _TEXT, c_bool, _MS),
    "bsk_retain_ids": (_ERR, _PTR, _TEXT, _MS, _MS),
    "bsk_get_latest": (_ERR, _PTR, _TEXT, Lent, _MS, _PTR),
    "bsk_latest_free": (None, _PTR),
    "bsk_cancel_scheduled": (_ERR, _PTR, _TEXT, _TEXT, _TEXT, _MS),
    "bsk_list_scheduled": (_ERR, _PTR, _TEXT, _MS, _PTR, _PTR),

    "bsk_app_connect": (_ERR, _PTR, _TEXT, _PTR),
    "bsk_app_close": (None, _PTR),
    "bsk_command_encoded": (_ERR, _PTR, _TEXT, _TEXT, bsk_encoded, _PTR, _MS, _PTR),
    "bsk_read_entity_encoded": (_ERR, _PTR, _TEXT, _TEXT, _PTR, _MS, _PTR),
    "bsk_read_history": (_ERR, _PTR, _TEXT, _TEXT, _PTR, _MS, _PTR),
    "bsk_event_next_header": (c_bool, _PTR, _PTR, _PTR),
    "bsk_erase_entity": (_ERR, _PTR, _TEXT, _TEXT, _MS),
    "bsk_read_view": (_ERR, _PTR, _TEXT, _PTR, _MS, _PTR),

    "bsk_spaces_connect": (_ERR, _PTR, _PTR),
    "bsk_spaces_close": (None, _PTR),
    "bsk_space_edit": (_ERR, _PTR, _TEXT, _PTR, c_size_t, _PTR, _MS, _PTR),
    "bsk_space_revert": (_ERR, _PTR, _TEXT, _PTR, _PTR, _MS, _PTR),
    "bsk_space_erase": (_ERR, _PTR, _TEXT, _MS),
    "bsk_space_trim": (_ERR, _PTR, _TEXT, c_uint64, _MS),
    "bsk_read_space_cached": (_ERR, _PTR, _TEXT, _MS, _PTR),
    "bsk_read_space": (_ERR, _PTR, _TEXT, _PTR, _MS, _PTR),
    "bsk_read_space_history": (_ERR, _PTR, _TEXT, _PTR, _MS, _PTR),
    "bsk_next_change": (c_bool, bsk_bytes, _PTR, _PTR),
    "bsk_snapshot_unref": (None, _PTR),
    "bsk_snapshot_version": (c_uint64, _PTR),
    "bsk_snapshot_time_ns": (c_int64, _PTR),
    "bsk_snapshot_count": (c_size_t, _PTR),
    "bsk_snapshot_at": (_PTR, _PTR, c_size_t),
    "bsk_snapshot_find": (_PTR, _PTR, _TEXT),
    "bsk_thing_name": (_TEXT, _PTR),
    "bsk_thing_count": (c_size_t, _PTR),
    "bsk_thing_at": (c_bool, _PTR, c_size_t, _PTR, _PTR),
    "bsk_thing_get": (c_bool, _PTR, _TEXT, _PTR),
    "bsk_thing_version": (c_uint64, _PTR),
    "bsk_proxy_open": (_ERR, _PTR, _TEXT, _PTR, _MS, _PTR),
    "bsk_proxy_close": (None, _PTR),
    "bsk_proxy_snapshot": (_PTR, _PTR),
    "bsk_proxy_status": (_ERR, _PTR),
    "bsk_proxy_edit": (_ERR, _PTR, _PTR, c_size_t, _PTR, _MS, _PTR),
    "bsk_proxy_wait": (_ERR, _PTR, _MS),
    "bsk_proxy_fd": (_ERR, _PTR, _PTR),
}

_SQLITE_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "bsk_sqlite_open_bus": (_ERR, _TEXT, _PTR, _PTR),
}


def failure(code: int) -> Error:
    """Of this thread's latest call."""
    return error_for(code, lib.bsk_detail().decode(errors="replace"))


def _raise_failure(code: Any, function: object, arguments: object) -> Any:
    if code:
        raise failure(code)


def _load(path: str, functions: dict[str, tuple[Any, ...]]) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(path)
        for name, (result, *parameters) in functions.items():
            function = getattr(library, name)
            function.argtypes = parameters
            function.restype = c_int if result is _ERR else result
            if result is _ERR:
                function.errcheck = _raise_failure
    except (OSError, AttributeError) as error:
        raise ImportError(f"{error}: install busker-bus from a wheel, which has the libraries, or "
                          f"give the path of this version's {SONAME} in BUSKER_LIBRARY") from None
    return library


def _find() -> str:
    """A path that a later change of directory does not affect, or else a name to search for."""
    path = os.environ.get("BUSKER_LIBRARY") or (str(BUNDLED) if BUNDLED.exists() else SONAME)
    return os.path.abspath(path) if "/" in path else path


_path = _find()
lib = _load(_path, _FUNCTIONS)


@functools.cache
def sqlite_lib() -> ctypes.CDLL:
    """The embedded store, from beside libbusker. A broker's client never loads it."""
    return _load(os.path.join(os.path.dirname(_path), SQLITE_SONAME), _SQLITE_FUNCTIONS)


# The calls that every message makes. None of them waits, so they keep the GIL. The first two
# declare no parameters, which saves checking them: pass those only ctypes values.
_holding_gil = ctypes.PyDLL(_path)
next_at_once = _holding_gil.bsk_next  # only with a timeout of 0
get_parts = _holding_gil.bsk_delivery_get_parts
ack = _holding_gil.bsk_ack
ack.argtypes = _PTR, _PTR
