"""The wire protocol, spoken to buskerd with protobuf's own encoders and decoders."""

import json
import random
import re
import struct
import sys
from pathlib import Path

import pytest
from busker.v1.bus_pb2 import (ChannelError, Close, Deliver, Header, Meta, Open, Outcome, Poll,
                               Progress, Publish, Verdict)
from busker.v1.directory_pb2 import Entry, LookUp
from busker.v1.mail_pb2 import Down, Error, Find, Mail
from net_peers import ENOACTOR, ENOTFOUND, EINVAL, dial_fixture, patient_broker  # noqa: F401
from peer import SYSTEM, batch, mail, unbatch

META = Meta(key=b"k\0", type=b"t", headers=[Header(name=b"n", value=b"v")])


def test_the_manuals_client_runs(processes, broker):
    manual = (Path(__file__).resolve().parents[2] / "docs/reference/protocol.md").read_text()
    program = re.search(r"```python\n(.*?)```", manual, re.S)[1]
    reader = broker.subscribe("sub", "topic:news", "--count", "1")
    assert processes.run(sys.executable, "-c", program, broker.url).out == b"acked [0, 1]\n"
    assert (reader.wait(), reader.out) == (0, b"hello\n")


def test_the_handshake_names_the_node_and_settles_on_our_version(processes, dial):
    broker = processes.broker("--name", "hub", "--link-timeout", "1h", "--heartbeat", "1h")
    first = dial(broker).greet(version=9, timeout_ms=30)
    assert (first.hello.version, first.hello.name) == (1, b"hub")
    assert (first.hello.timeout_ms, first.hello.linked) == (3_600_000, False)
    first.send_frame()
    assert [first.read_frame().ListFields()[0][1] for _ in range(3)] == [1, 2, 3]  # heartbeats
    assert dial(broker, node=first.node).greet().hello.linked


def test_mail_may_be_cut_anywhere_and_credit_comes_back(broker, dial):
    peer = dial(broker).greet()
    find = Find(name=b"busker.bus")
    peer.post(mail(7, SYSTEM, find, kind=Mail.ASK, ask=5, credited=True), piece=1)
    answer, found = peer.take(lambda mail, _: mail.kind == Mail.ANSWER)
    assert (answer.to, answer.ask, answer.credited) == (7, 5, False)
    assert found.pid == struct.pack("<QQ", peer.hello.node, peer.find(b"busker.bus"))
    credit, _ = peer.take(lambda mail, _: mail.kind == Mail.CREDIT)
    assert (getattr(credit, "from"), credit.credit) == (SYSTEM, find.ByteSize() + 16)


def test_an_absent_actor_gives_an_error_and_a_down(broker, dial):
    peer = dial(broker).greet()
    _, error = peer.ask(7, 12345, Find())
    assert (error.code, error.target) == (ENOACTOR, struct.pack("<QQ", peer.hello.node, 12345))
    peer.post(mail(0, 12345, kind=Mail.WATCH))
    head, down = peer.take(lambda _, body: isinstance(body, Down))
    assert (getattr(head, "from"), down.reason) == (12345, 5)


def test_a_topic_carries_a_batch_with_its_metadata(broker, dial):
    consumer = dial(broker).greet().open(b"topic:a.>", consume=True)
    producer = dial(broker).greet().open(b"topic:a.b")
    assert (producer.opened.window_bytes, producer.opened.max_payload) == (4 << 20, 16 << 20)
    payloads, metas = [b"", b"\xff\0", b"x" * 300, b"y" * 20000], [META, Meta(), Meta(), META]
    producer.publish(*payloads, metas=metas)
    assert producer.acked() == [0, 4]
    deliver = consumer.next(Deliver)
    assert unbatch(deliver.batch) == list(zip(metas, payloads))
    assert (deliver.address, deliver.first_tag, deliver.attempt) == (b"topic:a.b", 0, 1)
    assert deliver.cost == len(deliver.batch.data) + 24 * 4 + 256

    producer.publish(b"oops", error=True)
    error = consumer.next(ChannelError)
    assert (error.kind, error.text) == (ChannelError.PUBLISHED, b"oops")
    producer.publish(b"last")
    assert consumer.next(Deliver).first_tag == 4
    producer.tell(Poll(serial=9))
    progress = producer.next(Progress, lambda body: body.polled == 9)
    assert (progress.received, progress.consumers) == (3, 1)


def test_a_publish_that_wants_no_receipt_is_only_acked(broker, dial):
    producer = dial(broker).greet().open(b"stream:s", producer_id=1)
    producer.publish(b"alone", no_receipt=True)
    first = producer.next(Progress)
    assert (first.received, list(first.acked_ranges)) == (0, [0, 1])
    producer.publish(b"counted")
    assert producer.next(Progress).received == 1


