"""A broker gives memory back after a burst."""
import pytest
from fault_footprints import sample
from processes import Broker, sanitized, wait_until
from streams import lines

MB = 1e6


@pytest.mark.skipif(sanitized(), reason="a sanitizer has its own allocator")
def test_a_broker_returns_to_its_idle_size_after_a_burst(broker: Broker) -> None:
    def memory() -> int:
        return sample(0, broker.process.pid).memory

    idle, producers, each = memory(), 16, 50
    jobs = lines(0, each, width=60_000)
    waiting = [broker.start("pub", "queue:q", stdin=jobs) for _ in range(producers)]
    waiting += [broker.start("pub", "queue:large", stdin=b"x" * 7_000_000)]
    wait_until(lambda: memory() > idle + 45 * MB, "the backlog to fill the broker")
    for queue, count in ("queue:q", producers * each), ("queue:large", 1):
        assert broker.run("sub", queue, "--count", count).status == 0
    assert [process.wait() for process in waiting] == [0] * len(waiting)
    wait_until(lambda: memory() < idle + 3 * MB, "the memory to return")
