"""A bus, from which everything else is opened, and connecting to a broker's."""
import contextlib
import functools
import logging
import operator
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from ctypes import byref, c_void_p, pointer
from datetime import datetime
from typing import Literal

from ._app import App
from ._calls import Ack, Calls, Request, call_request
from ._closing import Closing, Losses, raise_together
from ._consumer import ChannelError, Consumer, log_error
from ._errors import Closed, Error, Expectation, Failed, Invalid, Unknown
from ._handle import Handle
from ._keys import KeyPair, PublicKey, c_key, c_keypair
from ._library import lib
from ._message import Message
from ._producer import Producer, publish_options
from ._resource import Resource
from ._space import Space
from ._streams import Scheduled, get_latest, list_scheduled
from ._structs import (bsk_consumer_options, bsk_net_options, bsk_producer_options,
                       bsk_runtime_options)
from ._values import (Backoff, Data, FilePath, Headers, c_backoff, c_text, c_texts, option_ms,
                      wait_ms)
from ._waiting import DEFAULT_TIMEOUT, Deadline, async_twin, interruptible, retry

MAX_MESSAGE_BYTES = 1 << 30  # the broker sets the real limit
SHUTDOWN_MS = 3000
FROM_START, FROM_END, FROM_OFFSET, FROM_TIME, FROM_LATEST = range(5)
NAMED_STARTS = {"start": FROM_START, "end": FROM_END, "latest": FROM_LATEST}

Start = Literal["start", "end", "latest"] | int


def _place(start: Start, since_ns: int | None) -> dict[str, int]:
    if since_ns is not None and start != "start":
        raise Invalid("give either start or since_ns")
    if since_ns is not None:
        return {"from_": FROM_TIME, "from_time_ns": since_ns}
    if isinstance(start, int):
        return {"from_": FROM_OFFSET, "from_offset": start}
    if start not in NAMED_STARTS:
        raise Invalid(f"start: {start!r} is not 'start', 'end', 'latest' or an offset")
    return {"from_": NAMED_STARTS[start]}


def _count(name: str, value: int | None) -> int:
    """In options 0 means the default, which is None here."""
    if value == 0:
        raise Invalid(f"{name} must be at least 1")
    return value or 0


