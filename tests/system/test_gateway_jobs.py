"""Through busker-gateway too, a job runs once, and waits behind no busy peer."""

import signal
import time
from types import SimpleNamespace

import pytest
import zmq
from gateways import ANY_PORT, Gateway
from processes import wait_until
from relay import Relay
from streams import figures, succeed


def publish(broker, address, *jobs):
    return broker.start("pub", address, stdin=b"\n".join(jobs))


@pytest.mark.parametrize("route, kind", [("req", zmq.REP), ("push", zmq.PULL)])
def test_a_peer_gets_neither_a_deletion_nor_what_has_expired(broker, outside, route, kind):
    succeed(broker, "pub", "stream:s", "--expires", "1ms", "stale")
    succeed(broker, "pub", "stream:s", "--key", "k", "--delete")
    succeed(broker, "pub", "stream:s", "fresh")
    gateway = Gateway(broker, "--lossy", "--drain", "1ms", route, ANY_PORT, "stream:s")
    assert outside.socket(kind, gateway.url).recv() == b"fresh"
    assert "passed over a deletion" in gateway.process.err


def test_a_late_reply_settles_its_job(broker, outside):
    gateway = Gateway(broker, "--deadline", "100ms", "req", ANY_PORT, "queue:jobs")
    slow = outside.socket(zmq.REP, gateway.url)
    producer = publish(broker, "queue:jobs", b"job")
    assert slow.recv() == b"job"
    gateway.process.wait_err("not settled in time")
    slow.send(b"late")
    assert producer.wait() == 0
    publish(broker, "queue:jobs", b"next")
    assert slow.recv() == b"next"


@pytest.mark.parametrize("address, fault", [
    ("queue:jobs", "cut"), ("stream:jobs", "cut"), ("stream:jobs", signal.SIGKILL)])
def test_a_job_in_hand_runs_once_through_a_cut_or_a_restart(broker, outside, address, fault):
    with Relay(broker.url) as relay:
        far = SimpleNamespace(processes=broker.processes, url=relay.url)
        gateway = Gateway(far, "req", ANY_PORT, address)
        busy = outside.socket(zmq.REP, gateway.url)
        producer = publish(broker, address, b"first")
        assert busy.recv() == b"first"
        idle = outside.socket(zmq.REP, gateway.url)
        wait_until(lambda: figures(broker, address)["consumers"] == 2, "the second worker")
        relay.drop() if fault == "cut" else broker.restart(fault)
        publish(broker, address, b"second")
        assert idle.recv() == b"second"
        idle.send(b"")
        busy.send(b"")
        assert producer.wait() == 0
        wait_until(lambda: figures(broker, address)["backlog"] == 0, "the acks")
        assert gateway.totals()[0]["out"] == 2


def test_a_groups_policy_and_order_are_left_alone(broker, outside):
    succeed(broker, "sub", "stream:jobs", "--group", "g", "--ordered", "--attempts", 1,
            "--idle", "10ms")
    succeed(broker, "pub", "stream:jobs", "--key", "k", stdin=b"poison\nnext\n")
    gateway = Gateway(broker, "--group", "g", "req", ANY_PORT, "stream:jobs")
    doomed = outside.socket(zmq.REP, gateway.url)
    assert doomed.recv() == b"poison"
    other = outside.socket(zmq.REP, gateway.url)
    assert not other.poll(200)
    doomed.close()
    assert other.recv() == b"next"
    assert succeed(broker, "sub", "stream:jobs.dead.g", "--count", 1) == b"poison\n"


def test_a_push_route_with_no_room_keeps_no_job_from_other_consumers(broker, outside):
    gateway = Gateway(broker, "--lossy", "--hwm", 2, "push", ANY_PORT, "stream:jobs")
    count = 300
    succeed(broker, "pub", "stream:jobs", stdin=b"\n".join([b"x" * 100_000] * count))
    stalled = outside.socket(zmq.PULL, gateway.url, rcvhwm=1, rcvbuf=4096)
    for _ in range(50):  # so that the gateway's prefetch grows
        stalled.recv()
    time.sleep(0.2)  # for the socket's buffers to fill
    other = broker.start("sub", "stream:jobs", "--group", "gateway-push")
    wait_until(lambda: figures(broker, "stream:jobs")["backlog"] == 0, "every job to be settled")
    assert other.stop() == 0 and other.out
