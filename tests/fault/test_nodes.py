"""Nodes in processes of their own: buskerd's directory, restarts, and separate networks."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import zmq
from busker.v1.directory_pb2 import Entry, LookUp
from net_nodes import SHORT, Refused, new_keys, start_fixture  # noqa: F401
from peer import Peer
from processes import BUILD, BUSKERD
from relay import Relay

ROOT = Path(__file__).resolve().parents[2]


def test_the_manuals_program_runs(processes):
    manual = (ROOT / "docs/guide/nodes.md").read_text()
    source = (ROOT / "tests/programs/doubler.c").read_text()
    assert re.search(r"```c\n(.*?)```", manual, re.S)[1] == source
    server = processes.start(BUILD / "tests/programs/doubler")
    client = processes.run(BUILD / "tests/programs/doubler", server.wait_err(r"(tcp:\S+)\n")[1])
    assert (client.status, client.out, server.wait()) == (0, b"42\n", 0)


def test_a_passed_pid_is_reached_directly_also_with_the_broker_gone(start, broker):
    with Relay() as relay:
        a = start(directory=broker.url, advertise=relay.url)
        relay.target = a.url
        b, c = start(directory=broker.url), start(directory=broker.url)
        a.do("pass", b.pid, c.pid, a.pid, 1)
        for node in a, b, c:
            node.wait(lambda: node.got)
        assert (a.senders, b.senders, c.senders) == ([c.pid], [a.pid], [b.pid])

        c.watch(a)
        broker.process.kill()
        b.process.kill()
        c.echo(a, 2)
        assert c.downs == []
        relay.drop()  # C must now remember where A was
        c.wait_down()
        c.echo(a, 3)


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_nodes_register_again_with_a_restarted_broker(start, broker, end):
    worker = start(directory=broker.url, name="worker")
    assert start(directory=broker.url).find("worker") == worker.id
    getattr(broker.process, end)()
    late = start(directory=broker.url, name="late")
    broker.start_again()
    seeker = start(directory=broker.url)
    assert seeker.find("worker") == worker.id
    assert seeker.find("late") == late.id
    worker.echo(late, 1)


def test_a_new_node_at_an_old_address_gets_no_old_mail(start, broker):
    old = start(directory=broker.url, name="worker")
    client = start(directory=broker.url)
    client.watch(old)
    client.echo(old, 0)
    old.process.pause()
    client.send(old, 100, 5)  # these die in its socket
    old.process.kill()
    client.wait_down()

    heir = start(directory=broker.url, name="worker", listen=old.url)
    assert heir.pid.split(".")[1] == old.pid.split(".")[1]
    for sender in client, start(directory=broker.url), start(peer=old.url):
        sender.send(old, 200)
        sender.wait(lambda: sender.errors)
        assert len(sender.errors) == 1 and old.pid in sender.errors[0]
    assert client.find("worker") == heir.id
    client.echo(heir, 1)
    assert heir.got == [1]


class Network:
    """A network namespace with no name, which ends with the process that holds it."""

    def __init__(self, processes):
        self.holder = processes.start("unshare", "--net", "sh", "-c", "echo in; exec sleep 600")
        self.holder.wait_out("in")
        self.enter = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net"]

    def ip(self, *commands):
        subprocess.run([*self.enter, "ip", "-batch", "-"], input="\n".join(commands), text=True,
                       check=True)


@pytest.fixture
def new_network(processes):
    trial = processes.run(
        "sh", "-c", "unshare --net sh -c 'ip link add type veth && ip link add type bridge'")
    if trial.status:
        pytest.skip(f"cannot make network namespaces: {trial.err.strip()}")
    return lambda: Network(processes)


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "192.0.2.1"])
def test_listening_off_loopback_needs_keys_or_insecure(start, new_network, host):
    network = new_network()
    network.ip("link set lo up", "address add 192.0.2.1/32 dev lo")
    there = {"prefix": network.enter, "listen": f"tcp://{host}:0"}
    with pytest.raises(Refused, match="not loopback"):
        start(**there)
    keys = new_keys()
    locks = {**keys, "allow": keys["public"], "server_key": keys["public"]}
    for settings in {"insecure": 1}, locks:
        server, client = start(**there, **settings), start(prefix=network.enter, **settings)
        assert client.connect("tcp://192.0.2.1:" + server.url.rsplit(":", 1)[1]) == server.id


@pytest.mark.parametrize("host, advertised",
                         [("192.0.2.1", "192.0.2.1"), ("*", os.uname().nodename)])
def test_a_broker_advertises_the_address_that_other_hosts_can_use(
        processes, new_network, tmp_path, host, advertised):
    network = new_network()
    network.ip("link set lo up", "address add 192.0.2.1/32 dev lo")
    urls = f"ipc://{tmp_path}/b", "tcp://127.0.0.1:7001", f"tcp://{host}:7002", "ipc://c"
    broker = processes.start(*network.enter, BUSKERD, "--http", "off", "--insecure",
                             "--name=hub", *(f"--listen={url}" for url in urls))
    broker.wait_out("buskerd ready")
    with zmq.Context() as context:
        peer = Peer(context, urls[0])
        with peer.socket:
            directory = peer.greet().find(b"busker.directory")
            entry = None
            while not isinstance(entry, Entry):  # the broker registers itself in the background
                entry = peer.ask(7, directory, LookUp(name=b"hub"))[1]
    assert entry.url.decode() == f"tcp://{advertised}:7002"


def test_three_encrypted_nodes_outlive_a_partition(start, new_network):
    switch = new_network()
    switch.ip("link add hub up type bridge")
    keys = [new_keys() for _ in range(3)]
    nodes = []
    for i, own in enumerate(keys):
        network = new_network()
        switch.ip(f"link add port{i} up master hub type veth peer eth netns {network.holder.pid}")
        network.ip("link set lo up", f"address add 192.0.2.{i + 1}/24 dev eth", "link set eth up")
        directory = {"directory": nodes[0].url} if nodes else {"serve_directory": 1}
        nodes.append(start(
            prefix=network.enter, listen=f"tcp://192.0.2.{i + 1}:0", name=f"n{i}", timeout=SHORT,
            allow=[each["public"] for each in keys], server_key=keys[0]["public"],
            **own, **directory))
    a, b, c = nodes
    assert (b.find("n2"), c.find("n1"), a.find("n1")) == (c.id, b.id, b.id)
    a.do("pass", b.pid, c.pid, a.pid, 1)
    a.wait(lambda: a.got)
    for node, other in (a, b), (a, c), (b, c), (c, a), (c, b):
        node.watch(other)

    switch.ip("link set port2 nomaster")
    b.send(c, 100, 5)
    assert c.pid in a.wait_down() and c.pid in b.wait_down()
    c.wait_down(2)
    a.echo(b, 2)

    switch.ip("link set port2 master hub")
    assert (a.find("n2"), b.find("n2")) == (c.id, c.id)
    b.echo(c, 3)
    a.echo(c, 4)
    assert c.got == [1, 3, 4]
    assert [len(node.downs) for node in nodes] == [1, 1, 2]
