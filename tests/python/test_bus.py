"""Producers, consumers and calls, from threads."""

import asyncio
import gc
import math
import select
import threading
from concurrent.futures import ThreadPoolExecutor

import busker_bus
import pytest
from busker_bus import Backoff, Closed, Failed, Fenced, Full, Invalid, Timeout, TooBig, Unknown
from processes import BUSKER, DEADLINE, wait_until


def test_a_topic_carries_every_part_and_needs_no_acks(bus):
    headers = (("n", "1"), ("n", "ü"), ("empty", ""))
    with bus.consumer("topic:eu.*", window_bytes=1000, patience=math.inf, limit=502) as news:
        producer = bus.producer("topic:eu.de")
        assert producer.publish(b"\0\xff", key=b"k\0", type="t", headers=headers) == 0
        assert producer.publish(memoryview(b"")) == 1
        for n in range(500):
            producer.publish(f"é{n}")
        first, empty, *rest = news
    assert (first.payload, first.key, first.type) == (b"\0\xff", b"k\0", "t")
    assert (first.headers, first.producer) == (headers, "")
    assert (first.address, first.attempt, first.header("n")) == ("topic:eu.de", 1, "1")
    assert (empty.payload, empty.key, empty.type, empty.headers) == (b"", b"", "", ())
    assert [message.text for message in rest] == [f"é{n}" for n in range(500)]
    assert first.ack() and first.ack()


def test_each_way_to_settle_reaches_the_producer(bus):
    jobs = bus.consumer("queue:q")
    producer = bus.producer("queue:q", keep_outcomes=True)
    for _ in range(5):
        producer.publish("job")
    first = jobs.next(DEADLINE)
    assert first.extend(60) and first.ack("reply")
    with pytest.raises(Invalid, match="settled already"):
        first.nack()
    jobs.next(DEADLINE).nack("no\0good")
    jobs.next(DEADLINE).give_up("never")
    with pytest.raises(KeyError), jobs.next(DEADLINE):
        raise KeyError("x")
    with jobs.next(DEADLINE):
        pass
    assert select.select([producer], [], [], DEADLINE)[0]
    outcomes = sorted((producer.next_outcome(DEADLINE) for _ in range(5)),
                      key=lambda each: each.numbers[0])
    assert [(list(each.numbers), each.kind, each.reason, each.reply) for each in outcomes] == [
        ([0], "acked", "", b"reply"), ([1], "failed", "no good", b""),
        ([2], "failed", "never", b""), ([3], "failed", "KeyError: 'x'", b""),
        ([4], "acked", "", b"")]
    stats = producer.stats()
    assert (stats.published, stats.acked, stats.failed, stats.consumers) == (5, 2, 3, 1)
    for timeout in 0, 0.01:
        with pytest.raises(Timeout):
            jobs.next(timeout)


def test_leaving_a_producer_raises_its_failures_and_they_never_fill_its_window(bus):
    jobs = bus.consumer("queue:q", limit=30)
    with ThreadPoolExecutor() as pool, jobs:
        pool.submit(lambda: [job.nack("bad " * 50) for job in jobs])
        with pytest.raises(Failed, match="queue:q: 30 failed, the first because: bad"):
            with bus.producer("queue:q", window_bytes=2000) as producer:
                for _ in range(30):
                    producer.publish(bytes(100), timeout=DEADLINE)
    assert producer.closed


def test_a_full_window_and_an_expiry(bus):
    producer = bus.producer("queue:nobody", window_bytes=100)
    producer.publish(bytes(100))
    with pytest.raises(Full):
        producer.publish("more", timeout=0.01)
    with pytest.raises(Timeout):
        producer.flush(0.01)
    with pytest.raises(Failed, match="expired"), bus.producer("queue:nobody") as producer:
        producer.publish("soon stale", expires=0.01)


def test_closing_counts_an_attempt_only_for_what_was_taken(bus):
    producer = bus.producer("queue:q")
    with bus.consumer("queue:q") as jobs:
        for name in "abc":
            producer.publish(name)
        held = jobs.next(DEADLINE)
    assert (held.ack(), held.text, list(jobs)) == (False, "a", [])
    with bus.consumer("queue:q", limit=3) as jobs:
        assert {job.text: job.attempt for job in jobs if job.ack()} == {"a": 2, "b": 1, "c": 1}