class Bus(Resource):
    """From `connect` or `embed`. Closing it closes all that was opened from it. Leaving `with`
    first waits for what was published, unless an exception is on its way, and raises Failed or
    Unknown if any of it was not acked and the program has not been told. Threads may share it."""

    def __init__(self, runtime: Handle, bus: Handle, closing: Closing) -> None:
        """Not for applications. An embedded bus owns its runtime, so one handle is both."""
        super().__init__(runtime, None, functools.partial(_finish_and_warn, runtime, bus, closing))
        self._bus = bus
        self._closing = closing
        self._spaces = (None if bus is runtime else
                        bus.open(bus.name, lib.bsk_spaces_connect, lib.bsk_spaces_close))
        self._calls = Calls(bus)
        self._producers: dict[int, tuple[weakref.ref[Producer], Losses]] = {}  # the open ones

    @interruptible
    def producer(self, address: str, *, keep_outcomes: bool = False, name: str | None = None,
                 retry: Backoff | None = None, max_deliveries: int | None = None,
                 halt_on_failure: bool = False, unknown_after: float | None = None,
                 window_bytes: int | None = None,
                 timeout: float | None = DEFAULT_TIMEOUT) -> Producer:
        """With `keep_outcomes` the application must read them, as unread replies fill the window.
        The other options are those of busker/producer.h, and None is the default there."""
        options = bsk_producer_options(
            name=c_text(name), retry=c_backoff(retry), halt_on_failure=halt_on_failure,
            max_deliveries=_count("max_deliveries", max_deliveries),
            unknown_after_ms=option_ms(unknown_after),
            window_bytes=_count("window_bytes", window_bytes))
        closing, producers, losses = self._closing, self._producers, Losses()

        def close(producer: c_void_p) -> None:
            closing.queues.pop(producer.value, None)
            producers.pop(id(losses), None)
            losses.move_to(closing.losses)
            lib.bsk_producer_close(producer)

        handle = self._bus.open(address, lib.bsk_producer_open, close, c_text(address),
                                byref(options), wait_ms(timeout))
        when_collected = None
        if address.startswith("queue:"):
            closing.queues[handle.use(operator.attrgetter("value"))] = handle
            when_collected = functools.partial(closing.collect, handle)
        opened = Producer(handle, self, keep_outcomes, losses, when_collected)
        producers[id(losses)] = weakref.ref(opened), losses
        return opened

    producer_async = async_twin(producer)

    @interruptible
    def consumer(self, address: str, *, group: str | None = None, start: Start = "start",
                 since_ns: int | None = None, hold: int | None = None,
                 deadline: float | None = None, ordered: bool = False,
                 retry: Backoff | None = None, patience: float | None = None,
                 limit: int | None = None, window_bytes: int | None = None,
                 match_keys: str | Iterable[str] = (), match_types: str | Iterable[str] = (),
                 on_error: Callable[[ChannelError], object] = log_error,
                 timeout: float | None = DEFAULT_TIMEOUT) -> Consumer:
        """It gets whatever is published once this has returned. `on_error` is called from within
        its waits. The other options are those of busker/consumer.h, and None is the default there.
        """
        keys, key_count = c_texts(match_keys)
        types, type_count = c_texts(match_types)
        options = bsk_consumer_options(
            group=c_text(group), hold=_count("hold", hold), deadline_ms=option_ms(deadline),
            ordered=ordered, retry=c_backoff(retry), patience_ms=option_ms(patience),
            limit=_count("limit", limit), window_bytes=_count("window_bytes", window_bytes),
            match_keys=keys, match_key_count=key_count, match_types=types,
            match_type_count=type_count, **_place(start, since_ns))
        handle = self._bus.open(address, lib.bsk_consumer_open, lib.bsk_consumer_close,
                                c_text(address), byref(options), wait_ms(timeout))
        settles = group is not None or address.startswith("queue:")
        return Consumer(handle, self, settles, limit, on_error)

    consumer_async = async_twin(consumer)

    def publish(self, address: str, payload: Data = b"", *, key: Data = b"", type: str = "",
                headers: Headers = (), expires: float | None = None, id: Data | None = None,
                delay: float | None = None, at: datetime | None = None, schedule: str | None = None,
                expect: Expectation | None = None, delete: bool = False,
                timeout: float | None = DEFAULT_TIMEOUT) -> Ack:
        """Publishes to any address, and returns once the message is acked: on a queue, when a
        consumer has finished it. To publish without waiting, open a producer.

        A stream stores it only once for its `id`. It appends it after `delay` or `at` that time,
        and until then it can be replaced or cancelled by its `schedule`, a name. With `expect` it
        raises Conflict unless the key's latest value has that offset, or for "none" there is none.
        `delete` removes that value.

        Raises Failed or Unknown with the reason, or Timeout, after which it may have been sent.
        """
        options = publish_options(key, type, headers, expires, b"", id, delay, at, schedule, expect,
                                  delete)
        request = Request(address, payload, options, timeout)
        return request.ack_in(self._calls.call(request))

    async def publish_async(self, address: str, payload: Data = b"", *, key: Data = b"",
                            type: str = "", headers: Headers = (), expires: float | None = None,
                            id: Data | None = None, delay: float | None = None,
                            at: datetime | None = None, schedule: str | None = None,
                            expect: Expectation | None = None, delete: bool = False,
                            timeout: float | None = DEFAULT_TIMEOUT) -> Ack:
        options = publish_options(key, type, headers, expires, b"", id, delay, at, schedule, expect,
                                  delete)
        request = Request(address, payload, options, timeout)
        return request.ack_in(await self._calls.call_async(request))

    def call(self, address: str, payload: Data, *, key: Data = b"", type: str = "",
             headers: Headers = (), timeout: float | None = DEFAULT_TIMEOUT) -> bytes:
        """Publishes to a queue, and gives the consumer's reply. It is never delivered twice.

        Raises Failed if nobody consumes or the consumer fails it, Unknown if the consumer or the
        link dies, or Timeout, after which it may yet finish."""
        return self._calls.call(call_request(address, payload, key, type, headers, timeout)).reply

    async def call_async(self, address: str, payload: Data, *, key: Data = b"", type: str = "",
                         headers: Headers = (), timeout: float | None = DEFAULT_TIMEOUT) -> bytes:
        request = call_request(address, payload, key, type, headers, timeout)
        return (await self._calls.call_async(request)).reply

    @interruptible
    def get(self, address: str, key: Data, timeout: float | None = DEFAULT_TIMEOUT) -> Message:
        """The key's latest value in a stream, after every publish that has been acked. Raises
        NotFound if it has none, and Invalid if the stream does not keep them."""
        return get_latest(self._bus, address, key, wait_ms(timeout))

    get_async = async_twin(get)

    @interruptible
    def scheduled(self, address: str, *, limit: int | None = None,
                  timeout: float | None = DEFAULT_TIMEOUT) -> list[Scheduled]:
        """A stream's delayed messages, soonest first. The timeout is for each page of them."""
        return list_scheduled(self._bus, address, limit, wait_ms(timeout))

    scheduled_async = async_twin(scheduled)

    @interruptible
    def cancel(self, address: str, schedule: str, *, sender: str | None = None,
               timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Withdraws the delayed message of that name, or raises NotFound if none waits. The right
        `admin` may withdraw another `sender`'s."""
        self._bus.use(lib.bsk_cancel_scheduled, c_text(address), c_text(schedule), c_text(sender),
                      wait_ms(timeout))

    cancel_async = async_twin(cancel)

    @interruptible
    def retain_latest(self, address: str, keep: bool = True, *,
                      timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Has a stream keep each key's last message, beginning with what it holds. With False it
        stops, and the values are deleted."""
        self._bus.use(lib.bsk_retain_latest, c_text(address), keep, wait_ms(timeout))

    retain_latest_async = async_twin(retain_latest)

    @interruptible
    def retain_ids(self, address: str, window: float | None, *,
                   timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Sets how long a stream remembers an id. None is the default, a day."""
        if window is not None and not window > 0:
            raise Invalid("the window of ids must be more than 0 seconds")
        self._bus.use(lib.bsk_retain_ids, c_text(address), option_ms(window), wait_ms(timeout))

    retain_ids_async = async_twin(retain_ids)

    def flush(self, timeout: float | None = None) -> None:
        """Waits until all that its producers have taken has an outcome, those that are closed too.
        Then raises Unknown or Failed if any of it was not acked, and the program has not been told.
        """
        deadline = Deadline(timeout)
        producers = self._producers.copy().values()
        for reference, _ in producers:
            if producer := reference():
                with contextlib.suppress(Closed):
                    retry(producer._await_outcomes, deadline.left())
        library_error = None
        try:
            retry(self._flush_library, deadline.left())
        except (Failed, Unknown) as error:
            library_error = error
        for _, losses in producers:
            losses.move_to(self._closing.losses)
        raise_together(library_error, self._closing.losses.error())

    flush_async = async_twin(flush)

    def _flush_library(self, ms: int) -> None:
        self._bus.use(lib.bsk_bus_flush, ms)

    def app(self, name: str) -> App:
        if not self._spaces:
            raise Invalid(f"{self._bus.name} is embedded, and an application needs a broker")
        handle = self._bus.open(name, lib.bsk_app_connect, lib.bsk_app_close, c_text(name))
        return App(handle, self.consumer)

    def space(self, name: str) -> Space:
        if not self._spaces:
            raise Invalid(f"{self._bus.name} is embedded, and a Space needs a broker")
        return Space(self._spaces, self, name)

    @interruptible
    def close(self) -> None:
        """Waits while topics' and streams' messages are being sent, and withdraws queues' jobs.
        What is lost is logged. Any thread may call it, or a signal handler."""
        super().close()
        _warn(self._closing.losses.error())

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if kind is not None or self.closed:
            return self.close()
        try:
            self._closing.await_jobs()
        finally:
            interruptible(self._handle.close)()
        self._closing.raise_losses(self._closing.await_close(self._bus))

    async def __aexit__(self, kind: object, error: object, trace: object) -> None:
        await async_twin(self.__exit__)(kind, error, trace)


def _warn(*losses: Error | None) -> None:
    for error in filter(None, losses):
        logging.getLogger("busker_bus").warning("%s", error)


def _finish_and_warn(runtime: Handle, bus: Handle, closing: Closing) -> None:
    try:
        closing.await_jobs()
    finally:
        runtime.close()
    _warn(closing.await_close(bus), closing.losses.error())


def _net_options(key: KeyPair | FilePath | None,
                 server_key: PublicKey | FilePath | None) -> bsk_net_options:
    if key is None and server_key is None:
        return bsk_net_options()
    if key is None or server_key is None:
        raise Invalid("an encrypted link needs both key and server_key")
    own = key if isinstance(key, KeyPair) else KeyPair.load(key)
    server = server_key if isinstance(server_key, PublicKey) else PublicKey.load(server_key)
    return bsk_net_options(keypair=pointer(c_keypair(own)), server_key=pointer(c_key(server.text)))


@interruptible
def connect(urls: str | Sequence[str] | None = None, *, key: KeyPair | FilePath | None = None,
            server_key: PublicKey | FilePath | None = None, timeout: float | None = 3) -> Bus:
    """Uses the first broker to answer: by default $BUSKER_URL, or else this host's. Whenever the
    link ends it finds one again, and all that is open carries on.

    Raises Unreachable at the timeout, or Denied if the keys are refused. With a timeout of 0 it
    returns at once, and connects meanwhile."""
    if urls is None:
        urls = os.fsdecode(lib.bsk_default_urls())
    joined = urls if isinstance(urls, str) else ",".join(urls)
    name, options = f"the bus at {joined}", _net_options(key, server_key)

    def start_bus(rt: c_void_p, out: object) -> None:
        net = c_void_p()
        lib.bsk_net_start(rt, byref(options), byref(net))
        lib.bsk_bus_connect(net, c_text(joined), wait_ms(timeout), out)

    rt = c_void_p()
    lib.bsk_start(byref(bsk_runtime_options(workers=1, max_message_bytes=MAX_MESSAGE_BYTES)),
                  byref(rt))
    runtime = Handle(name, rt, lambda rt: lib.bsk_shutdown(rt, SHUTDOWN_MS))
    closing = Closing()
    try:
        return Bus(runtime, runtime.open(name, start_bus, closing.close_bus), closing)
    except BaseException:
        runtime.close()
        raise


connect_async = async_twin(connect)
