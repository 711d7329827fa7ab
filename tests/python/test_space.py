"""Spaces, from Python."""

import copy
import json

import pytest
from busker_bus import Change, Conflict, Exists, Invalid, NotFound, Timeout
from processes import DEADLINE


def test_edits_bounces_snapshots_and_history(broker, bus):
    house = bus.space("house")
    assert (house.read().version, house.read()) == (0, {})
    assert house.put("door", {"colour": "grün", "raw": b"\0\xff"}) == 1
    first = house.read()
    changes = (Change.remove("door", "raw"), Change.put("wall", "height", ""))
    assert [house.edit(changes, base=1, id="once") for _ in range(2)] == [2, 2]
    with pytest.raises(Conflict, match="'door' changed at version 2") as bounce:
        house.delete("door", base=1)
    assert bounce.value.version == 2
    assert json.loads(broker.run("space", "get", "house").out) == {
        "door": {"colour": "grün"}, "wall": {"height": ""}}
    assert house.delete("door") == 3
    for kind, attempt in [(NotFound, lambda: house.delete("door")),
                          (NotFound, lambda: house.read(version=4)),
                          (Invalid, lambda: house.read(version=-1)),
                          (Invalid, lambda: house.put("a\0b", {"n": "v"})),
                          (Invalid, lambda: house.edit([])),
                          (TypeError, lambda: copy.copy(first))]:
        with pytest.raises(kind):
            attempt()
    history = list(house.history())
    assert [edit.version for edit in history] == [1, 2, 3] and history[1].changes == changes
    assert list(house.history(after=2)) == history[2:]
    assert house.read(version=1) == house.read(time_ns=history[0].time_ns) == first
    assert house.read(time_ns=0) == {} and house.read() == {"wall": {"height": b""}}

    door = first["door"]
    assert "door\0" not in first and 5 not in first and door.get("size") is None
    bus.close()
    first = None
    assert (door.version, dict(door)) == (1, {"colour": "grün".encode(), "raw": b"\0\xff"})


def test_editing_from_a_snapshot_creating_and_reverting(bus):
    house = bus.space("house")
    empty = house.read_cached()
    assert house.create("door", {"colour": "red"}) == 1
    with pytest.raises(Exists):
        house.create("door", {})
    with pytest.raises(Conflict):
        house.put("door", {"colour": "blue"}, base=empty)
    with house.proxy() as proxy:
        seen = proxy.snapshot()
        assert proxy.put("door", {"colour": "blue"}, base=seen) == house.read_cached().version == 2
    with pytest.raises(Conflict):
        house.revert(1, base=seen)
    assert (house.revert(1), house.read()) == (3, seen)
    assert (house.revert(empty), house.read()) == (4, {})
    assert next(house.history()).changes[0] == Change.create("door")


def test_trimming_and_erasing(bus):
    house = bus.space("house")
    for colour in "red", "blue", "tan":
        house.put("door", {"colour": colour})
    with pytest.raises(Invalid):
        house.trim(before=-1)
    house.trim(before=2)
    assert [edit.version for edit in house.history(after=2)] == [3]
    with pytest.raises(NotFound):
        house.read(version=1)
    with house.proxy() as proxy:
        house.erase()
        while not isinstance(proxy.cut_off, NotFound):
            proxy.wait(DEADLINE)
        assert proxy.snapshot() == {}


def test_a_proxy_shows_its_edits_and_says_when_it_is_cut_off(broker, bus):
    house = bus.space("house")
    with house.proxy(silence=0.5) as proxy:
        assert next(proxy).version == house.read().version == 0
        assert proxy.put("door", {"colour": "red"}) == proxy.snapshot().version == 1
        broker.process.pause()
        while not proxy.cut_off:
            assert proxy.wait(DEADLINE).to_dict() == {"door": {"colour": b"red"}}
        with pytest.raises(Timeout) as doubt:
            bus.space("barn").put("door", {"colour": "red"}, timeout=0.01)
        assert "repeat it with id=" in doubt.value.__notes__[0]
        broker.restart()
        house.put("door", {"colour": "blue"})
        assert next(each for each in proxy if each.version == 2)["door"]["colour"] == b"blue"
    assert list(proxy) == []
