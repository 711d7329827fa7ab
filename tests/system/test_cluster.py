"""Brokers that share a database, in good health: joining, routing and leaving."""
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from clusters import Cluster
from processes import BUILD, BUSKER, BUSKERD, wait_until
from streams import content, lines, succeed

STREAMS = [f"stream:s{n}" for n in range(6)]


def test_brokers_on_one_database_are_one_bus(database, processes):
    nodes = [processes.broker("--store", database.url, "--name", name) for name in "abc"]
    for stream in STREAMS:
        for n, node in enumerate(nodes):
            succeed(node, "pub", stream, stdin=lines(10 * n, 10 * n + 10))
        assert content(nodes[0], stream) == lines(0, 30)
    nodes[0].subscribe("work", "queue:shout", "--", "tr", "a-z", "A-Z")
    listener = nodes[1].subscribe("sub", "topic:news.*", "--count", 3)
    for n, node in enumerate(nodes):
        assert succeed(node, "call", "queue:shout", "hi") == b"HI"
        succeed(node, "pub", f"topic:news.{n}", n)
    assert listener.wait() == 0 and sorted(listener.out.split()) == [b"0", b"1", b"2"]


def test_a_publish_crosses_only_to_the_node_with_a_subscriber(database, processes):
    size = 1_000_000
    with Cluster(processes, database, lease=3600) as cluster:
        def crossed():
            return sum(each.carried + each.returned
                       for node in cluster.nodes for each in node.from_peers.connections)

        source, wanting, other = cluster.nodes
        wanted = wanting.subscribe("sub", "topic:big", "--count", 1)
        after = other.subscribe("sub", "topic:small", "--count", 1)
        before = crossed()
        succeed(source, "pub", "topic:big", stdin=b"x" * size)
        succeed(source, "pub", "topic:small", "m")
        assert wanted.wait() == after.wait() == 0
        assert (crossed() - before) // size == 1


def test_a_subscriber_is_told_that_its_gap_lies_between_the_brokers(database, processes):
    near, far = [processes.broker("--store", database.url) for _ in "ab"]
    subscriber = near.subscribe("sub", "topic:t")
    far.process.kill()
    assert "a node of the cluster was out of reach" in subscriber.wait_err(".*gap.*")[0]


def test_a_broker_that_is_told_to_stop_hands_over_before_its_lease_ends(database, processes):
    leaver, stayer = [processes.broker("--store", database.url, "--lease", "1h") for _ in "ab"]
    for stream in STREAMS:
        succeed(leaver, "pub", stream, "before")
    succeed(leaver, "space", "put", "house", "door", "open=yes")
    assert leaver.process.stop() == 0
    for stream in STREAMS:
        succeed(stayer, "pub", stream, "after")
        assert content(stayer, stream) == b"before\nafter\n"
    assert succeed(stayer, "space", "put", "house", "door", "open=no") == b"2\n"
    assert database.sql("select count(*) from busker.members") == "1"
    for node in leaver, stayer:
        assert not re.findall(r"(?:warning|error): (?!the database has fsync off).*",
                              node.process.err)


def test_nodes_with_one_key_let_each_other_in(database, processes):
    for name in "hub", "alice":
        assert processes.run(BUSKER, "keygen", name).status == 0
    nodes = [processes.broker("--store", database.url, "--key", "hub", "--allow", "alice")
             for _ in "ab"]
    for node in nodes:
        succeed(node, "--key", "alice", "--server-key", "hub", "pub", "stream:s", "m")


def test_a_node_that_lacks_the_key_says_so(database, processes):
    assert processes.run(BUSKER, "keygen", "hub").status == 0
    processes.broker("--store", database.url, "--name", "a", "--key", "hub", "--allow", "hub")
    odd = processes.broker("--store", database.url)
    assert "cannot dial node a" in odd.process.err


def start_banks(processes, database, *partitions):
    return [processes.start(BUILD / "tests/programs/bank_node", database.url, count, 50,
                            stdin=subprocess.PIPE) for count in partitions]


def test_partitions_on_several_nodes_add_to_one_view_key(database, processes):
    banks = start_banks(processes, database, 8, 8, 8)
    for bank in banks:
        bank.wait_out("ready")
    for bank in banks:
        bank.popen.stdin.close()
    for bank in banks:
        bank.wait_out("150 150\n$")


def test_of_nodes_that_start_together_those_with_another_partition_count_are_refused(
        database, processes):
    banks = start_banks(processes, database, 4, 4, 5)
    for bank in banks:
        bank.popen.stdin.close()
    wait_until(lambda: all(bank.out or bank.status is not None for bank in banks), "the starts")
    refused = [bank for bank in banks if not bank.out]
    assert refused in (banks[:2], banks[2:])
    for bank in refused:
        assert bank.wait() == 1 and "partitions in this store" in bank.err.splitlines()[-1]


def test_the_trial_cluster_serves_and_leaves_nothing(processes):
    trial = processes.start(Path(__file__).parents[2] / "tools/cluster", BUSKERD.parent)
    urls, folder = trial.wait_out(r"(?s)BUSKER_URL=(\S+).*logs are in (\S+)\. ").groups()
    pids = re.findall(rb"is process (\d+)", trial.out)
    assert len(pids) == 4 and len(urls.split(",")) == 3
    assert processes.run(BUSKER, "-s", urls, "pub", "stream:s", "m").status == 0
    last = urls.split(",")[-1]
    assert processes.run(BUSKER, "-s", last, "sub", "stream:s", "--count", 1).out == b"m\n"
    assert trial.stop(signal.SIGTERM) == 0
    assert not any(map(os.path.exists, [folder, *(b"/proc/" + pid for pid in pids)]))


@pytest.mark.parametrize("options, cause", [
    (["--lease", "10ms"], "a lease is from 100 ms"),
    (["--advertise", "tcp://*:7460"], "only for listening"),
    (["--advertise", "nonsense"], "nonsense"),
])
def test_a_bad_setting_is_one_line(postgres, processes, options, cause):
    processes.run(BUSKERD, "--listen", "tcp://127.0.0.1:0", "--store", postgres.admin.url,
                  *options).assert_fails(2, cause)
