"""Takeovers on PostgreSQL, while the old owner's commit is at each point of its way."""
import contextlib
import socket

import pytest
from processes import wait_until
from relay import DOWN, UP, Relay
from store_shell import AWAY, FENCED, IN_DOUBT, Shell, open_shell

WRITER = 1  # of a store's connections; the first makes the schema
SYNC = b"S\0\0\0\4"  # ends a statement's messages, and commits it


@pytest.fixture
def relay(postgres):
    with Relay(postgres.address) as relay:
        yield relay


@pytest.fixture
def old(processes, database, relay):
    """Holds lease `a` at epoch 1, by way of the relay."""
    shell = open_shell(processes, database.url_at(relay.url))
    assert shell.ask("write a 0") == "ok 1"
    return shell


@pytest.fixture
def new(processes, database):
    return open_shell(processes, database.url)


@contextlib.contextmanager
def appends_held(database):
    """Appends stop after their epoch check, until the block ends."""
    database.sql("""
        create table public.gate as select;
        create function hold() returns trigger language plpgsql as $$ begin
            while exists (select from public.gate) loop perform pg_sleep(0.01); end loop;
            return new;
        end $$;
        create trigger hold before insert on busker.records for each row execute function hold()""")
    yield
    database.sql("delete from public.gate")


class Held:
    """What a store's writer sends next, taken off the line for the test to pass on at will."""

    def __init__(self, relay, shell, line):
        self.connection = relay.connection(WRITER)
        self.server = self.connection.sockets[1]
        self.bytes = b""
        self.connection.divert = self._take
        shell.send(line)
        wait_until(lambda: self.bytes.endswith(SYNC), "the statement")

    def _take(self, data):
        self.bytes += data

    def cut_off_the_store(self):
        self.connection.mute(UP, DOWN)  # so that the server does not hear of it
        self.connection.sockets[0].shutdown(socket.SHUT_RDWR)


def test_a_takeover_waits_for_a_commit_that_is_past_its_epoch_check(database, old, new):
    with appends_held(database):
        old.send("write a 1 0 x")
        database.wait_for_session("wait_event = 'PgSleep'")
        new.send("write a 0")
        database.wait_for_session("wait_event_type = 'Lock'", unless=new.has_answer)
        gave_up = new.has_answer()
        assert not gave_up or new.answer().startswith(AWAY)
    assert old.answer() == "ok 1"
    if gave_up or new.answer() != "ok 2":
        assert new.claim("write a 0") > 1
    assert new.ask("read a") == "ok x"
    assert old.ask("write a 1 1 y").startswith(FENCED)
    assert old.ask("write a 1").startswith(FENCED)


def test_an_owner_frozen_before_its_sync_message_is_thrown_out(database, relay, old, new):
    held = Held(relay, old, "write a 1 0 x")
    held.server.sendall(held.bytes.removesuffix(SYNC))
    database.wait_for_session("wait_event = 'ClientRead' and backend_xid is not null")
    assert new.insist("write a 0") == "ok 2"
    assert "sat on a lock" in new.process.err
    assert old.answer().startswith(IN_DOUBT)
    assert new.ask("read a") == "ok"


def test_a_claimant_frozen_before_its_commit_is_thrown_out(database, relay, old, new):
    relay.mute(DOWN)
    old.send("write a 0 0 x,b 0")
    database.wait_for_session("state = 'idle in transaction'")
    assert new.claim("write b 0") > 1
    relay.mute()
    assert not [result for result in old.answer().split("|") if result.startswith("ok")]
    assert new.ask("write a 1 0 y") == "ok 1"


def url_of_login(database, name, rights=""):
    """That of a new role, whose sessions SET ROLE to the store's owner."""
    owner = f"{database.name}_owner"
    if not database.sql(f"select 1 from pg_roles where rolname = '{owner}'"):
        database.sql(f"create role {owner}; create schema busker authorization {owner}")
    login = f"{database.name}_{name}"
    database.sql(f"create role {login} login password '{database.server.password}'"
                 f" in role {owner}{rights}; alter role {login} set role {owner}")
    return lambda address: database.url_at(address).replace("//busker:", f"//{login}:")


def freeze_in_a_claim(processes, database, relay, url):
    frozen = open_shell(processes, url(relay.url))
    assert frozen.ask("write a 0") == "ok 1"
    relay.mute(DOWN)
    frozen.send("write a 0 0 x")
    database.wait_for_session("state = 'idle in transaction'")


