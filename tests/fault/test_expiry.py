"""Expiry across links: by the clocks of other peers, and for a caller that had to wait."""

import socket
import time

import pytest
from busker.v1.bus_pb2 import Deliver, Outcome
from busker.v1.link_pb2 import Hello
from net_peers import PATIENT, dial_fixture, patient_broker  # noqa: F401
from processes import BUSKER, DEADLINE

GRACE = 1.9
FAR_CLOCK_MS = 10**13


def greet_with_clock(peer):
    """Returns the broker's clock, as its Hello gave it."""
    peer.send_frame(hello=Hello(version=1, node=peer.node), clock_ms=FAR_CLOCK_MS)
    frame = peer.read_frame()
    peer.hello = frame.hello
    assert frame.echo_ms >= FAR_CLOCK_MS
    return frame.clock_ms


def test_a_peers_own_clock_dates_its_messages_at_any_node_of_a_cluster(database, processes, dial):
    for node in [processes.broker("--store", database.url, *PATIENT) for _ in "ab"]:
        peer = dial(node)
        broker_ms = greet_with_clock(peer)
        producer = peer.open(b"queue:q")
        consumer = peer.open(b"queue:q", consume=True, has_limit=True, limit=1)
        producer.publish(b"stale", sent_ms=FAR_CLOCK_MS - 60_000, expires_ms=50_000)
        producer.publish(b"fresh", sent_ms=FAR_CLOCK_MS - 60_000, expires_ms=100_000)
        assert b"expired" in producer.next(Outcome).data
        fresh = consumer.next(Deliver)
        assert fresh.batch.data == b"fresh"
        assert fresh.sent_ms + fresh.expires_ms == pytest.approx(broker_ms + 40_000, abs=5000)
        consumer.settle(acked_ranges=[0, 1], taken=1)


def test_with_no_clock_expiry_counts_from_arrival(broker, dial):
    peer = dial(broker).greet()
    consumer = peer.open(b"queue:q", consume=True)
    peer.open(b"queue:q", name=b"till 4").publish(b"job", sent_ms=1, expires_ms=50_000)
    job = consumer.next(Deliver)
    assert (job.batch.data, job.batch.producer) == (b"job", b"till 4")
    assert 40_000 < job.expires_ms <= 50_000


def test_a_call_that_waited_for_the_broker_waits_for_a_worker_too(processes):
    with socket.create_server(("127.0.0.1", 0)) as not_up_yet:
        url = f"tcp://127.0.0.1:{not_up_yet.getsockname()[1]}"
        caller = processes.start(BUSKER, "-s", url, "call", "queue:q", "hello")
        not_up_yet.settimeout(DEADLINE)
        not_up_yet.accept()[0].close()
    began = time.monotonic()
    processes.broker(listen=url)
    assert caller.wait() == 1 and "no consumer" in caller.err
    assert time.monotonic() - began >= GRACE
