"""Stores that outlive a version: what goes into one, and what a version's programs show of it.

The stores in tests/data were filled this way, as are those of tests/upgrade. A `build` is a folder
with bin/ and tests/programs/, of this version or of an earlier one.
"""

import re
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import zmq
from net_peers import PATIENT
from peer import Peer
from postgres import Database
from processes import BUILD, Broker, Processes
from streams import content, figures, info, lines, objects, succeed, wait_for_start
from teller import UNLUCKY, Bank

STREAMS = [f"stream:{name}" for name in (
    "emptied", "jobs", "jobs.dead.dead", "jobs.dead.redriven", "orders", "orders.dead.mail",
    "trimmed", "日志")]


def start_broker(processes: Processes, build: Path, *options: object, **where: str) -> Broker:
    """That build's buskerd, with commands from its busker."""
    broker = processes.broker("--http", "off", *options, program=build / "bin/buskerd", **where)
    broker.client = build / "bin/busker"
    return broker


@dataclass
class Store:
    """A SQLite store's directory, or a database."""
    processes: Processes
    place: Path | Database

    @property
    def options(self) -> tuple[str, object]:
        if isinstance(self.place, Database):
            return "--store", self.place.url
        return "--data", self.place

    def broker(self, build: Path = BUILD, *options: object) -> Broker:
        return start_broker(self.processes, build, *self.options, *PATIENT, *options)

    def bank(self, build: Path = BUILD) -> Bank:
        return Bank(self.processes, self.options[1], build)

    def save(self, copy: Path) -> Path:
        """Copies its directory, or dumps its database."""
        if isinstance(self.place, Database):
            copy.write_bytes(self.place.dump())
        else:
            shutil.copytree(self.place, copy)
        return copy

    def load(self, copy: Path) -> "Store":
        if isinstance(self.place, Database):
            assert self.processes.run(*self.place.psql("-f", copy)).status == 0
        else:
            shutil.copytree(copy, self.place)
        return self

    def end(self, host: Broker | Bank, number: int = signal.SIGKILL) -> None:
        """Ends the program that has it open, and spares the next one the wait for its lease."""
        host.process.stop(number)
        if isinstance(self.place, Database):
            self.place.sql("select pg_terminate_backend(pid, 60000) from pg_stat_activity where"
                           " datname = current_database() and pid <> pg_backend_pid();"
                           " update busker.members set expires = '2020-01-01'")


def make_orders(broker: Broker) -> None:
    """Every part of a message; a group with a dead letter, and one with a hole in its acks."""
    succeed(broker, "retain", "stream:orders", "--age", "36500d", "--bytes", "1GB")
    succeed(broker, "pub", "stream:orders", "2 lamps", "--key", "o-17", "--type", "Ordered",
            "--header", "via=web", "--header", "via=eu")
    succeed(broker, "pub", "stream:orders", "--key", b"\xfe", stdin=b"bad\n\n\xff\0\n")
    succeed(broker, "pub", "stream:orders", "spans pages " * 1500)
    worker = broker.subscribe("work", "stream:orders", "--group", "mail", "--attempts", 1,
                              "--", "sh", "-c", "! grep -q bad && echo done")
    worker.wait_out("(done\n){4}")
    succeed(broker, "sub", "stream:orders.dead.mail", "--count", 1)
    assert worker.stop() == 0
    succeed(broker, "sub", "stream:orders", "--group", "billing", "--count", 1)
    stuck = broker.subscribe("work", "stream:orders", "--group", "billing",
                             "--", "sh", "-c", "echo started; sleep 60")
    stuck.wait_out("started")
    succeed(broker, "sub", "stream:orders", "--group", "billing", "--count", 2)
    stuck.reap()


def make_trimmed(broker: Broker) -> None:
    """A log that has lost a prefix, and with it a named producer's records; and an emptied one."""
    with zmq.Context() as context:
        peer = Peer(context, broker.url).greet()
        named = peer.open(b"stream:trimmed", producer_id=7, name=b"importer", holder=1)
        named.publish(b"0", b"1", position=b"line 2")
        named.acked()
        peer.socket.close()
    succeed(broker, "pub", "stream:trimmed", stdin=lines(2, 20))
    succeed(broker, "pub", "stream:emptied", stdin=lines(0, 5))
    for address, count in ("stream:trimmed", 12), ("stream:emptied", 5):
        succeed(broker, "retain", address, "--acked")
        succeed(broker, "sub", address, "--group", "g", "--count", count)
        wait_for_start(broker, address, count)


def work(broker: Broker, group: str, count: int, succeeds: str, *options: object) -> None:
    """Runs that many jobs, and acks those whose number `n` meets the condition."""
    worker = broker.subscribe("work", "stream:jobs", "--group", group, *options, "--",
                              "sh", "-c", f"read n; echo ran >&2; [ $(({succeeds})) = 1 ]")
    worker.wait_for(lambda: worker.err.count("ran\n") == count, "its jobs")
    assert worker.stop() == 0


