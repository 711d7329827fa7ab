"""A stream's offsets, ids, delays, filters and latest values."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest
from busker_bus import Ack, Closed, Conflict, Failed, Invalid, NotFound, Scheduled, TooBig
from processes import BUSKERD, DEADLINE, wait_until
from streams import figures, succeed

S = "stream:s"


def take(consumer, count):
    return [consumer.next(DEADLINE) for _ in range(count)]


def test_an_ack_has_the_offset_and_an_id_is_stored_once(broker, bus):
    assert bus.publish(S, "plain") == Ack(0, False)
    assert bus.publish(S, "first", id=b"\0a") == Ack(1, False)
    broker.restart()
    assert bus.publish(S, "again", id="\0a") == Ack(1, True)
    assert bus.publish(S, "other", id="b") == Ack(2, False)
    assert bus.publish("topic:t", "x") == Ack(None, False)
    assert [(each.text, each.id) for each in take(bus.consumer(S), 3)] == [
        ("plain", b""), ("first", b"\0a"), ("other", b"b")]


def test_the_window_of_ids_can_be_set(bus):
    bus.retain_ids(S, math.inf)
    assert [bus.publish(S, id="a").duplicate for _ in range(2)] == [False, True]
    bus.retain_ids(S, 0.01)
    wait_until(lambda: not bus.publish(S, id="a").duplicate, "the id to be forgotten")
    bus.retain_ids(S, None)
    first = bus.publish(S, id="b")
    time.sleep(0.05)
    assert bus.publish(S, id="b") == Ack(first.offset, True)


def test_outcomes_have_offsets_duplicates_and_conflicts(bus):
    bus.retain_latest(S)
    with bus.producer(S, keep_outcomes=True) as producer:
        for n in range(50):
            producer.publish(key="k", id=str(n))
        producer.publish(id="7")
        producer.publish(key="k", expect=3)
        producer.publish(key="absent", expect=3)
        producer.publish(delay=3600)
        producer.publish(key="k", expect=49, delete=True)
        ends = {}
        while len(ends) < 55:
            outcome = producer.next_outcome(DEADLINE)
            ends |= {n: (outcome.kind, outcome.offset_of(n), outcome.duplicate, outcome.conflict)
                     for n in outcome.numbers}
    assert [ends[n] for n in range(55)] == [("acked", n, False, False) for n in range(50)] + [
        ("acked", 7, True, False), ("failed", 49, False, True), ("failed", None, False, True),
        ("acked", None, False, False), ("acked", 50, False, False)]
    with pytest.raises(NotFound):
        bus.get(S, "k")
    with pytest.raises(Failed, match="1 failed.*conflict"), bus.producer(S) as producer:
        producer.publish(key="k", expect=0)


def test_delayed_messages_come_when_due_and_not_before(bus):
    reader, began = bus.consumer(S), time.time_ns()
    assert bus.publish(S, "delay", delay=0.15) == Ack(None, False)
    bus.publish(S, "zone", at=datetime.now(timezone(timedelta(hours=-7))) + timedelta(seconds=0.1))
    for past in datetime.fromtimestamp(0, UTC), datetime.min:
        bus.publish(S, "past", at=past)
    came = take(reader, 4)
    assert sorted(each.text for each in came) == ["delay", "past", "past", "zone"]
    after = {each.text: (each.time_ns - began) / 1e9 for each in came}
    assert after["delay"] >= 0.149 and after["zone"] >= 0.099


def test_scheduled_messages_are_listed_replaced_and_cancelled(bus, monkeypatch):
    due = datetime(2100, 1, 2, 3, 4, 5, 6000, UTC)
    bus.publish(S, "old", schedule="é", delay=3600)
    bus.publish(S, "newer", schedule="é", at=due, key="k", id="i")
    with monkeypatch.context() as patch, bus.producer(S) as producer:
        patch.setenv("TZ", "EAST-2")
        time.tzset()
        for _ in range(1500):
            producer.publish(at=datetime(2100, 6, 1, 12))
    time.tzset()
    first = Scheduled(due, "é", "", b"i", b"k", 5)
    rest = [Scheduled(datetime(2100, 6, 1, 10, tzinfo=UTC), "", "", b"", b"", 0)] * 1500
    assert bus.scheduled(S) == [first, *rest]
    assert bus.scheduled(S, limit=1) == [first]
    with pytest.raises(NotFound):
        bus.cancel(S, "é", sender="another")
    bus.cancel(S, "é")
    with pytest.raises(NotFound):
        bus.cancel(S, "é")
    assert bus.scheduled(S) == rest


def test_a_message_has_its_time_left_and_a_group_skips_one_with_none(bus):
    for expires in 0.001, 3600, None:
        bus.publish(S, str(expires), expires=expires)
    brief, long, endless = take(bus.consumer(S), 3)
    wait_until(lambda: brief.expires_in == 0, "its expiry")
    left = long.expires_in
    assert 3600 - DEADLINE < left < 3601 and endless.expires_in == math.inf
    wait_until(lambda: long.expires_in < left, "the time left to fall")
    time.sleep(0.005)  # the last millisecond counts as none
    assert [each.text for each in take(bus.consumer(S, group="g"), 2)] == ["3600", "None"]

    jobs = bus.consumer("queue:q")
    with bus.producer("queue:q") as producer:
        producer.publish(expires=3600)
        with jobs.next(DEADLINE) as job:
            assert 3600 - DEADLINE < job.expires_in < 3601
            assert (job.offset, job.stream_identity, job.id, job.is_deletion) == (0, 0, b"", False)


def test_a_consumer_gets_only_what_matches(bus):
    for key, kind in ("eu.de", "a"), ("us.ny", "a"), ("eu.fr", "b"), ("asia", "a"), ("eu.it", "a"):
        bus.publish(S, key=key, type=kind)

    def offsets(count, **options):
        return [each.offset for each in take(bus.consumer(S, **options), count)]

    assert offsets(3, match_keys="eu.*") == [0, 2, 4]
    assert offsets(1, match_types=["b"]) == [2]
    assert offsets(3, match_keys=iter(["eu.>", "asia"]), match_types="a", group="g") == [0, 3, 4]
    with pytest.raises(Invalid, match="filter"):
        bus.consumer(S, group="g", match_keys="us.*")


def test_latest_values_are_got_followed_and_deleted(bus):
    bus.publish(S, "1", key="a")
    with pytest.raises(Invalid, match="latest values"):
        bus.get(S, "a")
    bus.retain_latest(S)
    bus.publish(S, "2", key="b")
    bus.publish(S, "3", key="a", type="t", headers={"h": "v"}, id="i", expires=3600)
    got = bus.get(S, b"a")
    assert (got.text, got.key, got.type, got.headers) == ("3", b"a", "t", (("h", "v"),))
    assert (got.address, got.offset, got.id, got.is_deletion) == (S, 2, b"i", False)
    assert 0 < got.expires_in < 3601 and got.ack()

    reader = bus.consumer(S, start="latest")
    assert sorted(each.text for each in take(reader, 2)) == ["2", "3"]
    bus.publish(S, key="a", delete=True)
    gone = reader.next(DEADLINE)
    assert (gone.key, gone.offset, gone.is_deletion) == (b"a", 3, True)
    with pytest.raises(NotFound, match="'a' has no value"):
        bus.get(S, "a")
    bus.retain_latest(S, False)
    with pytest.raises(Invalid, match="latest values"):
        bus.get(S, "b")
    bus.close()
    assert got.text == "3"
    with pytest.raises(Closed):
        bus.get(S, "b")


def test_a_conflict_says_what_to_expect_and_racing_threads_lose_no_update(bus):
    bus.retain_latest(S)
    with pytest.raises(Conflict, match="stream:s: .*no latest value") as absent:
        bus.publish(S, key="n", expect=0)
    assert absent.value.offset == "none"
    assert bus.publish(S, "0", key="n", expect=absent.value.offset).offset == 0
    with pytest.raises(Conflict, match="offset 0") as present:
        bus.publish(S, key="n", expect="none")
    assert present.value.offset == 0

    def add_one(_):
        while True:
            seen = bus.get(S, "n")
            try:
                return bus.publish(S, str(int(seen.text) + 1), key="n", expect=seen.offset).offset
            except Conflict as conflict:
                assert conflict.offset > seen.offset

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(add_one, range(20))) == list(range(1, 21))
    assert bus.get(S, "n").text == "20"


def test_tasks_that_share_a_producer_each_get_their_own_ack(bus):
    async def scenario():
        await bus.retain_latest_async(S)
        await bus.retain_ids_async(S, 3600)
        for duplicate in False, True:
            acks = await asyncio.gather(*(bus.publish_async(S, id=str(n)) for n in range(50)))
            assert acks == [Ack(n, duplicate) for n in range(50)]
        winner, *losers = await asyncio.gather(
            *(bus.publish_async(S, str(n), key="k", expect="none") for n in range(5)),
            return_exceptions=True)
        assert winner == Ack(50, False)
        assert [(type(each), each.offset) for each in losers] == [(Conflict, 50)] * 4
        assert (await bus.get_async(S, "k")).text == "0"

        due = datetime(2100, 1, 1, tzinfo=UTC)
        await bus.publish_async(S, schedule="a", delay=3600)
        await bus.publish_async(S, schedule="b", at=due)
        async with await bus.producer_async(S) as producer:
            await producer.publish_async(schedule="c", delay=7200, id="x")
            await producer.publish_async(schedule="d", at=due + timedelta(1))
            await producer.publish_async(key="k", expect=50, delete=True)
        await bus.cancel_async(S, "b")
        assert [(each.name, each.id) for each in await bus.scheduled_async(S)] == [
            ("a", b""), ("c", b"x"), ("d", b"")]
        await bus.publish_async(S, key="k", delete=True)
        async with await bus.consumer_async(S, match_keys="k", limit=3) as reader:
            assert [each.is_deletion async for each in reader] == [False, True, True]

    asyncio.run(asyncio.wait_for(scenario(), DEADLINE))


def test_what_cannot_be_honoured_is_refused_and_not_stored(bus):
    for options, error, cause in [
            ({"id": ""}, Invalid, "id is empty"), ({"id": "x" * 256}, TooBig, "255"),
            ({"schedule": ""}, Invalid, "empty"), ({"at": time.time()}, Invalid, "not a datetime"),
            ({"at": datetime.max}, Invalid, "too far"),
            ({"at": datetime(2300, 1, 1, tzinfo=UTC)}, Invalid, "too far"),
            ({"at": datetime.now(), "delay": 1}, Invalid, "not both"),
            ({"delete": True}, Invalid, "needs a key"),
            ({"key": "k", "expect": 0}, Failed, "no latest values"),
            *(({"key": "k", "expect": bad}, Invalid, "not an offset")
              for bad in (-1, 2**64, False, "0"))]:
        with pytest.raises(error, match=cause):
            bus.publish(S, **options)
    for address in "topic:t", "queue:q":
        with pytest.raises(Invalid, match="only for streams"):
            bus.publish(address, id="a")
        with pytest.raises(Invalid, match="stream"):
            bus.consumer(address, match_keys="a")
    with pytest.raises(Invalid, match="more than 0"):
        bus.retain_ids(S, 0)
    with pytest.raises(Invalid, match="at least 1"):
        bus.scheduled(S, limit=-1)
    assert bus.publish(S).offset == 0


def place(message):
    return message.stream_identity, message.offset


def test_a_restore_keeps_each_messages_place_and_gives_none_to_another(broker, bus, processes):
    bus.retain_latest(S)
    bus.publish(S, "kept", key="a")
    assert processes.run(BUSKERD, "backup", "--data", broker.data, "backup").status == 0
    bus.publish(S, "lost", key="b")
    with bus.consumer(S) as reader:
        kept, lost = take(reader, 2)
    assert kept.stream_identity == lost.stream_identity == bus.get(S, "a").stream_identity != 0

    broker.process.kill()
    broker.data = processes.folder / "restored"
    assert processes.run(BUSKERD, "restore", "--data", broker.data, "backup").status == 0
    broker.start_again()
    succeed(broker, "pub", S, "--key", "b", "new")
    old, new = take(bus.consumer(S), 2)
    assert place(old) == place(kept) and new.offset == lost.offset and place(new) != place(lost)
    both = [place(old), place(new)]
    assert [place(bus.get(S, key)) for key in "ab"] == both
    assert [place(each) for each in take(bus.consumer(S, start="latest"), 2)] == both
    assert places_through_failures(broker, bus, 2) == [set(both)] * 5


def places_through_failures(broker, bus, count):
    """Of the messages of group g: at first, as retries after a restart, redriven, as retries again,
    and redriven once more."""
    def fail_all(settle):
        with bus.consumer(S, group="g") as jobs:
            seen = set()
            while len(seen) < count:
                job = jobs.next(DEADLINE)
                seen.add(place(job))
                settle(job)
            jobs.flush()
        return seen

    rounds = []
    for _ in range(2):
        rounds.append(fail_all(lambda job: job.nack(delay=3600)))
        broker.process.stop()
        broker.start_again()
        succeed(broker, "retry", S, "--group", "g")
        rounds.append(fail_all(lambda job: job.give_up()))
        wait_until(lambda: figures(broker, S)["groups"][0]["dead"] == count, "the dead letters")
        succeed(broker, "redrive", S, "--group", "g")
    return [*rounds, fail_all(lambda job: job.ack())]


def test_a_letter_that_was_published_by_hand_takes_no_other_messages_place(broker, bus):
    bus.publish(S, "real")
    jobs = bus.consumer(S, group="g")
    with jobs.next(DEADLINE) as real:
        pass
    claims = {"busker-origin": S, "busker-offset": "0"}
    for headers in {}, claims, {**claims, "busker-identity": "1x"}:
        bus.publish("stream:s.dead.g", headers=headers)
    succeed(broker, "redrive", S, "--group", "g")
    identities = {each.stream_identity for each in take(jobs, 3)}
    assert len(identities - {0, 1, real.stream_identity}) == 3


def test_work_gives_a_streams_jobs_their_place_and_a_queues_none(broker, bus):
    script = "--", "sh", "-c", "echo $BUSKER_STREAM_IDENTITY:$BUSKER_OFFSET"
    inherited = {"BUSKER_STREAM_IDENTITY": "1"}
    bus.publish(S)
    worker = broker.subscribe("work", S, "--group", "g", *script, env=inherited)
    assert worker.wait_out(r"(.*)\n")[1] == f"{bus.consumer(S).next(DEADLINE).stream_identity}:0"
    broker.subscribe("work", "queue:q", *script, env=inherited)
    assert bus.call("queue:q", "") == b":\n"