def test_a_stream_with_positions_places_and_a_group(bus):
    with bus.producer("stream:s", name="feed") as producer:
        for n in range(3):
            producer.publish(str(n), position=f"after {n}")
            producer.flush()
    successor = bus.producer("stream:s", name="feed")
    assert successor.position == b"after 2"
    bus.producer("stream:s", name="feed")
    with pytest.raises((Fenced, Failed)), successor:
        successor.publish("late")
    stored = list(bus.consumer("stream:s", limit=3))
    assert [(each.offset, each.text) for each in stored] == [(0, "0"), (1, "1"), (2, "2")]
    assert {each.producer for each in stored} == {"feed"}
    assert bus.consumer("stream:s", start=2).next(DEADLINE).offset == 2
    assert bus.consumer("stream:s", since_ns=stored[1].time_ns).next(DEADLINE).offset == 1
    with bus.consumer("stream:s", group="g", retry=Backoff(2, first=3600), limit=4) as group:
        seen = {(each.text, each.attempt) for each in group
                if (each.nack("bad", delay=0) if each.text == "1" else each.ack())}
        group.flush()
    assert seen == {("0", 1), ("1", 1), ("1", 2), ("2", 1)}
    assert bus.consumer("stream:s.dead.g").next(DEADLINE).text == "1"
    tail = bus.consumer("stream:s", start="end")
    with bus.producer("stream:s") as producer:
        producer.publish("new")
    assert tail.next(DEADLINE).text == "new"


def test_calls_from_many_threads_get_their_own_replies(broker, bus):
    with pytest.raises(Failed):
        bus.call("queue:echo", "nobody is there")
    jobs = bus.consumer("queue:echo")
    with ThreadPoolExecutor(8) as pool, jobs:
        for _ in range(2):
            pool.submit(lambda: [job.ack(job.payload + job.key) for job in jobs])
        replies = pool.map(lambda n: bus.call("queue:echo", str(n), key="!"), range(300))
        assert list(replies) == [b"%d!" % n for n in range(300)]


def test_a_call_that_times_out_or_loses_its_consumer(bus):
    jobs = bus.consumer("queue:q")
    with pytest.raises(Timeout, match="queue:q: no reply in time"):
        bus.call("queue:q", "late", timeout=0.05)
    jobs.close()
    with ThreadPoolExecutor() as pool:
        with bus.consumer("queue:other") as jobs:
            call = pool.submit(bus.call, "queue:other", "doomed")
            jobs.next(DEADLINE)
        assert isinstance(call.exception(), Unknown)


def test_a_restart_costs_a_gap_and_all_carries_on(broker, bus, caplog):
    errors = []
    news = bus.consumer("topic:t", on_error=errors.append)
    jobs = bus.consumer("queue:q")
    producer = bus.producer("queue:q")
    producer.publish_error("trouble")
    producer.publish("job")
    held = jobs.next(DEADLINE)
    with pytest.raises(Timeout):
        jobs.next(0)
    assert "queue:q: trouble" in caplog.text
    broker.restart()
    assert held.ack()
    producer.publish("next")
    following = jobs.next(DEADLINE)
    assert (following.text, following.ack()) == ("next", True)
    producer.flush(DEADLINE)
    wait_until(lambda: news.connected and select.select([news], [], [], 0)[0], "the gap")
    with pytest.raises(Timeout):
        news.next(0)
    assert [error.kind for error in errors] == ["gap"]


def test_closing_the_bus_ends_the_waits_of_other_threads(broker, bus):
    jobs = bus.consumer("queue:q")
    producer = bus.producer("queue:idle")
    producer.publish("nobody takes it")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(bus.call, "queue:q", "never answered")
        held = jobs.next(DEADLINE)
        loop, flush = pool.submit(list, jobs), pool.submit(producer.flush)
        bus.close()
        assert loop.result() == [] and isinstance(flush.exception(), Closed)
        assert isinstance(call.exception(), (Closed, Unknown))
    assert not held.ack()
    for use in jobs.next, lambda: bus.producer("topic:t"), bus.space("s").read:
        with pytest.raises(Closed, match="is closed"):
            use()


def test_what_is_dropped_closes_and_what_is_held_keeps_its_bus(broker, bus):
    producer = bus.producer("queue:q")
    producer.publish("job")
    job = busker_bus.connect(broker.url, timeout=DEADLINE).consumer("queue:q").next(DEADLINE)
    gc.collect()
    assert producer.stats().consumers == 1 and job.ack()
    del job
    gc.collect()
    producer.flush(DEADLINE)
    wait_until(lambda: producer.stats().consumers == 0, "the consumer to close")


