"""A cluster of the release is upgraded under load, by the steps in CHANGELOG.md."""

import contextlib
import itertools
import subprocess
import threading
import time

import pytest
from kept_stores import start_broker
from processes import wait_until
from release import NEW, OLD
from streams import content, info, lines, objects, succeed

STREAMS = [f"stream:s{n}" for n in range(12)]  # so that each node owns some
FORMAT = "select version from busker.busker_format"
TIMES = "--lease", "2s", "--link-timeout", "3s", "--drain", "1s"


def start_node(processes, database, build, url=None):
    return start_broker(processes, build, "--store", database.url, *TIMES, listen=url)


def try_node(processes, database, build):
    return processes.run(build / "bin/buskerd", "--listen", "tcp://127.0.0.1:0", "--http", "off",
                         "--store", database.url)


class Load:
    """Clients of both versions, which stay running throughout. Each stream has a publisher of
    numbered lines and a group, and a Space is edited."""

    def __init__(self, processes, nodes):
        self.processes, self.urls = processes, [node.url for node in nodes]
        self.publishers, self.readers = [], []
        for n, stream in enumerate(STREAMS):
            self.publishers.append(self.start(n, "pub", stream, stdin=subprocess.PIPE, bufsize=0))
            self.readers.append(self.start(n // 2, "sub", stream, "--group", "g"))
        self.sent, self.edits, self.writing = 0, 0, True
        self.threads = [threading.Thread(target=each) for each in (self.publish, self.edit)]
        for thread in self.threads:
            thread.start()

    def start(self, n, *args, **popen):
        urls = self.urls[n % 3:] + self.urls[:n % 3]
        return self.processes.start((OLD, NEW)[n % 2] / "bin/busker", "-s", ",".join(urls), *args,
                                    **popen)

    def publish(self):
        while self.writing:
            for publisher in self.publishers:
                publisher.popen.stdin.write(lines(self.sent, self.sent + 1))
            self.sent += 1
            time.sleep(0.01)

    def edit(self):
        """An edit is repeated under its id until it is known to be applied."""
        for attempt in itertools.takewhile(lambda _: self.writing, itertools.count()):
            put = self.start(attempt, "space", "put", "house", "meter", f"n={self.edits}",
                             "--id", self.edits)
            self.edits += put.wait() == 0

    def await_progress(self):
        sent, edits = self.sent, self.edits
        for reader in self.readers:
            reader.wait_out(rf"(?m)^{sent + 20}$")
        wait_until(lambda: self.edits > edits + 1, "edits")

    def close(self):
        self.writing = False
        for thread in self.threads:
            thread.join()

    def assert_whole(self, node):
        """Each line is stored once and in order, and has reached its group. So for each edit."""
        self.close()
        for stream, publisher, reader in zip(STREAMS, self.publishers, self.readers):
            publisher.popen.stdin.close()
            assert publisher.wait() == 0, publisher
            assert content(node, stream) == lines(0, self.sent)
            reader.wait_for(lambda: {*map(int, reader.out.split())} == {*range(self.sent)}, "all")
        stored = [int(edit["changes"][0]["value"])
                  for edit in objects(succeed(node, "space", "log", "house"))]
        assert stored in ([*range(self.edits)], [*range(self.edits + 1)])


@pytest.fixture
def nodes(processes, database):
    return [start_node(processes, database, OLD) for _ in range(3)]


@pytest.fixture
def load(processes, nodes):
    with contextlib.closing(Load(processes, nodes)) as running:
        running.await_progress()
        yield running


def replace(processes, database, nodes):
    """Stops them all, and then starts the new version at their addresses."""
    for node in nodes:
        assert node.process.stop() == 0, node.process
    wait_until(lambda: not database.sql("select 1 from busker.members where expires > now()"),
               "the leases to end")
    return [start_node(processes, database, NEW, node.url) for node in nodes]


def test_stopping_every_node_and_starting_the_new_version(processes, database, nodes, load):
    new = replace(processes, database, nodes)
    load.await_progress()
    late = try_node(processes, database, OLD)
    assert late.status == 1 and "it has format 2" in late.err, late
    load.assert_whole(new[0])
    assert processes.run(NEW / "bin/buskerd", "verify", "--store", database.url).status == 0


def test_a_node_that_is_left_running_goes_on_and_holds_up_the_upgrade(processes, database, nodes,
                                                                      load):
    for node in nodes[1:]:
        assert node.process.stop() == 0
    try_node(processes, database, NEW).assert_fails(1, "1 node of format 1", "stop every node")
    load.await_progress()
    assert database.sql(FORMAT) == "1"
    new, = replace(processes, database, nodes[:1])
    load.await_progress()
    load.assert_whole(new)


def test_a_node_that_was_frozen_wakes_and_does_no_harm(processes, database, nodes, load):
    frozen = nodes[0]
    # These know no other node, and what they send waits in its sockets.
    stranded = [frozen.start("pub", stream, stdin=subprocess.PIPE, bufsize=0) for stream in STREAMS]
    frozen.process.pause()
    for publisher in stranded:
        publisher.popen.stdin.write(b"stranded\n")
        publisher.popen.stdin.close()
    new = replace(processes, database, nodes[1:])
    load.await_progress()
    frozen.process.resume()
    frozen.process.wait_err("the store has format 2: upgrade this node")
    new[0].subscribe("work", "queue:late", "--", "true")
    # Topics are left out: they need no database, so it still serves them to its own clients.
    late = [frozen.start(*command.split()) for command in (
        "pub stream:late x", "pub queue:late x", "space put late a b=c", "space get house",
        f"sub {STREAMS[0]} --group g --count 1")]
    load.await_progress()
    assert database.sql("select count(*) from busker.members where expires > now()") == "2"
    load.assert_whole(new[0])
    assert [client.argv[3:] for client in (*stranded, *late) if client.status == 0] == []
    assert info(new[0], "stream:late")["end"] == 0
    new[0].run("space", "log", "late").assert_fails(1, "there is no Space")
    assert processes.run(NEW / "bin/buskerd", "verify", "--store", database.url).status == 0
