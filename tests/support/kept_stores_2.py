"""As kept_stores.py, for what format 2 added. It uses today's programs."""

import signal

from kept_stores import Store, offsets_taken
from processes import BUILD, BUSKER, Broker, Process, wait_until
from streams import content, figures, info, lines, objects, succeed, wait_for_start

IDS, LAMPS, LATER, WORK = "stream:ids", "stream:lamps", "stream:later", "stream:work"
DUE = "2100-01-01T00:00:00Z"


class Lockers:
    """The host of tests/programs/lockers.c."""

    def __init__(self, store: Store, years_ahead: int = 0) -> None:
        self.processes = store.processes
        self.process = self.processes.start(BUILD / "tests/programs/lockers", "tcp://127.0.0.1:0",
                                            store.options[1], years_ahead)
        self.url = self.process.wait_out(r"ready on (\S+)\n")[1]

    def run(self, *args: object, **popen: object) -> Process:
        return self.processes.run(BUSKER, "-s", self.url, *args, **popen)

    def entity(self, command: str, locker: str, *args: object, **popen: object) -> bytes:
        return succeed(self, "entity", command, "lockers", "locker", locker, *args, **popen)

    def dead_letters(self) -> list[dict]:
        return objects(succeed(self, "projection", "dead", "lockers", "letters", "--json"))


def make_lockers(host: Lockers) -> None:
    """Timers, snapshots of the past, a lazy view's rows, an erased entity and a dead letter."""
    for locker, tenants in ("a", "abcde"), ("b", "z"), ("gone", "x"), ("long", "*y*"):
        for tenant in tenants:
            host.entity("command", locker, "rent", stdin=tenant.encode())
    host.entity("erase", "gone", "--yes")
    wait_until(lambda: succeed(host, "view", "lockers", "uses", "a") == b"5\n", "the view")
    wait_until(host.dead_letters, "the dead letter")


def make_work(broker: Broker) -> None:
    """An ordered group with a job that awaits a retry and one behind it, and a filtered group."""
    for key in "aab":
        succeed(broker, "pub", WORK, key, "--key", key)
    succeed(broker, "sub", WORK, "--group", "only-b", "--match-key", "b", "--count", 0)
    worker = broker.subscribe("work", WORK, "--group", "ordered", "--ordered", "--backoff", "1h",
                              "--", "grep", "b")
    worker.wait_out("b")
    assert worker.stop() == 0


def make_lamps(broker: Broker) -> None:
    """Latest values that outlive their log, a deletion, ids, an expiry and delayed messages."""
    succeed(broker, "retain", LAMPS, "--latest", "--id-window", "forever")
    for key, value in ("hall", "on"), ("attic", "on"), ("hall", "dim"):
        succeed(broker, "pub", LAMPS, value, "--key", key, "--id", f"{key}-{value}")
    succeed(broker, "pub", LAMPS, "--key", "attic", "--delete")
    succeed(broker, "trim", LAMPS, "--to", 3, "--yes")
    wait_for_start(broker, LAMPS, 3)
    succeed(broker, "pub", LAMPS, "on", "--key", "porch", "--expires", "20000d")
    succeed(broker, "pub", LATER, "--at", DUE, stdin=lines(0, 3))
    succeed(broker, "pub", LATER, "named", "--at", DUE, "--schedule", "night")


def make_ids(broker: Broker) -> None:
    """Written a few at a time, so that some of their runs have been merged."""
    succeed(broker, "retain", IDS, "--id-window", "forever")
    for part in range(12):
        succeed(broker, "pub", IDS, "--id", part, stdin=lines(0, 100))


def fill(store: Store) -> None:
    host = Lockers(store)
    make_lockers(host)
    store.end(host)
    broker = store.broker()
    make_work(broker)
    make_ids(broker)
    make_lamps(broker)
    store.end(broker)


def assert_streams_whole(broker: Broker) -> None:
    assert [(job["offset"], job["state"], job.get("attempts", 0)) for job in objects(
        succeed(broker, "pending", WORK, "--group", "ordered", "--json"))] == [
            (0, "retrying", 1), (1, "blocked", 0)]
    succeed(broker, "retry", WORK, "--group", "ordered")
    assert offsets_taken(broker, WORK, "ordered") == [0, 1]
    assert succeed(broker, "sub", WORK, "-g", "only-b", "--match-key", "b", "--count", 1) == b"b\n"

    for part in 0, 11:
        acks = succeed(broker, "pub", IDS, "--id", part, "--print-offsets", stdin=lines(0, 100))
        assert acks == lines(100 * part, 100 * part + 100).replace(b"\n", b" duplicate\n")

    values = objects(succeed(broker, "sub", LAMPS, "--from", "latest", "--count", 2, "--json"))
    assert [(each["key"], each["payload"], "expires_at" in each) for each in values] == [
        ("hall", "dim", False), ("porch", "on", True)]
    assert objects(content(broker, LAMPS, "--json"))[0]["delete"]
    assert succeed(broker, "pub", LAMPS, "again", "--id", "hall-dim",
                   "--print-offsets") == b"2 duplicate\n"
    waiting = objects(succeed(broker, "scheduled", LATER, "--json"))
    assert [each.get("name") for each in waiting] == [None, None, None, "night"]
    assert (info(broker, LATER)["end"], figures(broker, LATER)["delayed"]) == (0, 4)


def assert_whole(store: Store) -> None:
    """It has all that `fill` stored. This uses the store up."""
    host = Lockers(store)
    assert_streams_whole(host)
    assert host.entity("get", "a", "--raw") == b"e"
    assert host.entity("get", "long", "--raw", "--at", 301) == b"y"
    host.run("entity", "get", "lockers", "locker", "gone").assert_fails(1, "erased")
    assert [succeed(host, "view", "lockers", "uses", key) for key in "ab"] == [b"5\n", b"1\n"]
    letter, = host.dead_letters()
    assert (letter["entity"], letter["reason"]) == ("locker/b", "no such address")
    store.end(host)

    host = Lockers(store, years_ahead=100)
    assert succeed(host, "sub", LATER, "--count", 4) == lines(0, 3) + b"named\n"
    for locker in "ab":
        wait_until(lambda: host.entity("get", locker, "--raw") == b"-", "the timer")
    store.end(host, signal.SIGTERM)
