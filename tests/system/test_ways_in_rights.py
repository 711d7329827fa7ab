"""The gateway and the forwarder can do what their own keys may, and no more."""

import signal

import pytest
import zmq
from gateways import ANY_PORT, GATEWAY, Gateway
from processes import BUSKER, wait_until
from streams import succeed

RIGHTS = """\
key = hub
allow = root

[access edge]
key = edge
publish = stream:in queue:open
consume = topic:eu.* queue:open
"""
EDGE = "--key", "edge", "--server-key", "hub"
ROOT = "--key", "root", "--server-key", "hub"


@pytest.fixture
def hub(processes, tmp_path):
    for name in "hub", "edge", "root":
        assert processes.run(BUSKER, "keygen", name).status == 0
    (tmp_path / "hub.ini").write_text(RIGHTS)
    return processes.broker("--config", "hub.ini")


def reload_rights(hub, rights):
    reloads = hub.process.err.count("reloaded")
    (hub.processes.folder / "hub.ini").write_text(rights)
    hub.process.send_signal(signal.SIGHUP)
    wait_until(lambda: hub.process.err.count("reloaded") > reloads, "the reload")


def expect_to_wait_for_the_right(hub, process, send):
    reload_rights(hub, RIGHTS.replace("stream:in ", ""))
    process.wait_err("lacks the right 'publish'")
    send(b"b")
    reload_rights(hub, RIGHTS)
    assert succeed(hub, *ROOT, "sub", "stream:in", "--count", 2) == b"a\nb\n"
    assert process.stop() == 0
    assert process.err.count("lacks the right") == 1


def test_a_route_without_its_right_does_not_start(processes, hub):
    for kind, address in [("pull", "stream:other"), ("sub", "topic:a"), ("rep", "queue:shut"),
                          ("pub", "topic:eu.>"), ("push", "stream:in"), ("push", "queue:shut"),
                          ("req", "stream:in"), ("req", "queue:shut")]:
        right = "publish" if kind in ("pull", "sub", "rep") else "consume"
        gateway = processes.start(GATEWAY, "-s", hub.url, *EDGE, "--lossy", kind, ANY_PORT,
                                  address)
        gateway.wait_for(lambda: gateway.out or gateway.err, "its first word")
        assert not gateway.out, gateway
        gateway.assert_fails(1, f"edge lacks the right '{right}'", address)


def test_majordomo_is_refused_service_by_service(hub, outside):
    gateway = Gateway(hub, *EDGE, "--error-reply", "no", "majordomo", ANY_PORT, "queue:")
    worker = outside.socket(zmq.DEALER, gateway.url)
    worker.send_multipart([b"", b"MDPW01", b"\x01", b"shut"])
    while (command := worker.recv_multipart()[2]) == b"\x04":  # a heartbeat
        pass
    assert command == b"\x05"  # DISCONNECT

    hub.subscribe(*ROOT, "work", "queue:open", "--", "cat")
    client = outside.socket(zmq.REQ, gateway.url)
    client.send_multipart([b"MDPC01", b"shut", b"hello"])
    *_, verdict, cause = client.recv_multipart()
    assert verdict == b"no" and b"lacks the right 'publish'" in cause
    client.send_multipart([b"MDPC01", b"open", b"hello"])
    assert client.recv_multipart()[2:] == [b"hello"]


def test_a_gateway_waits_while_its_right_is_withdrawn(hub, outside):
    gateway = Gateway(hub, *EDGE, "pull", ANY_PORT, "stream:in")
    sender = outside.socket(zmq.PUSH, gateway.url)
    sender.send(b"a")
    assert succeed(hub, *ROOT, "sub", "stream:in", "--count", 1) == b"a\n"
    expect_to_wait_for_the_right(hub, gateway.process, sender.send)


def test_a_forwarder_is_held_to_its_own_keys_and_skips_nothing(hub, broker):
    def forward():
        return broker.run("forward", "stream:in", hub.url, "stream:in", "--once",
                          "--identity", "edge", "--hub-key", "hub")

    reload_rights(hub, RIGHTS + "own_keys = stream:in\n")
    succeed(broker, "pub", "stream:in", "--key", "edge.a", "a")
    assert forward().status == 0
    succeed(broker, "pub", "stream:in", "--key", "other", "b")
    refused = forward()
    assert refused.status == 1 and "only its own name" in refused.err and "'other'" in refused.err
    reload_rights(hub, RIGHTS)
    assert forward().status == 0
    assert succeed(hub, *ROOT, "sub", "stream:in", "--count", 2) == b"a\nb\n"


def test_a_forwarder_needs_only_the_right_to_publish(hub, broker):
    def forward(to):
        return broker.start("forward", "stream:in", hub.url, to,
                            "--key", "edge", "--hub-key", "hub")

    succeed(broker, "pub", "stream:in", "a")
    forward("stream:other").assert_fails(1, "lacks the right 'publish'")
    forwarder = forward("stream:in")
    assert succeed(hub, *ROOT, "sub", "stream:in", "--count", 1) == b"a\n"
    expect_to_wait_for_the_right(hub, forwarder,
                                 lambda line: succeed(broker, "pub", "stream:in", stdin=line))
