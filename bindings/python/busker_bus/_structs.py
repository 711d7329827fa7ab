"""The structs of include/busker/, under their C names. A test checks them against the headers."""
from ctypes import (POINTER, Structure, c_bool, c_char, c_char_p, c_int, c_int64, c_size_t,
                    c_uint8, c_uint32, c_uint64, c_void_p, sizeof)

from ._errors import Invalid


class Checked(Structure):
    """Sets its own `size`, and refuses a number that ctypes would wrap around in silence."""

    def __init__(self, **fields: object) -> None:
        super().__init__(**fields)
        if hasattr(type(self), "size"):
            self.size = sizeof(self)
        for name, value in fields.items():
            if isinstance(value, int) and getattr(self, name) != value:
                raise Invalid(f"{name}: {value} is out of range")


class Lent(Structure):
    """A bsk_bytes that points into a Python bytes, and keeps that alive."""
    _fields_ = [("data", c_char_p), ("size", c_size_t)]


class bsk_bytes(Structure):
    _fields_ = [("data", POINTER(c_char)), ("size", c_size_t)]

    def copy(self) -> bytes:
        data: bytes = self.data[:self.size]  # an empty slice reads nothing, even at NULL
        return data

    def text(self) -> str:
        return self.copy().decode(errors="replace")


class bsk_runtime_options(Checked):
    _fields_ = [("size", c_size_t), ("workers", c_uint32), ("blocking_threads", c_uint32),
                ("spin_us", c_int64), ("slow_handler_ms", c_int64), ("mailbox", c_uint32),
                ("cycle", c_uint32), ("credit_bytes", c_size_t), ("max_message_bytes", c_size_t)]


class bsk_curve_key(Structure):
    _fields_ = [("bytes", c_uint8 * 32)]


class bsk_keypair(Structure):
    _fields_ = [("public_key", bsk_curve_key), ("secret_key", bsk_curve_key)]


class bsk_key_text(Structure):
    _fields_ = [("text", c_char * 41)]


class bsk_net_options(Checked):
    _fields_ = [("size", c_size_t), ("listen", c_char_p), ("advertise", c_char_p),
                ("name", c_char_p), ("peers", c_void_p), ("peer_count", c_size_t),
                ("directory", c_char_p), ("serve_directory", c_bool),
                ("keypair", POINTER(bsk_keypair)), ("server_key", POINTER(bsk_curve_key))]


class bsk_backoff(Checked):
    _fields_ = [("attempts", c_uint32), ("first_ms", c_int64), ("max_ms", c_int64)]


class bsk_header(Structure):
    _fields_ = [("name", bsk_bytes), ("value", bsk_bytes)]


class bsk_producer_options(Checked):
    _fields_ = [("size", c_size_t), ("name", c_char_p), ("window_bytes", c_size_t),
                ("counts_only", c_bool), ("unknown_after_ms", c_int64),
                ("max_deliveries", c_uint32), ("retry", POINTER(bsk_backoff)),
                ("halt_on_failure", c_bool)]


class bsk_publish_options(Structure):
    _fields_ = [("size", c_size_t), ("key", Lent), ("type", c_char_p),
                ("headers", POINTER(Lent)),  # a name, then its value
                ("header_count", c_size_t), ("expires_ms", c_int64), ("call", c_bool),
                ("number", POINTER(c_uint64)), ("position", Lent), ("call_timeout_ms", c_int64),
                ("id", Lent), ("delay_ms", c_int64), ("at_ns", c_int64), ("schedule", c_char_p),
                ("expect", POINTER(c_uint64)), ("deletes", c_bool)]


class bsk_outcome(Structure):
    _fields_ = [("producer", c_void_p), ("kind", c_int), ("first", c_uint64), ("count", c_uint64),
                ("reason", c_char_p), ("reply", bsk_bytes), ("offset", c_uint64),
                ("duplicate", c_bool), ("conflict", c_bool)]


class bsk_producer_stats(Checked):
    _fields_ = [("size", c_size_t), ("published", c_uint64), ("acked", c_uint64),
                ("failed", c_uint64), ("unknown", c_uint64), ("backlog", c_uint64),
                ("consumers", c_uint32), ("max_payload_bytes", c_size_t), ("connected", c_bool)]


