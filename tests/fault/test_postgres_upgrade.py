"""From format 1 to format 2. A psql plays the old node, with the statements that it sends."""
from pathlib import Path

import pytest
from processes import BUILD, BUSKERD
from store_shell import FENCED, Shell, open_shell
from streams import content, lines, succeed

DUMP = Path(__file__).resolve().parents[1] / "data/format-1/postgres.sql"
NO_OPERATIONS = ", '{}'" * 13
OLD_SESSION = f"""set search_path = busker; set plan_cache_mode = force_generic_plan;
    prepare write as select unnest(apply(array['a'::bytea], $1, '{{t}}' {NO_OPERATIONS}));
    prepare attend as select node, card, sum from attend(7, 'card', 0, $1)"""
FORMAT = "select version from busker.busker_format"


@pytest.fixture
def database(database, processes):
    """Holds a store of format 1."""
    assert processes.run(*database.psql("-f", DUMP)).status == 0
    return database


def refusal_of(sql, statement):
    return sql(f"""create or replace function pg_temp.try() returns text language plpgsql as $$
        begin execute $sql${statement}$sql$; return 'done';
        exception when others then return sqlerrm; end $$; select pg_temp.try()""")


def test_streams_groups_and_an_application_come_through_whole(database, processes):
    assert processes.run(BUSKERD, "verify", "--store", database.url).status == 0
    assert database.sql(FORMAT) == "2"
    broker = processes.broker("--store", database.url)
    succeed(broker, "pub", "stream:orders", 10)
    assert content(broker, "stream:orders") == lines(0, 11)
    assert content(broker, "stream:trimmed") == lines(3, 5)
    assert succeed(broker, "sub", "stream:orders", "--group", "billing", "--count", 7) == \
        lines(4, 11)
    processes.start(BUILD / "tests/programs/bank_node", database.url, 2, 10).wait_out("20 20\n$")
    assert database.sql("select 1 from busker.leases where lease = 'stream:removed'") == ""


def test_nodes_that_start_together_upgrade_once_and_epochs_go_on_rising(database, processes):
    highest = int(database.sql("select max(epoch) from busker.leases"))
    shells = [Shell(processes, database.url) for _ in range(4)]
    assert [shell.answer() for shell in shells] == ["ok"] * 4
    assert shells[0].ask(f"write stream:orders {highest}").startswith(FENCED)
    assert shells[0].claim("write new 0") > highest


def test_an_upgraded_store_has_what_a_new_one_has(postgres, database, processes):
    new = postgres.new_database()
    shape = """select attrelid::regclass::text || ' ' || concat_ws(' ', attname, attnum, atttypid,
            attnotnull, attidentity, attstorage, reloptions) from pg_attribute join pg_class c
            on c.oid = attrelid where relnamespace = 'busker'::regnamespace and relkind = 'r'
        union all select pg_get_functiondef(oid) from pg_proc
            where pronamespace = 'busker'::regnamespace and proname not in ('apply', 'attend')
        order by 1"""
    for each in database, new:
        open_shell(processes, each.url)
    assert database.sql(shape) == new.sql(shape)


def test_the_catalog_keeps_no_samples_of_data(database, processes):
    sampled = "select count(*) from pg_stats where schemaname = 'busker'" \
              " and attname in ('data', 'value')"
    files = "select pg_relation_filenode('busker.records'), pg_relation_filenode('busker.rows')"
    assert database.sql(f"analyze; {sampled}") == "2"
    before = database.sql(files)
    open_shell(processes, database.url)
    assert database.sql(f"analyze; {sampled}") == "0"
    assert database.sql(files) == before  # and the upgrade copied nothing


def test_a_live_node_of_format_1_is_named_and_not_disturbed(database, processes):
    with database.session() as old:
        old(OLD_SESSION)
        old("execute attend(3600000); begin; execute write('{0}')")
        broker = processes.start(BUSKERD, "--listen", "tcp://127.0.0.1:0", "--store", database.url)
        broker.assert_fails(1, "1 node of format 1 holds a live lease", "stop every node")
        assert old("commit; execute write('{1}')") == "1"
        assert database.sql(FORMAT) == "1"
        old("execute attend(0)")
    open_shell(processes, database.url)


def test_a_lease_that_is_renewed_during_the_upgrade_stops_it(database, processes):
    # It is busy until the upgrade waits for it, and so is not taken for frozen.
    renewal = """set search_path = busker; select from attend(7, 'card', 0, 3600000);
        do $$ begin while not exists (select from pg_locks where not granted) loop
            perform pg_sleep(0.01); end loop; end $$"""
    processes.start(*database.psql("-c", renewal))
    database.wait_for_session("wait_event = 'PgSleep'")
    assert "holds a live lease" in Shell(processes, database.url).answer()
    assert database.sql(FORMAT) == "1"


def test_a_frozen_node_of_format_1_can_neither_write_nor_attend(database, processes):
    with database.session() as old:
        old(OLD_SESSION)
        assert old("execute write('{0}')") == "1"
        old("execute attend(1)")
        # A session that froze in the middle of a statement goes on with the code that it had.
        for name in "fence", "attend":
            code = old(f"select pg_get_functiondef('{name}'::regproc)")
            old(code.replace(f"busker.{name}(", f"pg_temp.{name}("))
        open_shell(processes, database.url)
        for statement in "write('{0}')", "write('{1}')", "attend(60000)":
            assert refusal_of(old, f"execute {statement}") == \
                "the store has format 2: upgrade this node"
        for call in ("fence('{a}', '{0}', '{t}')", "fence('{a}', '{1}', '{t}')",
                     "fence('{a}', '{1}', '{f}')", "attend(7, 'card', 0, 60000)"):
            assert "column" in refusal_of(old, f"select pg_temp.{call}")
    assert database.sql("select 1 from busker.leases union select 1 from busker.members") == ""


@pytest.mark.parametrize("statement", ["write('{0}')", "attend(60000)"])
def test_a_node_of_format_1_that_froze_in_a_transaction_is_ended(database, processes, statement):
    with database.session() as old:
        old(OLD_SESSION)
        pid = old("select pg_backend_pid()")
        old(f"begin; execute {statement}")
        assert f"ended database session {pid}" in open_shell(processes, database.url).process.err
    assert database.sql("select 1 from busker.leases union select 1 from busker.members") == ""


def test_a_crash_during_the_upgrade_leaves_format_1(postgres, database, processes):
    database.sql("""create function hold() returns trigger language plpgsql as $$
            begin perform pg_sleep(60); end $$;
        create trigger hold after update on busker.busker_format execute function hold()""")
    shell = Shell(processes, database.url)
    database.wait_for_session("wait_event = 'PgSleep'")
    postgres.crash()
    assert shell.answer() != "ok"
    postgres.start()
    assert database.sql(f"drop function hold cascade; {OLD_SESSION}; execute write('{{0}}')") == "1"
    open_shell(processes, database.url)
    assert database.sql(FORMAT) == "2"
