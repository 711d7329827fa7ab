"""buskerd on PostgreSQL: starting, what it says when it cannot, and copy-store."""
import configparser
import json
import os
import socket
from pathlib import Path

import pytest
from processes import BUSKERD, reserve_port, wait_until
from store_shell import open_shell


def start(processes, url, *options):
    return processes.start(BUSKERD, "--listen", "tcp://127.0.0.1:0", "--store", url, *options)


def test_a_stream_outlives_its_broker(database, processes):
    options = "--store", database.url.replace("127.0.0.1", "localhost"), "--schema", "It's \"ours\""
    broker = processes.broker(*options)
    assert broker.run("pub", "stream:s", stdin=b"a\nb\n").status == 0
    assert broker.process.stop() == 0
    assert processes.broker(*options).run("sub", "stream:s", "--count", "2").out == b"a\nb\n"
    assert database.sql("select distinct schemaname from pg_tables where tablename = 'logs'") == \
        options[-1]
    assert not list(processes.folder.iterdir())


@pytest.mark.parametrize("url, status, cause", [
    ("postgresql://busker:SECRET@127.0.0.1:{port}/postgres", 1, "password authentication failed"),
    ("postgresql://127.0.0.1:{port}/postgres?user=busker&password=SECRET", 1, "authentication"),
    ("host=127.0.0.1 port={port} user=busker password=SECRET", 1, "authentication"),
    ("postgresql://busker@127.0.0.1:{port}/postgres", 1, "no password"),
    ("postgresql://busker:{password}@127.0.0.1:{port}/nowhere", 1, '"nowhere" does not exist'),
    ("postgresql://busker:SECRET@127.0.0.1:{closed}/postgres", 1, "Connection refused"),
    ("postgresql://busker:SECRET@127.0.0.1:{mute}/postgres?connect_timeout=1", 1, "no answer"),
    ("postgresql://busker:SECRET%@127.0.0.1:{closed}/postgres", 2, "URL is not valid"),
    ("postgresql://127.0.0.1:{closed}/SECRET@127.0.0.1:{closed}/postgres", 2, "URL is not valid"),
    ("postgresql://busker:a@SECRET@127.0.0.1:{closed}/postgres", 2, "URL is not valid"),
    ("postgresql://127.0.0.1:{closed}?password=a@SECRET", 2, "URL is not valid"),
    ("mysql://busker:SECRET@127.0.0.1:{closed}/postgres", 2, "URL is not valid"),
    ("host=127.0.0.1 port={closed} password=very SECRET", 2, "URL is not valid"),
])
def test_a_failed_start_is_one_line_with_no_password(postgres, processes, url, status, cause):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as mute:
        closed.bind(("127.0.0.1", 0))
        broker = start(processes, url.format(
            port=postgres.port, password=postgres.password, closed=closed.getsockname()[1],
            mute=mute.getsockname()[1]))
        broker.assert_fails(status, cause)
    assert "SECRET" not in broker.err and postgres.password not in broker.err


@pytest.mark.parametrize("option", [("--data", "here"), ("--max-store", "1GB")])
def test_the_embedded_stores_options_are_refused(postgres, processes, option):
    start(processes, postgres.admin.url, *option).assert_fails(2, option[0], "--store")


@pytest.mark.parametrize("option", [(), ("--data",)])
def test_a_misplaced_url_is_not_echoed(postgres, processes, option):
    broker = processes.start(BUSKERD, "--listen", "tcp://127.0.0.1:0", *option, postgres.admin.url)
    broker.assert_fails(2, "needs --store")
    assert postgres.password not in broker.err


def copy(processes, source, database, **popen):
    return processes.run(BUSKERD, "copy-store", "--from", source, "--to", database.url, **popen)


def read(broker, *options):
    out = broker.run("sub", "stream:s", "--json", *options).out
    return [json.loads(line) for line in out.splitlines()]