def test_bad_input_names_its_cause(processes):
    broker = processes.broker("--max-payload", "1KiB")
    with busker_bus.connect([broker.url], timeout=DEADLINE) as bus:
        for kind, cause, attempt in [
            (Invalid, "localhost", lambda: busker_bus.connect("localhost")),
            (busker_bus.Unreachable, "nobody",
             lambda: busker_bus.connect(f"ipc://{processes.logs}/nobody", timeout=0.05)),
            (Invalid, "jobs", lambda: bus.consumer("jobs")),
            (Invalid, "NUL", lambda: bus.producer("queue:a\0b")),
            (Invalid, "hold: -1 is out of range", lambda: bus.consumer("queue:q", hold=-1)),
            (Invalid, "limit must be at least 1", lambda: bus.consumer("queue:q", limit=0)),
            (Invalid, "seconds", lambda: bus.consumer("queue:q", deadline=math.nan)),
            (Invalid, "'noon'", lambda: bus.consumer("stream:s", start="noon")),
            (Invalid, "only for queues", lambda: bus.call("topic:t", "")),
            (Invalid, "keep_outcomes", lambda: bus.producer("topic:t").next_outcome()),
            (TooBig, "1024", lambda: bus.producer("topic:t").publish(bytes(1025))),
            (TypeError, "int", lambda: bus.producer("topic:t").publish(5)),
        ]:
            with pytest.raises(kind, match=cause):
                attempt()


def test_keys_from_files_and_from_memory(processes, tmp_path):
    for name in "hub", "alice":
        assert processes.run(BUSKER, "keygen", name).status == 0
    hub, alice = tmp_path / "hub", tmp_path / "alice"
    broker = processes.broker("--key", hub, "--allow", alice)
    pair = busker_bus.KeyPair.load(f"{alice}_secret")
    assert pair.public == busker_bus.PublicKey.load(alice) and pair.secret not in repr(pair)
    for key, server in (alice, hub), (pair, busker_bus.PublicKey.load(hub)):
        with busker_bus.connect(broker.url, key=key, server_key=server, timeout=DEADLINE) as bus:
            assert bus.space("s").put("t", {"a": "1"})
    stranger = busker_bus.KeyPair.generate()
    with pytest.raises(busker_bus.Denied):
        busker_bus.connect(broker.url, key=stranger, server_key=hub, timeout=DEADLINE)
    with pytest.raises(Invalid, match="both key and server_key"):
        busker_bus.connect(broker.url, key=alice)
    secret = tmp_path / "alice_secret"
    secret.write_text(secret.read_text().replace(pair.secret, stranger.secret))
    with pytest.raises(Invalid, match="alice_secret") as refusal:
        busker_bus.KeyPair.load(alice)
    assert stranger.secret not in str(refusal.value)
    with pytest.raises(Invalid, match="cannot read the key file .*absent"):
        busker_bus.PublicKey.load(tmp_path / "absent")
    hub.write_text(hub.read_text().replace("\ncurve", "\nother"))
    with pytest.raises(Invalid, match="hub holds no public-key"):
        busker_bus.PublicKey.load(hub)


def test_rights_are_enforced_and_name_the_sender(processes, tmp_path):
    for name in "hub", "pump":
        assert processes.run(BUSKER, "keygen", name).status == 0
    (tmp_path / "hub.ini").write_text(
        "key = hub\n[access pumps]\nkey = pump\npublish = stream:a\nconsume = stream:a\n")
    broker = processes.broker("--config", "hub.ini")
    with busker_bus.connect(broker.url, key=tmp_path / "pump", server_key=tmp_path / "hub",
                            timeout=DEADLINE) as bus:
        with bus.producer("stream:a") as readings:
            readings.publish("7")
        assert bus.consumer("stream:a").next(DEADLINE).sender == "pumps"
        with pytest.raises(busker_bus.Denied, match="pumps lacks the right 'consume'"):
            bus.consumer("stream:b")


