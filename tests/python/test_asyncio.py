"""The twins for asyncio."""

import asyncio
import os

import busker_bus
import pytest
from processes import DEADLINE


def run(broker, scenario):
    async def main():
        async with await busker_bus.connect_async(broker.url, timeout=DEADLINE) as bus:
            await asyncio.wait_for(scenario(bus), DEADLINE)

    asyncio.run(main())


def test_one_loop_serves_and_makes_many_calls_at_once(broker):
    async def serve(jobs):
        held = [job async for job in jobs]
        for job in reversed(held):
            job.nack("unlucky") if job.text == "13" else job.ack(job.payload)

    async def scenario(bus):
        jobs = await bus.consumer_async("queue:echo", limit=2000)
        descriptors = len(os.listdir("/proc/self/fd"))
        _, *replies = await asyncio.gather(
            serve(jobs), *(bus.call_async("queue:echo", str(n)) for n in range(2000)),
            return_exceptions=True)
        assert isinstance(replies[13], busker_bus.Failed) and str(replies[13]) == "unlucky"
        assert [n for n, reply in enumerate(replies) if reply != b"%d" % n] == [13]
        assert len(os.listdir("/proc/self/fd")) <= descriptors + 2
        with await bus.consumer_async("queue:idle"):
            with pytest.raises(busker_bus.Timeout, match="no reply in time"):
                await bus.call_async("queue:idle", "", timeout=0.02)

    run(broker, scenario)


def test_a_small_window_holds_the_producer_back_and_not_the_loop(broker):
    async def produce(bus):
        async with await bus.producer_async("queue:q", window_bytes=500) as producer:
            for n in range(300):
                await producer.publish_async(str(n))

    async def consume(bus):
        async with await bus.consumer_async("queue:q", limit=300) as jobs:
            return [job.text async for job in jobs if job.ack()]

    async def scenario(bus):
        _, seen = await asyncio.gather(produce(bus), consume(bus))
        assert seen == [str(n) for n in range(300)]

    run(broker, scenario)


def test_the_descriptor_wakes_a_task_and_cancelling_loses_nothing(broker, monkeypatch):
    monkeypatch.setattr("busker_bus._waiting.SLICE_MS", 2000 * DEADLINE)  # no timer helps

    async def scenario(bus):
        news, producer = bus.consumer("topic:t"), bus.producer("topic:t", keep_outcomes=True)
        with pytest.raises(busker_bus.Timeout):
            await news.next_async(0.01)
        cancelled, *waiting = (asyncio.create_task(news.next_async()) for _ in range(3))
        await asyncio.sleep(0)
        cancelled.cancel()
        for text in "ab":
            await producer.publish_async(text)
        assert sorted(each.text for each in await asyncio.gather(*waiting)) == ["a", "b"]
        assert (await producer.next_outcome_async()).kind == "acked"

    run(broker, scenario)


def test_a_busy_consumer_lets_other_tasks_run_and_close_it(broker):
    async def scenario(bus):
        with bus.producer("stream:s") as producer:
            for _ in range(1000):
                producer.publish("")
        backlog = bus.consumer("stream:s")
        await backlog.next_async()
        asyncio.get_running_loop().call_soon(backlog.close)
        assert len([each async for each in backlog]) <= 64
        quiet = bus.consumer("topic:quiet")
        asyncio.get_running_loop().call_later(0.01, quiet.close)
        assert [each async for each in quiet] == []

    run(broker, scenario)


def test_spaces(broker):
    async def scenario(bus):
        house = bus.space("house")
        async with await house.proxy_async() as proxy:
            versions = await asyncio.gather(*(house.put_async(name, {"a": "1"}) for name in "xyz"))
            assert sorted(versions) == [1, 2, 3]
            async for snapshot in proxy:
                if snapshot.version == 3:
                    break
        assert snapshot == await house.read_async() == {name: {"a": b"1"} for name in "xyz"}
        assert [edit.version async for edit in house.history_async(after=1)] == [2, 3]

    run(broker, scenario)