class bsk_consumer_options(Checked):
    _fields_ = [("size", c_size_t), ("window_bytes", c_size_t), ("limit", c_uint64),
                ("patience_ms", c_int64), ("hold", c_uint32), ("deadline_ms", c_int64),
                ("group", c_char_p), ("from_", c_int), ("from_offset", c_uint64),
                ("from_time_ns", c_int64), ("ordered", c_bool), ("retry", POINTER(bsk_backoff)),
                ("match_keys", POINTER(c_char_p)), ("match_key_count", c_size_t),
                ("match_types", POINTER(c_char_p)), ("match_type_count", c_size_t)]


class bsk_delivery_parts(Structure):
    _fields_ = [("size", c_size_t), ("payload", bsk_bytes), ("key", bsk_bytes),
                ("type", bsk_bytes), ("address", c_char_p), ("attempt", c_uint32),
                ("has_headers", c_bool), ("offset", c_uint64), ("time_ns", c_int64),
                ("sender_name", c_char_p), ("producer_name", c_char_p), ("id", bsk_bytes),
                ("is_deletion", c_bool), ("expires_in_ms", c_int64),
                ("stream_identity", c_uint64)]


class bsk_scheduled_info(Structure):
    _fields_ = [("due_ns", c_int64), ("name", bsk_bytes), ("sender", bsk_bytes), ("id", bsk_bytes),
                ("key", bsk_bytes), ("size", c_size_t)]


class bsk_channel_error(Structure):
    _fields_ = [("consumer", c_void_p), ("kind", c_int), ("count", c_uint64),
                ("address", c_char_p), ("text", c_char_p)]


class bsk_space_change(Structure):
    _fields_ = [("kind", c_int), ("thing", bsk_bytes), ("name", bsk_bytes), ("value", bsk_bytes)]


class bsk_command_options(Checked):
    _fields_ = [("size", c_size_t), ("id", c_char_p), ("has_base", c_bool), ("base", c_uint64)]


class bsk_position(Structure):
    _fields_ = [("partition", c_uint32), ("offset", c_uint64)]


class bsk_receipt(Structure):
    _fields_ = [("refusal", c_int), ("duplicate", c_bool), ("version", c_uint64),
                ("position", bsk_position), ("text", c_char * 232)]


class bsk_as_of(Checked):
    _fields_ = [("size", c_size_t), ("has_version", c_bool), ("version", c_uint64),
                ("time_ns", c_int64)]


class bsk_history_options(Checked):
    _fields_ = [("size", c_size_t), ("after", c_uint64), ("limit", c_uint32), ("wait_ms", c_int64),
                ("types", c_void_p)]


class bsk_event(Structure):
    _fields_ = [("msg", c_void_p * 2), ("entity_type", c_char_p), ("key", bsk_bytes),
                ("version", c_uint64), ("partition", c_uint32), ("offset", c_uint64),
                ("time_ns", c_int64), ("type", bsk_bytes), ("payload", bsk_bytes)]


class bsk_history(Structure):
    _fields_ = [("events", POINTER(POINTER(bsk_event))), ("count", c_size_t),
                ("version", c_uint64)]


class bsk_encoded(Structure):
    _fields_ = [("type", c_char_p), ("payload", bsk_bytes)]


class bsk_encoded_state(Structure):
    _fields_ = [("state", bsk_encoded), ("version", c_uint64), ("time_ns", c_int64)]


class bsk_query(Checked):
    _fields_ = [("size", c_size_t), ("key", Lent), ("from_", Lent), ("to", Lent),
                ("limit", c_uint32), ("has_partition", c_bool), ("partition", c_uint32),
                ("after", POINTER(bsk_position))]


class bsk_view_row(Structure):
    _fields_ = [("key", bsk_bytes), ("value", bsk_bytes), ("number", c_int64), ("time_ns", c_int64)]


class bsk_view_rows(Structure):
    _fields_ = [("rows", POINTER(bsk_view_row)), ("count", c_size_t), ("next", bsk_bytes)]


class bsk_proxy_options(Checked):
    _fields_ = [("size", c_size_t), ("silence_ms", c_int64)]
