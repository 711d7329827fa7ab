"""Every version must open the store in tests/data/format-1, and find in it just what was stored."""

import contextlib
import shutil
import sqlite3
import stat
import tarfile
from pathlib import Path

import pytest
from net_peers import PATIENT, dial_fixture  # noqa: F401
from processes import BUSKERD, wait_until
from streams import content, info, lines, next_of, objects, succeed
from teller import Bank

DATA = Path(__file__).parent.parent / "data" / "format-1"
MESSAGES = objects((DATA / "messages.jsonl").read_bytes())
STREAMS = {
    "stream:orders": {"start": 0, "end": 5, "age": "36500d", "bytes": "1GB", "acked": "no"},
    "stream:orders.dead.mail": {"start": 0, "end": 1},
    "stream:trimmed": {"start": 12, "end": 20, "age": "none", "bytes": "none", "acked": "yes"},
    "stream:emptied": {"start": 5, "end": 5},
    "stream:日志": {"start": 0, "end": 1},
}


@pytest.fixture(name="broker")
def old_broker(processes, tmp_path):
    with tarfile.open(DATA / "store.tar.xz") as archive:
        archive.extractall(tmp_path / "old")
    return processes.broker(*PATIENT, "--data", "old")


def test_its_messages_and_rules_are_read_and_it_takes_more(broker):
    for address, facts in STREAMS.items():
        assert info(broker, address).items() >= facts.items()
        expected = [each for each in MESSAGES if each["address"] == address]
        assert objects(content(broker, address, "--json")) == expected
        succeed(broker, "pub", address, "new")
    broker.restart()
    for address, facts in STREAMS.items():
        assert succeed(broker, "sub", address, "--from", facts["end"], "--count", 1) == b"new\n"
    by_time = succeed(broker, "sub", "stream:orders", "--from", MESSAGES[1]["time"], "--count", 1)
    assert by_time == b"bad\n"


def test_its_groups_go_on_from_their_acks(broker):
    assert next_of(broker, "stream:orders", "mail") == b"new\n"
    unacked = succeed(broker, "sub", "stream:orders", "--group", "billing", "--count", 3, "--json")
    assert [each["offset"] for each in objects(unacked)] == [1, 4, 5]
    assert succeed(broker, "sub", "stream:trimmed", "--group", "g", "--count", 8) == lines(12, 20)


def test_its_producers_keep_their_positions_and_numbers(broker, dial):
    producer = dial(broker).greet().open(b"stream:trimmed", producer_id=7, name=b"importer",
                                         holder=1, resending=True)
    assert (producer.opened.position, producer.opened.forgotten) == (b"line 2", False)
    producer.publish(b"0", b"1")
    assert producer.acked() == [0, 2]
    assert info(broker, "stream:trimmed")["end"] == 20


@pytest.fixture(name="app_store")
def old_app_store(tmp_path):
    with tarfile.open(DATA / "app.tar.xz") as archive:
        archive.extractall(tmp_path / "old")
    return "old"


def test_its_spaces_have_their_things_past_and_tombstones(processes, app_store):
    broker = processes.broker("--data", app_store)
    door = {"colour": "red", "lock": ""}
    assert objects(succeed(broker, "space", "get", "家")) == [{"窓": {"色": "青"}}]
    assert objects(succeed(broker, "space", "get", "house")) == [
        {"door": door, "meter": {"reading": "102"}}]
    log = objects(succeed(broker, "space", "log", "house"))
    assert [edit["version"] for edit in log] == [*range(1, 103)]
    for moment in 2, log[1]["time"]:
        assert objects(succeed(broker, "space", "get", "house", "--at", moment)) == [
            {"door": door, "shed": {"colour": "green"}}]
    broker.run("space", "put", "house", "shed", "a=b", "--base", 2).assert_fails(
        1, "was deleted at version 3")
    assert succeed(broker, "space", "put", "house", "door", "a=b", "--base", 1) == b"103\n"


def test_its_application_has_its_entities_ids_views_and_skip(processes, app_store):
    bank = Bank(processes, app_store)
    assert bank.ask("balance ada", "balance ada 3", "balance ada 70", "balance 日本") == [
        "110 at 76", "6 at 3", "140 at 70", "1300 at 2"]
    assert bank.ask("transfer rent ada bob 40", "transfer new ada cy 1") == [
        "rent-out 76 again", "rent-in 1 again", "new-out 77", "new-in 2"]
    rows = ["ada=109 bob=40 cy=14 日本=1300", "all=82", "all=1463", "ada=77 bob=1 cy=2 日本=1"]
    for orders in [], ["rebuild fussy", "rebuild total"]:
        assert bank.ask(*orders, "view balances", "view events", "view total", "view moves") == rows
    assert len(bank.events()) == 82


def payloads(name: str) -> bytes:
    return "".join(f"{name} payload {n}, " * (1 if n % 8 else 500) + "\n"
                   for n in range(40)).encode()


def holds(text: bytes, *files: Path) -> bool:
    return any(text in file.read_bytes() for file in files)


def format_of(database: Path) -> int:
    with contextlib.closing(sqlite3.connect(f"file:{database}?immutable=1", uri=True)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


@pytest.fixture(name="killed")
def old_killed_store(tmp_path: Path) -> Path:
    """Beside it is `backup`."""
    with tarfile.open(DATA / "removed.tar.xz") as archive:
        archive.extractall(tmp_path)
    assert holds(b"removed payload", tmp_path / "backup")
    assert holds(b"removed payload", *(tmp_path / "store").iterdir())
    return tmp_path / "store"


def test_opening_makes_it_private_and_erases_what_was_removed_before(processes, killed):
    assert stat.S_IMODE((killed / "store.db").stat().st_mode) == 0o644
    broker = processes.broker("--data", killed)
    assert not any(path.stat().st_mode & 0o077 for path in [killed, *killed.iterdir()])
    succeed(broker, "rm", "stream:later", "--yes")
    wait_until(lambda: not holds(b"removed payload", *killed.iterdir())
               and not holds(b"later payload", *killed.iterdir()), "the erasure")
    assert content(broker, "stream:kept") == payloads("kept") + b"after the backup\n"
    assert broker.process.stop() == 0
    assert format_of(killed / "store.db") == 2


def test_a_backup_of_it_changes_nothing_keeps_its_format_and_has_nothing_removed(processes, killed):
    before = {file: (file.read_bytes(), file.stat().st_mode) for file in killed.iterdir()}
    assert processes.run(BUSKERD, "backup", "--data", killed, "new").status == 0
    assert {file: (file.read_bytes(), file.stat().st_mode) for file in killed.iterdir()} == before
    assert processes.run(BUSKERD, "verify", "--data", killed).status == 0
    assert format_of(killed / "store.db") == format_of(killed.parent / "new") == 1
    assert not holds(b"removed payload", killed.parent / "new")


def test_its_backup_verifies_and_restores_whole(processes, killed):
    shutil.rmtree(killed)
    assert processes.run(BUSKERD, "verify", "backup").status == 0
    assert processes.run(BUSKERD, "restore", "--data", killed, "backup").status == 0
    assert not holds(b"removed payload", *killed.iterdir())
    broker = processes.broker("--data", killed)
    for name in "kept", "later":
        assert content(broker, f"stream:{name}") == payloads(name)
