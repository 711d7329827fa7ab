"""Producers, consumers, calls, applications and Spaces on a Busker bus. Begin with `connect`, for
a broker, or with `embed`, for a bus in this process.

Times are in seconds, and a timeout of None has no limit. Ctrl-C ends any wait. Each method that
waits has a twin for asyncio, whose name ends in `_async`."""
from ._app import App
from ._bus import Bus, connect, connect_async
from ._calls import Ack
from ._consumer import ChannelError, Consumer
from ._editing import Change, Edit
from ._embedded import embed, embed_async
from ._entity import Entity, Event, Receipt, State
from ._errors import (Closed, Conflict, Denied, Error, Exists, Failed, Fenced, Full, Invalid,
                      NotFound, Timeout, TooBig, Unknown, Unreachable)
from ._keys import KeyPair, PublicKey
from ._library import lib as _lib
from ._message import Message
from ._producer import Outcome, Producer, ProducerStats
from ._proxy import Proxy
from ._snapshot import Snapshot, Thing
from ._space import Space
from ._streams import Scheduled
from ._values import Backoff
from ._view import View
from ._watch import Row, Watch

__version__: str = _lib.bsk_version().decode()

__all__ = [
    "Ack", "App", "Backoff", "Bus", "Change", "ChannelError", "Closed", "Conflict", "Consumer",
    "Denied", "Edit", "Entity", "Error", "Event", "Exists", "Failed", "Fenced", "Full", "Invalid",
    "KeyPair", "Message", "NotFound", "Outcome", "Producer", "ProducerStats", "Proxy", "PublicKey",
    "Receipt", "Row", "Scheduled", "Snapshot", "Space", "State", "Thing", "Timeout", "TooBig",
    "Unknown", "Unreachable", "View", "Watch", "connect", "connect_async", "embed", "embed_async",
]