@pytest.mark.parametrize("same_login", [True, False])
def test_a_frozen_owners_session_is_ended_under_set_role(processes, database, relay, same_login):
    url = url_of_login(database, "one")
    freeze_in_a_claim(processes, database, relay, url)
    if not same_login:
        url = url_of_login(database, "two", ", pg_signal_backend, pg_read_all_stats")
    new = open_shell(processes, url(database.server.address))
    assert new.claim("write a 0") > 1
    assert "sat on a lock" in new.process.err and "cannot end" not in new.process.err
    relay.drop()


@pytest.mark.parametrize("rights, cause", [("", "_one"), (", pg_read_all_stats", "terminate")])
def test_a_session_that_cannot_be_ended_is_logged_once(processes, database, relay, rights, cause):
    freeze_in_a_claim(processes, database, relay, url_of_login(database, "one"))
    new = open_shell(processes, url_of_login(database, "two", rights)(database.server.address))
    wait_until(lambda: new.ask("write a 0").startswith(AWAY) and "cannot end" in new.process.err,
               "the refusal")
    assert new.process.err.count("cannot end a database session") == 1 and cause in new.process.err
    relay.drop()
    assert new.claim("write a 0") > 1


def test_an_owner_frozen_across_a_release_and_a_new_claim_stays_fenced(relay, old, new):
    held = Held(relay, old, "write a 1 0 late")
    released = new.claim("write a 0 release")
    assert new.claim("write a 0") > released > 1
    held.server.sendall(held.bytes)
    assert old.answer().startswith(FENCED)
    assert new.ask("read a") == "ok"


def test_a_claim_that_waited_gets_a_higher_epoch_than_any_holder_meanwhile(database, old, new):
    database.sql("""
        create table public.gate as select;
        create function hold() returns trigger language plpgsql as $$ begin
            while new.lease = 'b' and exists (select from public.gate)
                and pg_try_advisory_xact_lock(1) loop perform pg_sleep(0.01); end loop;
            return new;
        end $$;
        create trigger hold before insert on busker.leases for each row execute function hold()""")
    old.send("write b 0")
    database.wait_for_session("wait_event = 'PgSleep'")
    meanwhile = new.claim("write b 0 release")
    database.sql("delete from public.gate")
    assert int(old.answer().removeprefix("ok ")) > meanwhile


@pytest.mark.parametrize("epoch, result", [(1, IN_DOUBT), (0, AWAY)])
def test_a_write_that_arrives_after_a_takeover_does_nothing(database, relay, old, new, epoch,
                                                            result):
    held = Held(relay, old, f"write a {epoch} 0 x")
    held.cut_off_the_store()
    assert old.answer().startswith(result)
    assert new.ask("write a 0") == "ok 2"
    port = held.server.getsockname()[1]
    held.server.sendall(held.bytes)
    held.server.shutdown(socket.SHUT_WR)
    wait_until(lambda: not database.sql(f"select 1 from pg_stat_activity where client_port={port}"),
               "the late write's end")
    assert new.ask("write a 2") == "ok 2"
    assert new.ask("read a") == "ok"


def test_a_commit_whose_answer_is_lost_is_in_doubt_and_applied_once(relay, old, new):
    relay.mute(DOWN)
    old.send("write a 1 0 x,a 1")
    wait_until(lambda: new.ask("read a") == "ok x", "the commit")
    relay.drop()
    relay.mute()
    written, checked = old.answer().split("|")
    assert written.startswith(IN_DOUBT) and checked.startswith(AWAY)
    assert old.ask("write a 0 1 y") == "ok 2"
    assert old.ask("read a") == "ok x y"


def test_a_lock_that_stays_spoils_no_other_write(database, old, new):
    with appends_held(database):
        old.send("write a 1 0 x")
        database.wait_for_session("wait_event = 'PgSleep'")
        blocked, free = new.ask("write a 0,b 0").split("|")
        assert blocked.startswith(AWAY) and "holds a lock" in blocked and free == "ok 2"
    assert old.answer() == "ok 1"


def test_nodes_that_start_together_and_claim_in_any_order_never_deadlock(database, processes):
    shells = [Shell(processes, database.url) for _ in range(4)]
    assert [shell.answer() for shell in shells] == ["ok"] * 4
    for index, shell in enumerate(shells):
        claims = [f"lease{n} 0" for n in range(40)][::1 if index % 2 else -1]
        for _ in range(10):
            shell.send("write " + ",".join(claims))
    results = [shell.answer().split("|") for shell in shells for _ in range(10)]
    assert not [result for group in results for result in group if FENCED in result]
    assert database.sql("select count(*) from busker.busker_format") == "1"
    assert int(database.sql("select min(epoch) from busker.leases")) > 1
    assert "deadlock" not in (database.server.folder / "log").read_text()
