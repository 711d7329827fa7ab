"""buskerd on PostgreSQL: starting, and what it says when it cannot."""
import socket

import pytest
from processes import BUSKERD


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
