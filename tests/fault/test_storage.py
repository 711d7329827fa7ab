"""The broker's directory when it is full, taken, damaged, too new or out of reach."""

import contextlib
import os
import re
import resource
import sqlite3
import subprocess

import pytest
from processes import BUSKERD
from relay import DOWN, Relay
from streams import content, lines, succeed, wait_for_start

WIDTH = 999


def fill(broker, reason):
    """Publishes more than fits, and returns how many were acked: all and only those are stored."""
    succeed(broker, "pub", "stream:a", stdin=lines(0, 100, width=WIDTH))
    pub = broker.run("pub", "stream:a", stdin=lines(100, 20_000, width=WIDTH))
    assert pub.status == 1 and re.search(f"failed: .*{reason}", pub.err), pub
    acked = 100 + int(re.search(r"(\d+) of \d+ acked, \d+ failed, 0 unknown", pub.err)[1])
    assert content(broker, "stream:a") == lines(0, acked, width=WIDTH)
    return acked


def limit_files(broker, size):
    resource.prlimit(broker.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_full_disk_fails_publishes_and_loses_nothing(broker):
    limit_files(broker, 6_000_000)
    acked = fill(broker, "disk is full")
    big = broker.run("pub", "stream:a", "--file", "-", stdin=bytes(7_000_000))
    big.assert_fails(1, "message 1 failed", "disk is full")
    succeed(broker, "pub", "topic:a", "needs no disk")
    limit_files(broker, resource.RLIM_INFINITY)
    succeed(broker, "pub", "stream:a", stdin=lines(acked, 20_000, width=WIDTH))
    broker.restart()
    assert content(broker, "stream:a") == lines(0, 20_000, width=WIDTH)


def test_a_store_at_its_cap_takes_acks_and_rules_that_make_room(processes):
    broker = processes.broker("--max-store", "6MB")
    acked = fill(broker, "store is full")
    assert acked * WIDTH < 6e6
    succeed(broker, "retain", "stream:a", "--acked")
    succeed(broker, "sub", "stream:a", "--group", "g", "--count", acked)
    wait_for_start(broker, "stream:a", acked)
    more = lines(acked, acked + 4000, width=WIDTH)
    succeed(broker, "pub", "stream:a", stdin=more)
    assert content(broker, "stream:a") == more


def test_pub_stores_nothing_after_a_refusal_that_it_did_not_hear_of(processes):
    broker = processes.broker("--max-store", "500kB")
    succeed(broker, "pub", "stream:a", "first")
    with Relay(broker.url) as relay:
        pub = broker.start("pub", "stream:a", "-s", relay.url, stdin=subprocess.PIPE)
        pub.popen.stdin.write(b"x" * 2_000_000)  # more than a pipe holds, so it has opened
        relay.connection().mute(DOWN)
        pub.popen.stdin.write(b"\nsmall\n")
        pub.popen.stdin.flush()
        broker.process.wait_err("store is full")
        relay.drop()
        assert pub.wait() == 1  # with its input still open
    assert re.search("(message 1|messages 1 to 2) failed: the store is full", pub.err), pub
    assert content(broker, "stream:a") == b"first\n"


def start_on(processes, data):
    return processes.run(BUSKERD, "--listen", "ipc://second", "--data", data)


def test_a_second_broker_on_a_directory_is_refused(processes, broker):
    succeed(broker, "pub", "stream:a", "before")
    second = start_on(processes, broker.data)
    second.assert_fails(1, str(broker.data), "in use")
    assert second.out == b""
    succeed(broker, "pub", "stream:a", "after")
    assert content(broker, "stream:a") == b"before\nafter\n"


def make_newer(database):
    with contextlib.closing(sqlite3.connect(database)) as db:
        db.execute("PRAGMA user_version = 99")


def overwrite(file, at, data):
    with file.open("r+b") as opened:
        opened.seek(at)
        opened.write(data)


@pytest.mark.parametrize("harm, cause", [
    (make_newer, "newer format, 99"),
    (lambda database: overwrite(database, 0, b"not SQLite"), "damaged"),
    (lambda database: os.truncate(database, 0), "damaged"),
    (lambda database: os.truncate(database, database.stat().st_size // 2), "damaged"),
    (os.unlink, "store.db is missing"),
], ids=["newer", "header", "emptied", "cut", "missing"])
def test_a_damaged_or_newer_store_is_named_and_left_as_it_is(processes, broker, harm, cause):
    def files():
        return {file.name: file.read_bytes() for file in broker.data.iterdir()}

    succeed(broker, "pub", "stream:a", stdin=lines(0, 500, width=WIDTH))
    assert broker.process.stop() == 0
    harm(broker.data / "store.db")
    before = files()
    start_on(processes, broker.data).assert_fails(1, str(broker.data), cause)
    assert files() == before


def test_a_changed_payload_is_reported_and_never_served(broker):
    for address, text in ("a", "good"), ("a", "a marked payload"), ("b", "whole"):
        succeed(broker, "pub", f"stream:{address}", text)
    assert broker.process.stop() == 0
    database = broker.data / "store.db"
    database.write_bytes(database.read_bytes().replace(b"a marked", b"A marked"))
    broker.start_again()
    sub = broker.run("sub", "stream:a")
    assert sub.status == 1 and "damaged" in sub.err and b"marked" not in sub.out
    assert content(broker, "stream:b") == b"whole\n"


def test_a_directory_that_cannot_be_written_is_named(processes, broker, tmp_path):
    (tmp_path / "file").write_text("mine")
    start_on(processes, "file").assert_fails(1, "file: ", "Not a directory")
    start_on(processes, "file/data").assert_fails(1, "file/data: ", "Not a directory")
    assert (tmp_path / "file").read_text() == "mine"
    (tmp_path / "locked").mkdir(0o555)
    assert broker.process.stop() == 0
    (broker.data / "store.db").chmod(0o444)
    # Root may write anywhere until it gives that power up.
    plain = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    for data in "locked", "locked/data", broker.data:
        refused = processes.start(*plain, BUSKERD, "--listen", "ipc://second", "--data", data,
                                  "--http", "off")
        refused.assert_fails(1, f"{data}: ", "Permission denied")


def test_the_default_directory_keeps_streams(processes, broker, tmp_path):
    plain = processes.start(BUSKERD, "--listen", "ipc://plain")
    plain.wait_out("buskerd ready")
    succeed(broker, "pub", "stream:a", "kept", "-s", "ipc://plain")
    assert plain.stop() == 0
    broker.data = tmp_path / "busker-data"
    broker.restart()
    assert content(broker, "stream:a") == b"kept\n"


def test_a_store_that_sqlites_own_shell_holds_is_refused_until_it_lets_go(processes, broker):
    succeed(broker, "pub", "stream:s", "kept")
    assert broker.process.stop() == 0
    with contextlib.closing(sqlite3.connect(broker.data / "store.db")) as shell:
        shell.execute("BEGIN EXCLUSIVE")
        refused = processes.run(BUSKERD, "--listen", "ipc://b", "--data", broker.data)
        refused.assert_fails(1, "the store is in use by another program")
    broker.start_again()
    assert content(broker, "stream:s") == b"kept\n"
