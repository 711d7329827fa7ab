"""Entities and views, from Python."""

import asyncio
import contextlib
import functools
import struct

import busker_bus
import pytest
from busker.v1.space_pb2 import EditSpace, Space, SpaceChange, SpaceEdited
from busker_bus import Closed, Conflict, Denied, Error, Invalid, NotFound, Timeout, _watch
from lamps import House
from processes import DEADLINE, wait_until
from teller import Bank


def cents(amount):
    return struct.pack("=q", amount)


def connect(host):
    return contextlib.closing(busker_bus.connect(host.url, timeout=DEADLINE))


def values(changes):
    return {key: row and row.value for key, row in changes.items()}


def deposit(bank, account, amount, **options):
    return bank.entity("account", account).command(cents(amount), type="transfer", **options)


@pytest.fixture
def host(processes):
    return Bank(processes, "data")


@pytest.fixture
def bank(host):
    with connect(host) as bus:
        yield bus.app("bank")


def test_commands_states_and_histories_as_bytes(host, bank):
    ada = bank.entity("account", "ada")
    assert (ada.read().version, ada.read().payload, list(ada.history())) == (0, cents(0), [])
    first, again = (deposit(bank, "ada", 500, id="gift") for _ in range(2))
    assert (first.version, first.duplicate, again.version, again.duplicate) == (1, False, 1, True)
    assert deposit(bank, "ada", -200, base=1).version == 2
    with pytest.raises(Conflict) as stale:
        deposit(bank, "ada", 1, base=1)
    assert stale.value.version == 2
    for kind, cause, attempt in [
        (Denied, "not enough money", lambda: deposit(bank, "ada", -301)),
        (Error, "wrong size", lambda: ada.command(b"", type="transfer")),
        (Invalid, "needs its type", lambda: ada.command(cents(1))),
        (Invalid, "id is empty", lambda: deposit(bank, "", 1)),
        (NotFound, "no entity type", bank.entity("vault", "ada").read),
        (NotFound, "only at version 2", lambda: ada.read(version=3)),
        (NotFound, "no imported protobuf module defines balance", lambda: ada.read().message),
    ]:
        with pytest.raises(kind, match=cause):
            attempt()

    gift, rent = ada.history()
    assert (gift.type, gift.payload, gift.version, gift.command_id) == (
        "moved", cents(500), 1, "gift")
    assert (gift.partition, gift.offset + 1) == (first.partition, first.offset)
    assert list(ada.history(after=1)) == [rent]
    assert ada.read() == busker_bus.State("balance", cents(300), 2, rent.time_ns)
    assert ada.read(version=1).payload == cents(500)
    assert ada.read(time_ns=gift.time_ns - 1).version == 0

    host.process.pause()
    with pytest.raises(Timeout) as doubt:
        deposit(bank, "ada", 1, id="late", timeout=0.01)
    assert "repeat it with id='late'" in doubt.value.__notes__[0]
    host.process.resume()
    assert deposit(bank, "ada", 1, id="late").version == 3
    bank.close()
    with pytest.raises(Closed):
        ada.read()


def test_protobuf_messages_go_by_their_names(bus):
    house = bus.app("spaces").entity("space", "house")
    red = [SpaceChange(thing=b"door", name=b"colour", value=b"red")]
    assert house.command(EditSpace(changes=red)).version == 1
    state, [event] = house.read(), house.history()
    assert state.decode(Space).things[0].name == b"door" and state.message == state.decode(Space)
    assert event.message == SpaceEdited(changes=red)
    with pytest.raises(Invalid, match="it is a busker.v1.Space, not a busker.v1.EditSpace"):
        state.decode(EditSpace)
    with pytest.raises(Invalid, match="not a transfer"):
        house.command(EditSpace(changes=red), type="transfer")


def test_a_view_is_read_and_watched_merged_over_its_partitions(bank):
    total, balances = bank.view("total"), bank.view("balances")
    names = ["ada", "adam", "bob", "cy", "di", "ed"]
    with total.watch() as watch, balances.watch("ada") as only_ada:
        assert next(watch) == next(only_ada) == {}
        receipts = []
        for count, name in enumerate(names, 1):
            receipts.append(deposit(bank, name, 10))
            assert total.get("all", after=receipts[-1]).number == 10 * count
            assert watch.next(DEADLINE)[b"all"].number == 10 * count
        assert len({receipt.partition for receipt in receipts}) > 1
        assert values(only_ada.next(DEADLINE)) == {b"ada": b"10"}
        for name, amount in ("ada", 0), ("bob", 1):
            deposit(bank, name, amount)
            with pytest.raises(Timeout):
                only_ada.next(0.05)
    assert list(watch) == []

    assert [row.key for row in balances.rows(start="adam", end="di")] == [b"adam", b"bob", b"cy"]
    partition = receipts[0].partition
    assert [row.key.decode() for row in balances.rows(partition=partition)] == [
        name for name, receipt in zip(names, receipts) if receipt.partition == partition]
    for kind, attempt in [(NotFound, lambda: balances.get("ad")),
                          (NotFound, bank.view("absent").watch),
                          (Invalid, lambda: balances.watch("a", end="b"))]:
        with pytest.raises(kind):
            attempt()