def test_leaving_the_bus_gives_up_on_jobs_that_nobody_takes(broker, monkeypatch):
    monkeypatch.setattr(busker_bus._closing, "PATIENCE_ALONE", 0.1)
    with pytest.raises(busker_bus.Unknown, match="3 messages ended unknown: queue:q"):
        with busker_bus.connect(broker.url) as bus:
            out = bus.producer("queue:q")
            for _ in range(3):
                out.publish("x")


def test_leaving_the_bus_raises_for_a_failure_that_no_flush_has_raised(broker):
    with pytest.raises(busker_bus.Failed, match="queue:q: 1 failed, the first because: no"):
        with busker_bus.connect(broker.url) as bus, bus.consumer("queue:q") as jobs:
            out = bus.producer("queue:q")
            out.publish("fails")
            out.publish("is slow")
            jobs.next(DEADLINE).nack("no")
            wait_until(lambda: out.stats().failed, "the failure")
            with pytest.raises(busker_bus.Timeout):
                out.flush(0)
            jobs.next(DEADLINE).ack()


def test_the_bus_publishes_to_any_address_and_gives_the_outcome(bus):
    bus.publish("stream:s", "kept", key="k", headers={"n": "1"})
    stored = bus.consumer("stream:s").next(DEADLINE)
    assert (stored.text, stored.key, stored.header("n")) == ("kept", b"k", "1")
    jobs = bus.consumer("queue:q")
    with ThreadPoolExecutor() as pool:
        published = pool.submit(bus.publish, "queue:q", "job")
        jobs.next(DEADLINE).nack("no good")
        with pytest.raises(Failed, match="no good"):
            published.result(DEADLINE)
    with pytest.raises(Invalid):
        bus.publish("nowhere", "")
    bus.close()
    with pytest.raises(Closed):
        bus.publish("topic:t", "")


def test_one_threads_messages_keep_their_order_across_topics(bus):
    seen = bus.consumer("topic:order.>")
    producers = [bus.producer(f"topic:order.{name}") for name in ("created", "paid")]
    for n in range(600):
        if n % 100 == 99:
            bus.publish("topic:order.sent", str(n))
        else:
            producers[n % 2].publish(str(n))
    assert [seen.next(DEADLINE).text for _ in range(600)] == [str(n) for n in range(600)]


def test_a_flush_of_the_bus_covers_every_producer_and_raises_once(bus):
    jobs, out = bus.consumer("queue:q"), bus.producer("queue:q")
    out.publish("job")
    job = jobs.next(DEADLINE)
    with pytest.raises(Timeout):
        bus.flush(0.01)
    job.nack("no good")
    closed = bus.producer("stream:s", timeout=0)
    closed.publish("kept")
    closed.close()
    with pytest.raises(Failed, match="queue:q.*no good"):
        bus.flush(DEADLINE)
    out.flush(0)
    asyncio.run(bus.flush_async(0))
    assert bus.consumer("stream:s").next(DEADLINE).text == "kept"


def test_closing_ends_a_publish_that_waits(bus):
    watcher = bus.producer("queue:q")
    with ThreadPoolExecutor() as pool:
        published = pool.submit(bus.publish, "queue:q", "job", timeout=None)
        wait_until(lambda: watcher.stats().backlog == 1, "the job to wait")
        bus.close()
        with pytest.raises(Closed):
            published.result(DEADLINE)


def test_tasks_publish_side_by_side(bus):
    async def publish_all():
        await asyncio.gather(*(bus.publish_async("stream:s", str(n)) for n in range(20)))

    asyncio.run(publish_all())
    stored = bus.consumer("stream:s")
    assert [stored.next(DEADLINE).text for _ in range(20)] == [str(n) for n in range(20)]


def test_an_ack_waits_for_another_threads_extend(bus, monkeypatch):
    jobs, producer = bus.consumer("queue:q"), bus.producer("queue:q")
    producer.publish("job")
    job, extending, acking = jobs.next(DEADLINE), threading.Event(), threading.Event()
    extend = busker_bus._library.lib.bsk_extend

    def slow_extend(*arguments):
        extending.set()
        assert acking.wait(DEADLINE)
        return extend(*arguments)

    monkeypatch.setattr(busker_bus._library.lib, "bsk_extend", slow_extend)
    with ThreadPoolExecutor() as pool:
        extended = pool.submit(job.extend)
        assert extending.wait(DEADLINE)
        with job:
            threading.Timer(0.02, acking.set).start()
        assert extended.result()
    producer.flush(DEADLINE)
