"""Fixtures for tests that use peer.py."""

import pytest
import zmq
from peer import Peer

EINVAL, ENOACTOR, EBADMSG, EUNREACHABLE, ENOTFOUND = 1, 5, 6, 7, 9
ETOOBIG, EDENIED, EPROTOCOL = 12, 14, 15
PATIENT = "--link-timeout", "1h", "--drain", "0"  # a Peer sends no heartbeats


@pytest.fixture(name="broker")
def patient_broker(processes):
    return processes.broker(*PATIENT)


@pytest.fixture(name="dial")
def dial_fixture(processes):
    """dial(broker) gives a Peer that has yet to greet it."""
    context = zmq.Context()
    peers = []

    def dial(broker, **options):
        peers.append(Peer(context, broker.url, **options))
        return peers[-1]

    yield dial
    context.destroy(linger=0)