def test_a_queue_brings_each_verdict_back_to_the_producer(broker, dial):
    producer = dial(broker).greet().open(b"queue:q")
    consumer = dial(broker).greet().open(b"queue:q", consume=True)
    producer.publish(b"0", b"1", b"2", b"3", b"4")
    assert consumer.payloads() == [b"0", b"1", b"2", b"3", b"4"]
    consumer.settle(acked_ranges=[0, 2], taken=4)
    assert producer.acked() == [0, 2]
    consumer.tell(Verdict(kind=Verdict.REPLY, tag=2, data=b"yes", taken=4))
    assert producer.next(Outcome) == Outcome(kind=Outcome.ACKED, first=2, count=1, data=b"yes")
    consumer.tell(Verdict(kind=Verdict.FAIL, tag=3, data=b"no", taken=4))
    assert producer.next(Outcome) == Outcome(
        kind=Outcome.FAILED, first=3, count=1, data=b"no", attempt=1)
    consumer.tell(Close(taken=4))

    heir = dial(broker).greet().open(b"queue:q", consume=True)
    deliver = heir.next(Deliver)
    assert (deliver.batch.data, deliver.attempt) == (b"4", 1)
    heir.peer.post(mail(heir.actor, 0, Down(), kind=Mail.DOWN))
    deliver = dial(broker).greet().open(b"queue:q", consume=True).next(Deliver)
    assert (deliver.batch.data, deliver.attempt) == (b"4", 2)


def test_a_stream_stores_a_resend_once_and_a_group_remembers_its_acks(broker, dial):
    producer = dial(broker).greet().open(b"stream:s", producer_id=7)
    producer.publish(b"a", b"b")
    assert producer.acked() == [0, 2]
    group = dial(broker).greet().open(b"stream:s", consume=True, group=b"g")
    assert group.payloads() == [b"a", b"b"]
    group.settle(acked_ranges=[0, 1], taken=1)
    broker.restart()

    again = dial(broker).greet().open(
        b"stream:s", producer_id=7, resending=True,
        identity=producer.opened.identity, since=producer.opened.end)
    assert not again.opened.forgotten
    again.publish(b"a", b"b")
    again.publish(b"c")
    again.next(Progress, lambda progress: 3 in progress.acked_ranges)
    stored = broker.run("sub", "stream:s", "--count", "3")
    assert (stored.out, again.peer.open(b"stream:s", inspect=True).opened.end) == (b"a\nb\nc\n", 3)
    delivery = again.peer.open(b"stream:s", consume=True, group=b"g").next(Deliver)
    assert (delivery.offset, unbatch(delivery.batch)[0][1]) == (1, b"b")


def test_the_library_and_protobuf_read_each_others_batches(broker, dial):
    peer = dial(broker).greet()
    reader = broker.subscribe("sub", "topic:in", "--count", "1", "--json")
    peer.open(b"topic:in").publish(b"text", metas=[META])
    assert reader.wait() == 0
    read = json.loads(reader.out)
    assert [read[field] for field in ("payload", "key", "type", "headers")] == [
        "text", "k\0", "t", {"n": "v"}]

    consumer = peer.open(b"topic:out", consume=True)
    assert broker.run("pub", "topic:out", "--json", stdin=reader.out).status == 0
    assert unbatch(consumer.next(Deliver).batch) == [(META, b"text")]


def test_a_message_larger_than_both_windows_is_sent(broker, dial):
    peer = dial(broker).greet()
    consumer = peer.open(b"queue:q", consume=True, window_bytes=1000)
    producer = peer.open(b"queue:q", window_bytes=1000)
    for number, payload in enumerate([random.Random(0).randbytes(3 << 20), b"x" * 2000]):
        producer.publish(payload)
        deliver = consumer.next(Deliver)
        assert deliver.batch.data == payload
        consumer.settle(acked_ranges=[number, number + 1], taken=number + 1, freed=deliver.cost)
        assert producer.acked() == [number, number + 1]


def test_a_stalled_consumer_holds_up_nothing_else_on_its_link(broker, dial):
    peer = dial(broker).greet()
    stalled = peer.open(b"topic:stuck", consume=True, window_bytes=1, patience_ms=2**63 - 1)
    flooder = peer.open(b"topic:stuck")
    consumer = peer.open(b"queue:q", consume=True, window_bytes=1)
    producer = peer.open(b"queue:q", window_bytes=1)
    for number in range(100):
        flooder.publish(b"%d" % number * 5000)
        producer.publish(b"job")
        cost = consumer.next(Deliver).cost
        consumer.settle(acked_ranges=[number, number + 1], taken=number + 1, freed=cost)
        assert producer.acked() == [number, number + 1]
    assert sum(isinstance(body, Deliver) for _, body in peer.inbox) == 1
    for number in range(100):
        deliver = stalled.next(Deliver)
        assert deliver.batch.data == b"%d" % number * 5000
        stalled.settle(freed=deliver.cost)


