"""Expiry in the socket of a frozen process."""

import time

import busker_bus
import pytest
from processes import DEADLINE

LIFE = 0.2


@pytest.mark.parametrize("frozen", ["broker", "worker"])
def test_a_job_that_expires_in_a_frozen_process_does_not_run(broker, frozen):
    worker = broker.subscribe("work", "queue:q", "--", "sh", "-c", "cat >> ran")
    process = broker.process if frozen == "broker" else worker
    with busker_bus.connect(broker.url, timeout=DEADLINE) as bus:
        producer = bus.producer("queue:q", keep_outcomes=True)
        producer.stats()
        process.pause()
        producer.publish("stale", expires=LIFE)
        producer.publish("fresh", expires=DEADLINE)
        time.sleep(2 * LIFE)
        process.resume()
        ends = {end.numbers[0]: end for end in (producer.next_outcome(DEADLINE) for _ in range(2))}
    assert (ends[0].kind, ends[1].kind) == ("failed", "acked")
    assert "expired" in ends[0].reason
    assert (broker.processes.folder / "ran").read_text() == "fresh"