def make_groups(broker: Broker, count: int = 40) -> None:
    """stream:jobs has numbered lines, and a group in each state that a broker can end in."""
    succeed(broker, "pub", "stream:jobs", stdin=lines(0, count))
    work(broker, "gaps", count, "n % 2 == 0", "--backoff", "1m")
    succeed(broker, "sub", "stream:jobs", "--group", "paused", "--count", count - 10)
    succeed(broker, "pause", "stream:jobs", "--group", "paused")
    for group in "dead", "redriven":
        work(broker, group, count, "n % 20 != 0", "--attempts", 1)
        succeed(broker, "sub", f"stream:jobs.dead.{group}", "--count", count // 20)
    succeed(broker, "redrive", "stream:jobs", "--group", "redriven")
    work(broker, "redriven", count // 20, "n % 40 == 0", "--backoff", "1m")


def make_spaces(broker: Broker) -> None:
    """A snapshot that holds properties and a tombstone, and edits from after it."""
    succeed(broker, "space", "put", "house", "door", "colour=red", "lock=")
    succeed(broker, "space", "put", "house", "shed", "colour=green")
    succeed(broker, "space", "rm", "house", "shed")
    for reading in range(4, 103):
        succeed(broker, "space", "put", "house", "meter", f"reading={reading}")
    succeed(broker, "space", "put", "家", "窓", "色=青")


def make_bank(bank: Bank) -> None:
    """An index past its first row, a snapshot, ids, records, offsets and a skip."""
    bank.ask(*(f"transfer pay{n} - ada 2" for n in range(75)), "transfer rent ada bob 40",
             f"transfer prize - 日本 {UNLUCKY}", "transfer tip 日本 cy 13")
    unlucky, = (event for event in bank.events() if event.cents == UNLUCKY)
    bank.ask(f"skip {unlucky.partition} {unlucky.offset}", "view moves", "view total")


def fill(store: Store, build: Path, end: int = signal.SIGKILL) -> None:
    """With all that format 1 can hold. Its programs are ended by that signal."""
    bank = store.bank(build)
    make_bank(bank)
    store.end(bank)
    broker = store.broker(build, "--partitions", 2)
    for make in make_orders, make_trimmed, make_spaces, make_groups:
        make(broker)
    succeed(broker, "pub", "stream:日志", "the last write")
    store.end(broker, end)


def offsets_taken(broker: Broker, address: str, group: str) -> list[int]:
    """Takes all that the group has left."""
    groups = figures(broker, address)["groups"]
    left, = (each["backlog"] for each in groups if each["name"] == group)
    taken = succeed(broker, "sub", address, "--group", group, "--count", left, "--json")
    return sorted(message["offset"] for message in objects(taken))


def groups_shown(broker: Broker, address: str) -> dict:
    found = {}
    for group in figures(broker, address).get("groups", []):
        name = group["name"]
        found[name] = {field: group[field] for field in ("offset", "backlog", "dead", "paused")}
        succeed(broker, "resume", address, "--group", name)
        if group.get("retrying"):
            succeed(broker, "retry", address, "--group", name)
        found[name]["left"] = offsets_taken(broker, address, name)
        if group["dead"]:
            succeed(broker, "redrive", address, "--group", name)
            found[name]["redriven"] = offsets_taken(broker, address, name)
    return found


def stream_shown(broker: Broker, address: str) -> dict:
    facts = info(broker, address)
    return {"facts": {name: facts[name] for name in ("start", "end", "age", "bytes", "acked")},
            "messages": objects(content(broker, address, "--json")),
            "groups": groups_shown(broker, address)}


def position_shown(broker: Broker) -> str:
    with zmq.Context() as context:
        peer = Peer(context, broker.url).greet()
        opened = peer.open(b"stream:trimmed", producer_id=8, name=b"importer", holder=2).opened
        peer.socket.close(linger=0)
    return opened.position.decode()


def spaces_shown(broker: Broker) -> dict:
    found = {command: objects(succeed(broker, "space", *command.split())) for command in (
        "get house --with-version", "get house --at 2", "get 家", "log house", "log 家")}
    stale = broker.run("space", "put", "house", "shed", "a=b", "--base", 2)
    found["tombstone"] = re.findall(r"was deleted at version \d+", stale.err)
    found["next"] = int(succeed(broker, "space", "put", "house", "door", "a=b", "--base", 1))
    return found


def bank_shown(bank: Bank) -> dict:
    views = "view balances", "view events", "view total", "view moves"
    return {"entities": bank.ask("balance ada", "balance ada 3", "balance ada 70", "balance 日本"),
            "events": [list(event) for event in bank.events()],
            "views": bank.ask(*views),
            "commands": bank.ask("transfer rent ada bob 40", "transfer new ada cy 1"),
            "views after": bank.ask(*views),
            "views rebuilt": bank.ask("rebuild fussy", "rebuild total", *views)}


def shown(store: Store, build: Path) -> dict:
    """All that `fill` stored, as JSON values. This uses the store up: groups take their messages,
    and entities are given commands."""
    broker = store.broker(build)
    found = {address: stream_shown(broker, address) for address in STREAMS}
    found |= {"position": position_shown(broker), "spaces": spaces_shown(broker)}
    store.end(broker, signal.SIGTERM)
    bank = store.bank(build)
    found["bank"] = bank_shown(bank)
    store.end(bank)
    return found