def test_a_producer_that_overruns_its_window_is_failed(processes, dial):
    broker = processes.broker("--max-payload", "1MiB", "--link-timeout", "1h")
    producer = dial(broker).greet().open(b"queue:q", window_bytes=1)
    for _ in range(8):
        producer.tell(Publish(batch=batch([bytes(1 << 20)])))
    outcome = producer.next(Outcome)
    assert (outcome.kind, outcome.data) == (Outcome.FAILED, b"the producer overran its window")


def test_a_reply_past_the_payload_limit_fails_its_message(processes, dial):
    broker = processes.broker("--max-payload", "1KiB", "--link-timeout", "1h")
    peer = dial(broker).greet()
    producer, consumer = peer.open(b"queue:q"), peer.open(b"queue:q", consume=True)
    producer.publish(b"job")
    assert consumer.payloads() == [b"job"]
    consumer.tell(Verdict(kind=Verdict.REPLY, tag=0, data=bytes(1025), taken=1))
    outcome = producer.next(Outcome)
    assert (outcome.kind, outcome.data) == (Outcome.FAILED, b"the reply is too big")


def test_a_call_to_a_topic_fails_and_is_not_delivered(broker, dial):
    peer = dial(broker).greet()
    producer, consumer = peer.open(b"topic:t"), peer.open(b"topic:t", consume=True)
    producer.publish(b"call", call=True)
    outcome = producer.next(Outcome)
    assert (outcome.kind, outcome.data) == (Outcome.FAILED, b"only a queue takes calls")
    producer.publish(b"plain")
    assert consumer.payloads() == [b"plain"]


def test_a_topics_failed_publishes_are_counted_under_its_own_address(broker, dial):
    peer = dial(broker).greet()
    peer.open(b"topic:first")
    producer = peer.open(b"topic:second")
    producer.publish(b"a", b"b", call=True)
    producer.next(Outcome)
    listed = map(json.loads, broker.run("ls", "--json").out.splitlines())
    assert {each["address"]: each["totals"]["failed_publishes"] for each in listed} == {
        "topic:first": 0, "topic:second": 2}


def test_a_producer_that_opens_again_ends_its_old_session(broker, dial):
    old = dial(broker).greet().open(b"stream:s", producer_id=7)
    old.publish(b"a")
    assert old.acked() == [0, 1]
    new = dial(broker).greet().open(b"stream:s", producer_id=7, resending=True)
    assert old.next(Close).text == b"it opened again"
    new.publish(b"a")
    new.publish(b"b")
    new.next(Progress, lambda progress: 2 in progress.acked_ranges)
    assert broker.run("sub", "stream:s", "--count", "2").out == b"a\nb\n"


@pytest.mark.parametrize("address", [b"", b"topic:a.*", b"queue:\xff", b"queue:" + b"x" * 300])
def test_a_bad_address_is_refused(broker, dial, address):
    peer = dial(broker).greet()
    _, error = peer.ask(7, peer.find(b"busker.bus"), Open(address=address))
    assert isinstance(error, Error) and error.code == EINVAL


def test_the_directory_lists_a_node_under_its_own_id_while_it_lives(broker, dial):
    peer = dial(broker).greet()
    directory = peer.find(b"busker.directory")
    peer.tell(7, directory, Entry(node=99, name=b"me", url=b"ipc://here"))
    listed = Entry(node=peer.node, name=b"me", url=b"ipc://here")
    assert peer.ask(8, directory, LookUp(name=b"me"))[1] == listed
    assert peer.ask(8, directory, LookUp(node=peer.node))[1] == listed
    assert peer.ask(8, directory, LookUp(node=99))[1].code == ENOTFOUND
    peer.take(lambda mail, _: mail.kind == Mail.WATCH and mail.to == 7)
    peer.post(mail(7, 0, Down(), kind=Mail.DOWN))
    assert peer.ask(8, directory, LookUp(name=b"me"))[1].code == ENOTFOUND


def test_a_nodes_later_entry_replaces_its_earlier_one_unless_it_is_malformed(broker, dial):
    peer = dial(broker).greet()
    directory = peer.find(b"busker.directory")
    peer.tell(7, directory, Entry(name=b"old", url=b"ipc://there"))
    peer.tell(8, directory, Entry(name=b"new", url=b"ipc://here"))
    for fields in dict(name=bytes(256)), dict(url=bytes(1000)), dict(key=bytes(33)):
        error = peer.ask(9, directory, Entry(**fields))[1]
        assert error.code == EINVAL and b"the entry is malformed" in error.text, fields
    peer.post(mail(7, 0, Down(), kind=Mail.DOWN))
    assert peer.ask(9, directory, LookUp(name=b"old"))[1].code == ENOTFOUND
    assert peer.ask(9, directory, LookUp(node=peer.node))[1].url == b"ipc://here"
