"""buskerd backup, restore and verify."""

import os
import signal
import subprocess
import threading

import pytest
from processes import BUSKERD, wait_until
from streams import content, info, lines, next_of, objects, succeed


def buskerd(processes, *args, **popen):
    process = processes.run(BUSKERD, *args, **popen)
    assert process.status == 0 and not process.out, process
    return process.err


def restore(broker, backup, name="restored"):
    """Starts the broker again on what the backup holds. It must have stopped."""
    broker.data = broker.processes.folder / name
    buskerd(broker.processes, "restore", "--data", broker.data, backup)
    broker.start_again()


def files_of(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_backup_taken_under_load_restores_with_its_groups_positions(broker, processes):
    succeed(broker, "pub", "stream:quiet", stdin=lines(0, 10))
    succeed(broker, "sub", "stream:quiet", "--group", "billing", "--count", 4)
    audit = broker.subscribe("sub", "stream:busy", "--group", "audit")
    producer = broker.start("pub", "stream:busy", stdin=subprocess.PIPE)
    done = threading.Event()

    def feed():
        first = 0
        while not done.wait(0.002):
            producer.popen.stdin.write(lines(first, first + 50, width=1000))
            first += 50

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        wait_until(lambda: audit.out_path.stat().st_size > 6 << 20, "more than a window of acks")
        before = info(broker, "stream:busy")["end"]
        assert "backed up" in buskerd(processes, "backup", "--data", broker.data, "backup")
        after = info(broker, "stream:busy")["end"]
        wait_until(lambda: info(broker, "stream:busy")["end"] > after, "the load to go on")
    finally:
        done.set()
        feeder.join()
    assert [file.name for file in processes.folder.iterdir()] == ["backup"]
    for process in reversed(processes.started):
        if process.status is None:
            process.kill()

    restore(broker, "backup")
    end = info(broker, "stream:busy")["end"]
    assert before <= end <= after
    assert content(broker, "stream:busy") == lines(0, end, width=1000)
    assert next_of(broker, "stream:quiet", "billing") == b"4\n"
    succeed(broker, "pub", "stream:busy", "new")
    (resumed,) = objects(
        succeed(broker, "sub", "stream:busy", "--group", "audit", "--count", 1, "--json"))
    assert 0 < resumed["offset"] <= end


def test_only_a_reader_that_was_ahead_is_told_though_the_stream_has_grown(broker, processes):
    succeed(broker, "pub", "stream:s", stdin=lines(0, 3))
    succeed(broker, "pub", "stream:still", stdin=lines(0, 3))
    succeed(broker, "space", "put", "house", "door", "colour=red")
    buskerd(processes, "backup", "--data", broker.data, "backup")
    succeed(broker, "pub", "stream:s", stdin=lines(3, 5))
    succeed(broker, "space", "put", "house", "door", "colour=blue")
    ahead = broker.subscribe("sub", "stream:s", "--count", 11)
    level = broker.subscribe("sub", "stream:still", "--count", 4)
    ahead.wait_out("4\n")
    level.wait_out("2\n")
    ahead.pause()
    broker.process.kill()

    restore(broker, "backup")
    succeed(broker, "pub", "stream:s", stdin=lines(0, 6, "new"))
    succeed(broker, "pub", "stream:still", "3")
    ahead.resume()
    assert ahead.wait() == 1 and "restored" in ahead.err
    assert ahead.out == lines(0, 5) + lines(0, 6, "new")
    assert level.wait() == 0 and level.out == lines(0, 4)
    assert succeed(broker, "space", "get", "house", "door", "colour") == b"red\n"


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_store_is_backed_up_untouched(broker, processes, ending):
    succeed(broker, "pub", "stream:s", stdin=lines(0, 100))
    broker.process.stop(ending)
    before = files_of(broker.data)
    buskerd(processes, "backup", "--data", broker.data, "backup")
    assert files_of(broker.data) == before
    restore(broker, "backup")
    assert content(broker, "stream:s") == lines(0, 100)


def test_nothing_is_overwritten_and_nothing_made_by_mistake(broker, processes):
    def refused(*args, status=1):
        return lambda cause: processes.run(BUSKERD, *args).assert_fails(status, cause)

    folder = processes.folder
    buskerd(processes, "backup", "--data", broker.data, "backup")
    refused("backup", "--data", broker.data, "backup")("exists already")
    refused("restore", "--data", broker.data, "backup")("in use")
    broker.process.stop()
    before = files_of(broker.data)
    refused("restore", "--data", broker.data, "backup")("never overwritten")
    assert files_of(broker.data) == before

    refused("backup", "--data", "mistyped", "other")("holds no store")
    refused("verify", "--data", "mistyped")("holds no store")
    refused("restore", "--data", "new", "mistyped")("No such file")
    refused("backup", "--data", broker.data, "mistyped/other")("No such file")
    refused("backup", "other", status=2)("--data")
    refused("restore", "--data", "new", status=2)("FILE")
    refused("verify", status=2)("--data")
    assert [file.name for file in folder.iterdir()] == ["backup"]

    whole = (folder / "backup").read_bytes()
    for wrong in (b"", b"some text\n" * 2000, whole[:20000]):
        (folder / "wrong").write_bytes(wrong)
        assert processes.run(BUSKERD, "restore", "--data", "new", "wrong").status == 1
        assert not files_of(folder / "new")


def test_an_interrupted_restore_is_not_taken_for_a_new_store(broker, processes):
    buskerd(processes, "backup", "--data", broker.data, "backup")
    left = processes.folder / "new" / "restore.partial"
    left.mkdir(parents=True)
    for name in ("claim", "store.db", "store.db-wal"):
        (left / name).write_text("half")
    started = processes.run(BUSKERD, "--listen", "tcp://127.0.0.1:0", "--data", "new")
    started.assert_fails(1, "restore again")
    buskerd(processes, "restore", "--data", "new", "backup")
    assert list(files_of(processes.folder / "new")) == ["store.db"]


def test_damage_is_named_and_copied_only_on_request(broker, processes):
    for payload in ("first", "a needle to find", "last"):
        succeed(broker, "pub", "stream:s", payload)
    scratch = processes.folder / "scratch"
    scratch.mkdir()
    env = {"TMPDIR": str(scratch)}
    assert "entries 3" in buskerd(processes, "verify", "--data", broker.data, env=env)
    broker.process.stop()
    database = broker.data / "store.db"
    database.write_bytes(database.read_bytes().replace(b"needle", b"noodle"))

    def finds_damage(*args):
        process = processes.run(BUSKERD, *args, env=env)
        assert process.status == 1 and "damaged in 1 place" in process.err, process
        assert "stream:s, offsets 1 to 1: " in process.err and "checksum" in process.err

    finds_damage("verify", "--data", broker.data)
    finds_damage("backup", "--data", broker.data, "backup")
    buskerd(processes, "backup", "--data", broker.data, "backup", "--accept-damage")
    finds_damage("verify", "backup")
    finds_damage("restore", "--data", "new", "backup")
    buskerd(processes, "restore", "--data", "new", "backup", "--accept-damage")
    assert not files_of(scratch)


def test_a_backup_does_not_hide_commits_that_a_damaged_wal_has_lost(broker, processes):
    for payload in ("first", "a needle to find", "last"):
        succeed(broker, "pub", "stream:s", payload)
    broker.process.kill()
    wal = broker.data / "store.db-wal"
    wal.write_bytes(wal.read_bytes().replace(b"needle", b"noodle"))
    processes.run(BUSKERD, "backup", "--data", broker.data, "backup").assert_fails(1, "missing")


def test_a_backup_taken_at_once_has_nothing_that_was_removed(broker, processes, tmp_path):
    for name in "kept", "secret", "kept":
        succeed(broker, "pub", f"stream:{name}", stdin=f"{name} payload\n".encode() * 2000)
    succeed(broker, "rm", "stream:secret", "--yes")
    buskerd(processes, "backup", "--data", broker.data, "backup")
    backup = (tmp_path / "backup").read_bytes()
    assert b"kept payload" in backup and b"secret payload" not in backup


def test_stores_backups_and_restores_are_private_whatever_the_umask(processes, tmp_path):
    before = os.umask(0)
    try:
        broker = processes.broker("--data", "parent/store/")
        succeed(broker, "pub", "stream:a", "private")
        buskerd(processes, "backup", "--data", "parent/store", "backup")
        (tmp_path / "restored").mkdir()
        buskerd(processes, "restore", "--data", "restored", "backup")
    finally:
        os.umask(before)
    for folder in tmp_path / "parent/store", tmp_path / "restored":
        assert folder.stat().st_mode & 0o777 == 0o700
        assert {file.stat().st_mode & 0o777 for file in folder.iterdir()} == {0o600}
    assert (tmp_path / "backup").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "parent").stat().st_mode & 0o777 == 0o777


@pytest.mark.parametrize("mode, other", [(0o755, "notes"), (0o1777, None)], ids=["used", "sticky"])
def test_a_directory_with_other_uses_keeps_its_mode(processes, tmp_path, mode, other):
    shared = tmp_path / "shared"
    shared.mkdir()
    shared.chmod(mode)
    if other:
        (shared / other).touch()
    processes.broker("--data", shared)
    assert shared.stat().st_mode & 0o7777 == mode
    assert (shared / "store.db").stat().st_mode & 0o777 == 0o600
