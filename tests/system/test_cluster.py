"""Brokers that share a database, in good health: joining, routing and leaving."""
import pytest
from processes import BUSKER, BUSKERD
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


def test_a_broker_that_is_told_to_stop_hands_over_before_its_lease_ends(database, processes):
    leaver, stayer = [processes.broker("--store", database.url, "--lease", "1h") for _ in "ab"]
    for stream in STREAMS:
        succeed(leaver, "pub", stream, "before")
    assert leaver.process.stop() == 0
    for stream in STREAMS:
        succeed(stayer, "pub", stream, "after")
        assert content(stayer, stream) == b"before\nafter\n"
    assert database.sql("select count(*) from busker.members") == "1"


def test_nodes_with_one_key_let_each_other_in(database, processes):
    for name in "hub", "alice":
        assert processes.run(BUSKER, "keygen", name).status == 0
    nodes = [processes.broker("--store", database.url, "--key", "hub", "--allow", "alice")
             for _ in "ab"]
    for node in nodes:
        succeed(node, "--key", "alice", "--server-key", "hub", "pub", "stream:s", "m")


@pytest.mark.parametrize("options, cause", [
    (["--lease", "10ms"], "a lease is from 100 ms"),
    (["--advertise", "tcp://*:7460"], "only for listening"),
    (["--advertise", "nonsense"], "nonsense"),
])
def test_a_bad_setting_is_one_line(postgres, processes, options, cause):
    processes.run(BUSKERD, "--listen", "tcp://127.0.0.1:0", "--store", postgres.admin.url,
                  *options).assert_fails(2, cause)