def test_an_erased_entity_is_gone_and_its_watchers_see_that(bank):
    ada = bank.entity("account", "ada")
    with pytest.raises(NotFound):
        ada.erase()
    for name in "ada", "bob":
        deposit(bank, name, 5)
    with bank.view("balances").watch() as watch:
        assert values(next(watch)) == {b"ada": b"5", b"bob": b"5"}
        asyncio.run(ada.erase_async(timeout=DEADLINE))
        assert watch.next(DEADLINE) == {b"ada": None}
    for attempt in ada.read, lambda: list(ada.history()), lambda: deposit(bank, "ada", 1):
        with pytest.raises(NotFound):
            attempt()


def test_a_watch_keeps_a_copy_of_a_view_of_several_pages(processes):
    with connect(House(processes)) as bus:
        lamps, wanted, copy = bus.app("house").view("lamps"), {}, {}
        watch = lamps.watch()
        with bus.producer("stream:lamps") as producer:
            for number in range(2100):
                wanted[key := b"\xff%d" % number] = b"\0on"
                producer.publish(wanted[key], key=key)
        while copy != wanted:
            copy.update(values(watch.next(DEADLINE)))
        assert [row.key for row in lamps.rows()] == sorted(wanted)
        bus.publish("stream:lamps", key=b"\xff7", delete=True)
        assert watch.next(DEADLINE) == {b"\xff7": None}


def test_a_watch_finds_what_changed_while_it_was_cut_off(processes, monkeypatch):
    monkeypatch.setattr(_watch, "FIRST_RECHECK", 10 * DEADLINE)
    house = House(processes)
    with connect(house) as bus:
        watch = bus.app("house").view("lamps").watch(end="z")
        for key in "hall", "porch", "attic":
            bus.publish("stream:lamps", "on", key=key)
            while key.encode() not in watch.next(DEADLINE):
                pass
        house.process.kill()

        elsewhere = House(processes, "elsewhere")
        with connect(elsewhere) as other:
            other.publish("stream:lamps", key="hall", delete=True)
            other.publish("stream:lamps", "off", key="porch")
            other.publish("stream:lamps", "on", key="zoo")
            last = other.app("house").view("lamps").watch("zoo")
            while not last.next(DEADLINE):
                pass
        elsewhere.process.kill()
        with pytest.raises(Timeout):
            watch.next(0)

        House(processes)
        assert values(watch.next(DEADLINE)) == {b"hall": None, b"porch": b"off"}


def test_after_a_gap_a_watch_also_finds_changes_that_nobody_announces(broker, bus, monkeypatch):
    """As those of a cluster's node that is still out of reach. A list stands in for the view."""
    monkeypatch.setattr(_watch, "FIRST_RECHECK", 0.01)
    rows = []
    watch = _watch.Watch(functools.partial(bus.consumer, "topic:silent"), lambda *_: rows,
                         _watch.KeyRange(b"", b""), DEADLINE)
    assert next(watch) == {}
    broker.process.kill()
    wait_until(lambda: not watch._consumer.connected, "the link to end")
    rows[:] = [busker_bus.Row(b"hall", b"on", 0, 0)]
    with pytest.raises(Timeout):  # a read counts only once it is subscribed again
        watch.next(0)
    broker.start_again()
    assert values(watch.next(DEADLINE)) == {b"hall": b"on"}
    rows.clear()
    assert watch.next(DEADLINE) == {b"hall": None}


def test_each_call_has_a_twin_for_asyncio(bank):
    async def main():
        ada, balances = bank.entity("account", "ada"), bank.view("balances")
        async with await balances.watch_async() as watch:
            assert await anext(watch) == {}
            cancelled = asyncio.create_task(watch.next_async())
            await asyncio.sleep(0)
            cancelled.cancel()
            waiting = asyncio.create_task(watch.next_async(DEADLINE))
            receipt = await ada.command_async(cents(5), type="transfer")
            assert values(await waiting) == {b"ada": b"5"}
        assert [changes async for changes in watch] == []
        assert (await ada.read_async()).payload == cents(5)
        assert [event.version async for event in ada.history_async()] == [1]
        assert (await bank.view("total").get_async("all", after=receipt)).number == 5
        assert [row.key async for row in balances.rows_async()] == [b"ada"]

    asyncio.run(main())
