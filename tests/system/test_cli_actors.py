"""`busker actors`, on nodes with a bus and without."""

from clusters import Cluster
from net_nodes import start_fixture  # noqa: F401
from processes import BUSKER
from streams import objects, succeed

ABSENT_ID = "ffff00000001"


def test_a_node_with_no_bus_lists_its_actors_and_dead_letters(processes, start):
    node = start()

    def shown(*options):
        run = processes.start(BUSKER, "actors", "--server", node.url, *options)
        assert run.wait() == 0, run
        return run.out

    [clerk] = [each for each in objects(shown("--json")) if each["type"] == "clerk"]
    assert (clerk["pid"], clerk["queued"]) == (node.pid, 0)
    assert shown("--dead").split() == [b"TIME", b"FROM", b"TO", b"TYPE", b"REASON"]

    absent = f"{node.id:016x}.{ABSENT_ID}"
    node.do("send", absent, 1, 2, 0)
    node.wait(lambda: len(node.errors) == 2)
    first, second = objects(shown("--dead", "--json"))
    assert (first["from"], first["to"]) == (node.pid, absent)
    assert first["time"] <= second["time"] and "actor" in first["reason"]


def test_a_broker_lists_the_dead_letters_of_its_whole_cluster(processes, database, start):
    node = start()
    with Cluster(processes, database, lease=60, names="ab") as cluster:
        absent = {f"{node.connect(each.url):016x}.{ABSENT_ID}" for each in cluster.nodes}
        for pid in absent:
            node.do("send", pid, 1, 1, 0)
        node.wait(lambda: len(node.errors) == 2)
        dead = objects(succeed(cluster.nodes[0], "actors", "--dead", "--json"))
        assert {each["to"] for each in dead if each.get("from") == node.pid} == absent
        node.close()
        processes.close()
