"""Brokers of a cluster that die, freeze or lose their database, each at a chosen moment.

test_postgres_fencing.py has the same takeovers at each byte of a commit, and unit/cluster has nodes
that disagree or cannot reach each other.
"""
import signal
import subprocess

import pytest
from clusters import Cluster
from postgres import Postgres
from processes import BUSKER, wait_until
from relay import DOWN, UP
from streams import content, info, lines, succeed

NEVER = 3600  # seconds


def stored(node, stream):
    """What follows the message of own_stream."""
    return content(node, stream).partition(b"\n")[2]


def through(nodes, *args, **popen):
    urls = ",".join(node.url for node in nodes)
    return nodes[0].processes.start(BUSKER, "-s", urls, *args, **popen)


def feed(process, text):
    process.popen.stdin.write(text)
    process.popen.stdin.flush()


def start_producer(nodes, stream):
    """It has published the line 0 when this returns."""
    producer = through(nodes, "pub", stream, stdin=subprocess.PIPE)
    feed(producer, lines(0, 1))
    wait_until(lambda: info(nodes[-1], stream)["end"] == 2, "the first line")
    return producer


def finish(producer):
    producer.popen.stdin.close()
    assert producer.wait() == 0, producer


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_producers_groups_and_proxies_outlive_their_owner(database, processes, fault):
    with Cluster(processes, database, "--link-timeout", "1h", lease=1, names="ab") as cluster:
        owner, other = cluster.nodes
        stream = owner.own_stream()
        spaces = [f"p{n}" for n in range(5)]
        for space in spaces:
            succeed(other, "space", "put", space, "door", "open=no")
        watchers = [other.start("space", "watch", space) for space in spaces]
        for watcher in watchers:
            watcher.wait_out('"open":"no"')
        member = other.subscribe("sub", stream, "--group", "g")
        producer = start_producer([other], stream)
        getattr(owner.process, fault)()
        feed(producer, lines(1, 100))
        finish(producer)
        member.wait_out("\n99\n")
        for space, watcher in zip(spaces, watchers):
            assert succeed(other, "space", "put", space, "door", "open=yes") == b"2\n"
            watcher.wait_out('"open":"yes"')
        if fault == "pause":
            owner.process.resume()
        assert stored(owner if fault == "pause" else other, stream) == lines(0, 100)


def test_an_owner_that_freezes_on_its_locks_is_thrown_out(database, processes):
    with Cluster(processes, database, lease=1, names="ab") as cluster:
        owner, other = cluster.nodes
        stream = owner.own_stream()
        # The stream stays loaded, so fence its owner: then its next write makes it claim again.
        # Only that claim is held, since Spaces' partitions may still be moving to the newer node.
        database.sql(f"""
            update busker.leases set epoch = default;
            create table public.gate as select;
            create function hold() returns trigger language plpgsql as $$ begin
                while exists (select from public.gate) loop perform pg_sleep(0.01); end loop;
                return new;
            end $$;
            create trigger hold after update on busker.leases for each row
                when (new.lease = '{stream}') execute function hold()
            """)
        producer = other.start("pub", stream, "m")  # the owner's claim begins, and is held
        sessions = "select pid from pg_stat_activity where datname = current_database() and "
        wait_until(lambda: database.sql(sessions + "wait_event = 'PgSleep'"), "the claim")
        owner.process.pause()
        database.sql("delete from public.gate")
        assert producer.wait() == 0
        other.process.wait_err("which sat on a lock")
        owner.process.resume()
        assert stored(owner, stream) == b"m\n"


@pytest.mark.parametrize("way", [UP, DOWN], ids=["the commit is late", "its answer is lost"])
def test_a_commit_in_doubt_is_neither_failed_nor_applied_twice(database, processes, way):
    with Cluster(processes, database, lease=1, names="ab") as cluster:
        owner, other = cluster.nodes
        stream = owner.own_stream()
        producer = start_producer([owner, other], stream)
        owner.to_database.mute(way)
        feed(producer, lines(1, 10))
        finish(producer)  # so it has left the broker that is out of touch
        if way == DOWN:
            owner.to_database.drop()
        owner.to_database.mute()
        succeed(owner, "pub", stream, "10")
        assert stored(other, stream) == lines(0, 11)


def test_clients_pass_over_a_broker_that_has_lost_the_database(database, processes):
    with Cluster(processes, database, lease=1, names="ab") as cluster:
        lost = cluster.nodes[0]
        lost.to_database.mute(UP, DOWN)
        lost.process.wait_err("lease has lapsed")
        commands = [through(cluster.nodes, *words.split())
                    for words in ["pub stream:s m", "retain stream:s", "space put p door open=no"]]
        assert [command.wait() for command in commands] == [0, 0, 0]
        lost.to_database.mute()


def test_clients_pass_over_a_broker_that_drains(database, processes):
    leaver = processes.broker("--store", database.url, "--drain", "1h")
    worker = leaver.subscribe("work", "queue:q", "--", "sh", "-c", "echo busy >&2; exec sleep 3600")
    job = leaver.start("pub", "queue:q", "job")
    worker.wait_err("busy")
    leaver.process.send_signal(signal.SIGTERM)
    leaver.process.wait_err("draining")
    elsewhere = processes.broker()  # a member would take the queue over, and end the drain
    assert through([leaver, elsewhere], "pub", "stream:s", "m").wait() == 0
    assert leaver.process.status is None
    worker.reap()
    job.reap()


def test_an_owner_whose_lease_was_cut_short_gives_no_stale_answer(database, processes):
    with Cluster(processes, database, lease=NEVER, names="a") as cluster:
        owner = cluster.nodes[0]
        succeed(owner, "space", "put", "p", "door", "open=no")
        reader = owner.subscribe("sub", "stream:s")
        owner.depose()
        other = processes.broker("--store", database.url)
        assert succeed(other, "space", "put", "p", "door", "open=yes") == b"2\n"
        succeed(other, "pub", "stream:s", "m")
        assert succeed(owner, "space", "get", "p", "door", "open") == b"yes\n"
        assert info(owner, "stream:s")["end"] == 1
        assert succeed(other, "space", "put", "p", "door", "open=ajar") == b"3\n"
        assert succeed(owner, "space", "put", "p", "door", "open=no", "--base", 3) == b"4\n"
        owner.to_database.mute()
        reader.wait_out("m\n")


def test_a_promoted_standby_has_all_that_was_acked(processes):
    with Postgres() as primary, Postgres(primary=primary) as standby:
        primary.admin.sql("alter system set synchronous_standby_names = '*'")
        primary.admin.sql("select pg_reload_conf()")
        in_step = "select 1 from pg_stat_replication where sync_state = 'sync'"
        wait_until(lambda: primary.admin.sql(in_step), "the standby")
        url = primary.admin.url_at(primary.address, standby.address)
        nodes = [processes.broker("--store", url, "--lease", "1s") for _ in "ab"]
        succeed(nodes[0], "pub", "stream:s", "first")
        producer = start_producer(nodes, "stream:s")
        feed(producer, lines(1, 5000))
        primary.crash()
        standby.admin.sql("select pg_promote()")
        feed(producer, lines(5000, 6000))
        finish(producer)
        assert stored(nodes[1], "stream:s") == lines(0, 6000)
