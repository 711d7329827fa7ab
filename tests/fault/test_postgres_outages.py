"""The store while its database is silent, restarts or fails over."""
import contextlib
import http.client
import socket

from postgres import Postgres
from processes import wait_until
from relay import DOWN, UP, Relay
from store_shell import AWAY, IN_DOUBT, Shell, open_shell

CALLS = "write a 1", "read a", "attend 7 60000"


def test_a_restart_costs_only_the_calls_made_meanwhile(postgres, database, processes):
    shell = open_shell(processes, database.url)
    assert shell.ask("write a 0 0 x") == "ok 1"
    for stop in postgres.stop, postgres.crash:
        assert [shell.insist(call) for call in CALLS] == ["ok 1", "ok x", "ok 7"]
        stop()
        if stop == postgres.crash:
            for call in "write a 1 1 never", "write a 0", *CALLS:
                assert shell.ask(call).startswith(AWAY)
        postgres.start()
        assert shell.ask("write a 1 5 gap").startswith("invalid argument")  # not in doubt
    assert shell.ask("write a 1 1 y") == "ok 1"
    assert shell.ask("read a") == "ok x y"
    assert shell.process.err.count("cannot reach the database") == 1
    assert shell.process.err.count("the database is back") == 1


def test_every_call_ends_while_the_database_is_silent(postgres, database, processes):
    open_shell(processes, database.url)
    with Relay(postgres.address) as relay:
        url = database.url_at(relay.url)
        shell = wait_until(
            lambda: (new := Shell(processes, url, timeout=0.5)).answer() == "ok" and new, "a start")
        epoch = wait_until(lambda: (got := shell.ask("write a 0")).startswith("ok") and got[3:],
                           "a claim")
        relay.mute(UP, DOWN)
        assert shell.ask(f"write a {epoch} 0 x").startswith(IN_DOUBT)
        for call in CALLS:
            assert shell.ask(call).startswith(AWAY)
        relay.mute()
        assert shell.insist("attend 7 60000") == "ok 7"


def test_no_epoch_is_given_again_after_a_crash(postgres, database, processes):
    shell = open_shell(processes, database.url)
    before = [shell.claim(f"write lease{n} 0 release") for n in range(40)]
    assert database.sql("select count(*) from busker.leases") == "0"
    postgres.crash()
    postgres.start()
    assert shell.claim("write lease0 0") > max(before)


@contextlib.contextmanager
def replicated():
    """Gives a primary, its synchronous standby, and the relay between them."""
    with Postgres("synchronous_commit=off") as primary, Postgres(primary=primary) as standby, \
            Relay(primary.address) as replication:
        for server, setting in [
                (standby, f"primary_conninfo = '{primary.admin.url_at(replication.url)}'"),
                (primary, "synchronous_standby_names = '*'")]:
            server.admin.sql(f"alter system set {setting}")
            server.admin.sql("select pg_reload_conf()")
        replication.connection()
        in_step = "select 1 from pg_stat_replication where sync_state = 'sync'"
        wait_until(lambda: primary.admin.sql(in_step), "the standby")
        yield primary, standby, replication


def health(broker):
    connection = http.client.HTTPConnection(broker.console.removeprefix("http://"), timeout=60)
    with contextlib.closing(connection):
        connection.request("GET", "/healthz")
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_while_the_standby_is_away_no_session_leaks_and_no_node_is_healthy(processes):
    with replicated() as (primary, standby, replication):
        primary.admin.sql(f"""create role owner; create schema busker authorization owner;
            create role node login password '{primary.password}' in role owner;
            alter role node set role owner""")
        url = primary.admin.url.replace("//busker:", "//node:")
        broker = processes.broker("--store", url, "--http", "127.0.0.1:0")
        shell = open_shell(processes, url, timeout=2)
        assert health(broker) == (200, "ok\n")
        epoch = shell.claim("write a 0")

        replication.mute(UP, DOWN)  # it stays connected
        assert shell.ask(f"write a {epoch} 0 x").startswith(IN_DOUBT)
        for lease in "abcde":
            assert "synchronous standby" in shell.ask(f"write {lease} 0 0 y")
        waiting = "select count(*) from pg_stat_activity where wait_event = 'SyncRep'"
        assert int(primary.admin.sql(waiting)) <= 2  # one for each node
        assert "synchronous standby" in shell.ask("can_commit")
        assert shell.process.err.count("commits wait for a synchronous standby") == 1
        replication.mute()
        shell.claim("write a 0 1 y")
        assert shell.insist("read a") == "ok x y"
        assert shell.insist("can_commit") == "ok"

        standby.stop()  # and nobody writes
        status, text = wait_until(lambda: (got := health(broker))[0] != 200 and got, "ill health")
        assert status == 503 and "synchronous standby" in text
        assert "synchronous standby" in shell.ask("can_commit")
        standby.start()
        wait_until(lambda: health(broker)[0] == 200, "health")
        assert broker.process.stop() == 0


def test_several_hosts_with_no_synchronous_standby_get_one_warning(postgres, database, processes):
    for hosts, warnings in (1, 0), (2, 1):
        shell = open_shell(processes, database.url_at(*[postgres.address] * hosts))
        assert shell.process.err.count("no synchronous standby") == warnings
        shell.claim("write a 0")
        assert shell.process.err.count("no synchronous standby") == warnings


def test_a_promoted_synchronous_standby_has_all_that_was_confirmed(processes):
    with replicated() as (primary, standby, replication), \
            socket.create_server(("127.0.0.1", 0)) as mute:
        for options in "", "?target_session_attrs=any":
            refusal = Shell(processes, standby.admin.url + options).answer()
            assert refusal.startswith(AWAY) and "read-only" in refusal
        hosts = f"127.0.0.1:{mute.getsockname()[1]}", standby.address, primary.address
        shell = open_shell(processes, primary.admin.url_at(*hosts) + "?connect_timeout=2")
        other = open_shell(processes, primary.admin.url)
        assert shell.insist("write a 0 0 x") == "ok 1"
        released = shell.claim("write b 0 release")
        assert "no synchronous standby" not in shell.process.err

        replication.mute(UP, DOWN)
        shell.send("write a 1 1 y")
        waiting = "from pg_stat_activity where wait_event = 'SyncRep'"
        wait_until(lambda: primary.admin.sql(f"select 1 {waiting}"), "the wait for the standby")
        assert other.ask("read a") == "ok x"
        assert other.ask("attend 7 60000") == "ok 7"
        primary.admin.sql(f"select pg_cancel_backend(pid) {waiting}")
        assert shell.answer().startswith(IN_DOUBT)

        primary.crash()
        replication.drop()
        standby.admin.sql("select pg_promote()")
        assert shell.claim("write a 0 1 z") > released
        assert shell.insist("read a") == "ok x z"
        assert "no synchronous standby" in shell.process.err