def test_a_copy_keeps_messages_offsets_and_groups(database, processes, broker):
    for batch in range(3):
        lines = b"".join(b"%d %s\n" % (batch, b"x" * 20000) for _ in range(100))
        assert broker.run("pub", "stream:s", stdin=lines).status == 0
    assert len(read(broker, "--group", "g", "--count", "250")) == 250
    assert broker.run("retain", "stream:s", "--acked").status == 0
    wait_until(lambda: [m for m in read(broker, "--count", "1") if m["offset"] > 0], "a trim")
    before = read(broker, "--from", "250", "--count", "50")

    busy = copy(processes, broker.data, database)
    assert busy.status == 1 and str(broker.data) in busy.err
    assert broker.process.stop() == 0
    terminal, line = os.openpty()
    assert copy(processes, broker.data, database, stderr=line).status == 0
    os.close(line)
    shown = os.read(terminal, 4096)
    os.close(terminal)
    assert shown.count(b"copied") > 1 and b"logs 1" in shown
    again = copy(processes, broker.data, database)
    assert again.status == 1 and "the target is not empty" in again.err

    moved = processes.broker("--store", database.url)
    assert read(moved, "--count", "1")[0]["offset"] > 0
    assert read(moved, "--group", "g", "--count", "50") == before
    assert moved.run("pub", "stream:s", "more").status == 0
    assert read(moved, "--group", "g", "--count", "1")[0]["offset"] == 300


def test_an_interrupted_copy_is_not_served(database, processes, broker):
    assert broker.run("pub", "stream:s", "a").status == 0
    assert broker.process.stop() == 0
    open_shell(processes, database.url)
    database.sql("""
        create function crash() returns trigger language plpgsql as $$ begin
            perform pg_terminate_backend(pg_backend_pid()), pg_sleep(60);
        end $$;
        create trigger crash before insert on busker.records execute function crash()""")
    assert copy(processes, broker.data, database).status == 1
    for refused in copy(processes, broker.data, database), start(processes, database.url):
        assert refused.wait() == 1 and "unfinished copy" in refused.err
    database.sql("drop schema busker cascade")
    assert copy(processes, broker.data, database).status == 0


def test_a_copy_needs_a_source(postgres, processes):
    copy(processes, "typo", postgres.admin).assert_fails(1, "no store in typo")
    assert not list(processes.folder.iterdir())
    processes.run(BUSKERD, "copy-store", "--from", ".").assert_fails(2, "--to URL")


def test_a_restored_database_is_checked_and_its_readers_go_on(database, processes):
    broker = processes.broker("--store", database.url)
    assert broker.run("pub", "stream:s", "a").status == 0
    reader = broker.subscribe("sub", "stream:s", "--count", 2)
    reader.wait_out("a")
    early = processes.run(BUSKERD, "restore", "--store", database.url)
    assert early.status == 1 and "in use" in early.err
    broker.process.stop()
    rows = "select value from busker.rows where table_id = 'streams'"
    before = database.sql(rows)
    assert processes.run(BUSKERD, "restore", "--store", database.url).status == 0
    assert database.sql(rows) != before
    broker.start_again()
    assert broker.run("pub", "stream:s", "b").status == 0
    assert reader.wait() == 0 and reader.out == b"a\nb\n"
    broker.process.stop()
    database.sql("update busker.records set sum = 0 where finish = 2")
    verify = processes.run(BUSKERD, "verify", "--store", database.url)
    assert verify.status == 1 and "stream:s, offsets 1 to 1" in verify.err, verify


def test_the_systemd_unit_outlasts_an_outage_and_keeps_its_files_private(database, processes):
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(Path(__file__).resolve().parents[2] / "brokers/buskerd/system/buskerd.service")
    service = unit["Service"]
    with reserve_port() as closed:
        status = start(processes, database.url_at(f"127.0.0.1:{closed.getsockname()[1]}")).wait()
    assert str(status) not in ["0", *service["RestartPreventExitStatus"].split()]
    assert (service["Restart"], unit["Unit"]["StartLimitIntervalSec"]) == ("on-failure", "0")
    assert (service["StateDirectoryMode"], service["UMask"]) == ("0700", "0077")
