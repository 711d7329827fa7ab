"""The store behind PgBouncer."""
import contextlib

import pytest
from postgres import Postgres
from postgres_pooler import Pooler
from processes import BUSKERD
from relay import DOWN, Relay
from store_shell import AWAY, Shell, open_shell
from streams import content, lines, succeed


@pytest.fixture(scope="module")
def postgres():
    """Its crash loses every commit that did not ask to be synchronous."""
    with Postgres("synchronous_commit=off", "wal_writer_delay=10s") as server:
        yield server


def test_in_session_mode_what_is_acked_outlives_a_crash(postgres, database, processes):
    with Pooler(database, pool_mode="session") as pooler:
        broker = processes.broker("--store", pooler.url)
        for n in range(5):
            succeed(broker, "pub", "stream:s", n)
        postgres.crash()
        broker.process.kill()
        postgres.start()
    broker = processes.broker("--store", database.url)
    assert content(broker, "stream:s") == lines(0, 5)


@pytest.mark.parametrize("mode, in_turn, idle_sessions", [
    ("transaction", 0, 1), ("transaction", 0, 3), ("transaction", 1, 2), ("transaction", 1, 3),
    ("statement", 0, 1)])
def test_a_pooler_that_shares_sessions_is_refused_by_name(database, processes, mode, in_turn,
                                                          idle_sessions):
    with Pooler(database, pool_mode=mode, server_round_robin=in_turn) as pooler:
        pooled = pooler.database
        with contextlib.ExitStack() as clients:
            for _ in range(idle_sessions if mode == "transaction" else 0):
                sql = clients.enter_context(pooled.session())
                sql("begin")
                clients.callback(sql, "commit")
        broker = processes.start(BUSKERD, "--listen", "tcp://127.0.0.1:0", "--store", pooler.url)
        broker.assert_fails(1, "transaction mode", "pool_mode = session")
        assert "damage" not in broker.err
        for _ in range(idle_sessions):  # other programs get these sessions next
            assert pooled.sql("select name from pg_settings where source = 'session'"
                              " and name not in ('application_name', 'client_encoding')") == ""
    assert database.sql("select 1 from pg_namespace where nspname = 'busker'") == ""


def test_a_pooler_that_changes_its_mode_is_refused_until_it_changes_back(database, processes):
    with Pooler(database, pool_mode="session") as pooler:
        shell = open_shell(processes, pooler.url)
        assert shell.ask("write a 0 0 x") == "ok 1"
        pooler.change(pool_mode="transaction")
        assert shell.ask("write a 1 1 y") == "ok 1"  # and only now its session is taken away
        with pooler.database.session() as other:
            other("begin")
            for call in "write a 1 2 never", "write a 1 2 never", "read a", "attend 7 60000":
                refusal = shell.ask(call)
                assert refusal.startswith(AWAY) and "pool_mode = session" in refusal
            other("commit")
        pooler.change(pool_mode="session")
        assert shell.insist("write a 1 2 z") == "ok 1"
        assert shell.insist("read a") == "ok x y z"


def test_a_pool_of_one_session_is_refused_by_name(database, processes):
    with Pooler(database, pool_mode="session", default_pool_size=1, query_wait_timeout=1) as pooler:
        assert "pooler gives no second session" in Shell(processes, pooler.url).answer()


def test_a_frozen_owners_session_is_ended_through_a_session_pooler(database, processes):
    with Pooler(database, pool_mode="session") as pooler, Relay(pooler.address) as relay:
        old = open_shell(processes, database.url_at(relay.url))
        new = open_shell(processes, pooler.url)
        assert old.ask("write a 0") == "ok 1"
        relay.mute(DOWN)
        old.send("write a 0 0 x")
        database.wait_for_session("state = 'idle in transaction'")
        assert new.claim("write a 0") > 1
        assert "sat on a lock" in new.process.err
        assert new.ask("read a") == "ok"
