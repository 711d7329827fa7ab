"""Clients that break the protocol. None may harm another, and each test has one to prove it."""

import contextlib
import resource
from pathlib import Path

import pytest
import zmq
import zmq.auth
from busker.v1.bus_pb2 import Batch, Close, Deliver, Open, Publish, Settle, Verdict
from busker.v1.link_pb2 import Frame, Hello
from busker.v1.mail_pb2 import Error, Mail, Spawn
from net_nodes import free_url_fixture, new_keys  # noqa: F401
from net_peers import (EBADMSG, EDENIED, EPROTOCOL, ETOOBIG, EUNREACHABLE, PATIENT,  # noqa: F401
                       dial_fixture)
from peer import SYSTEM, LinkEnded, batch, mail
from processes import BUSKER, DEADLINE, wait_until
from zmq.utils.monitor import recv_monitor_message
from zmtp import ZMTP_GREETING, ZMTP_PING, connect, read_to_end, shake_hands, zmtp_part


@pytest.fixture
def broker(processes, free_url):
    return processes.broker(*PATIENT, listen=free_url())


class Bystander:
    """Holds a job from before the fault, and must be able to finish it and another after."""

    def __init__(self, peer):
        self.peer = peer
        self.consumer = peer.open(b"queue:q", consume=True, deadline_ms=-1)
        self.producer = peer.open(b"queue:q")
        self.producer.publish(b"before")
        assert self.consumer.payloads() == [b"before"]

    def assert_unharmed(self):
        self.producer.publish(b"after")
        assert self.consumer.payloads() == [b"after"]
        self.consumer.settle(acked_ranges=[0, 2], taken=2)
        assert self.producer.acked() == [0, 2]


@pytest.fixture
def bystander(broker, dial):
    made = Bystander(dial(broker).greet())
    yield made
    made.assert_unharmed()
    dial(broker).greet().open(b"topic:new")


def frame(**fields):
    return Frame(**fields).SerializeToString()


def test_a_bad_first_frame_gets_a_bye(broker, dial, bystander):
    for data, code in [
        (b"", EPROTOCOL),
        (b"hello there", EPROTOCOL),
        (frame(piece=b"x"), EPROTOCOL),
        (frame(hello=Hello(version=1)), EPROTOCOL),
        (frame(hello=Hello(node=5)), EPROTOCOL),
        (frame(hello=Hello(version=1, node=5))[:-1], EPROTOCOL),
        (frame(number=1, hello=Hello(version=1, node=5)), EUNREACHABLE),
    ]:
        peer = dial(broker)
        peer.socket.send(data)
        assert peer.bye().code == code, data


def test_a_bad_frame_or_mail_ends_its_link_and_its_sessions(broker, dial, bystander):
    faults = {
        "gap": (lambda n: [frame(number=n + 1)], EUNREACHABLE),
        "repeat": (lambda n: [frame(number=n - 1)], EUNREACHABLE),
        "malformed": (lambda n: [b"\x22\x7f"], EPROTOCOL),
        "hello again": (lambda n: [frame(number=n, hello=Hello(version=1, node=5))], EPROTOCOL),
        "many parts": (lambda n: [frame(number=n)] * 3, EPROTOCOL),
        "not mail": (lambda n: [frame(number=n, piece=b"\x12\x00")], EPROTOCOL),
        "malformed mail": (lambda n: [frame(number=n, piece=b"\x0a\x02\x42\x7f")], EPROTOCOL),
        "endless length": (lambda n: [frame(number=n, piece=b"\x0a" + b"\x80" * 20)], EPROTOCOL),
        "huge mail": (lambda n: [frame(number=n, piece=b"\x0a\xff\xff\xff\xff\x0f")], ETOOBIG),
    }
    producer = bystander.peer.open(b"queue:other")
    producer.publish(b"job")
    for attempt, (name, (parts, code)) in enumerate(faults.items(), 1):
        peer = dial(broker).greet()
        assert peer.open(b"queue:other", consume=True).next(Deliver).attempt == attempt
        peer.socket.send_multipart(parts(next(peer.frames_out)))
        assert peer.bye().code == code, name


def test_nothing_after_a_gap_is_delivered(broker, dial, bystander):
    producer = dial(broker).greet().open(b"queue:q")
    next(producer.peer.frames_out)
    for _ in range(3):
        producer.publish(b"after the gap")
    assert all(producer.peer.bye().code == EUNREACHABLE for _ in range(3))


def test_an_oversized_frame_closes_the_connection(broker, dial, bystander):
    peer = dial(broker).greet()
    with peer.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        monitor.rcvtimeo = DEADLINE * 1000
        peer.send_frame(piece=bytes(2 << 20))
        assert recv_monitor_message(monitor)["event"] == zmq.EVENT_DISCONNECTED
        peer.socket.disable_monitor()


def test_a_malformed_batch_is_refused_and_its_session_goes_on(broker, dial, bystander):
    peer = dial(broker).greet()
    consumer, producer = peer.open(b"topic:t", consume=True), peer.open(b"topic:t")
    batches = [
        None,
        Batch(),
        Batch(lengths=[2], data=b"x"),
        Batch(lengths=[1], data=b"xx"),
        Batch(lengths=[2**32 - 1, 2], data=b"x"),
        Batch(lengths=[0, 0], meta_lengths=[0]),
        Batch(lengths=[0], meta_lengths=[0, 0]),
        Batch(lengths=[0], meta_lengths=[2], data=b"\x0a\x7f"),
        Batch(lengths=[0] * 65537),
    ]
    for body in [*(Publish(batch=each).SerializeToString() for each in batches), b"\x0a\x7f"]:
        producer.tell(Publish(), bodies=[body], credited=True)
        assert producer.next(Error).code == EBADMSG, body[:40]
    producer.publish(b"sound")
    assert consumer.payloads() == [b"sound"]


def test_a_senseless_request_is_refused(broker, dial, bystander):
    peer = dial(broker).greet()
    assert b"takes only Open" in peer.ask(7, peer.find(b"busker.bus"), Settle())[1].text
    producer = peer.open(b"stream:s", producer_id=7)
    producer.tell(Publish(batch=batch([b"m"]), position=bytes(4097)), credited=True)
    assert producer.next(Error).code == EBADMSG


def test_the_brokers_own_actors_cannot_be_ended_or_fooled(broker, dial, bystander):
    peer = dial(broker).greet()
    known = [SYSTEM, peer.find(b"busker.bus"), peer.find(b"busker.directory"),
             bystander.consumer.channel]
    for actor in known:
        for kind in Mail.STOP, Mail.POISON, Mail.FINISH:
            peer.post(mail(7, actor, kind=kind))
            assert peer.take(lambda _, body: isinstance(body, Error))[1].code == EDENIED
    assert peer.ask(7, SYSTEM, Spawn(actor_type=b"bsk_channel_actor"))[1].code == EDENIED

    neighbours = {max(actor + step, 0) for actor in known for step in range(-12, 13)}
    for actor in neighbours:  # the root and the network's actors among them
        for kind in Mail.STOP, Mail.POISON, Mail.FINISH, Mail.DOWN, Mail.CREDIT, 99:
            peer.post(mail(7, actor, kind=kind, credit=2**64 - 1))
        for kind in Mail.MESSAGE, Mail.ANSWER:
            peer.tell(7, actor, Error(code=EDENIED), kind=kind, ask=1)
            peer.post(mail(7, actor, kind=kind, type=b"bsk_down", bodies=[bytes(256)]))
    assert peer.find(b"busker.bus") == known[1]


def test_anothers_actor_id_gives_no_hold_on_its_session(broker, dial, bystander):
    peer = dial(broker).greet()
    channel = bystander.consumer.channel
    for message in Settle(acked_ranges=[0, 1]), Verdict(kind=Verdict.FAIL), Close():
        peer.tell(bystander.consumer.actor, channel, message)
    peer.tell(bystander.producer.actor, channel, Publish(batch=batch([b"forged"])))
    peer.post(mail(bystander.consumer.actor, 0, kind=Mail.DOWN))
    assert peer.ask(7, channel, Open(address=b"topic:x"))[1].code == EPROTOCOL


def test_anothers_node_id_under_a_second_key_is_refused(processes, dial, tmp_path):
    assert processes.run(BUSKER, "keygen", "broker").status == 0
    server_key = zmq.auth.load_certificate(tmp_path / "broker")[0].decode()
    (tmp_path / "allowed").mkdir()
    owner, other = [new_keys() for _ in range(2)]
    for name, keys in ("owner", owner), ("other", other):
        (tmp_path / "allowed" / name).write_text(f'curve\n    public-key = "{keys["public"]}"\n')
    broker = processes.broker(*PATIENT, "--key", "broker", "--allow", "allowed")

    early = dial(broker, keys=other, server_key=server_key).greet()
    bystander = Bystander(dial(broker, node=early.node, keys=owner, server_key=server_key).greet())
    early.send_frame()
    early.bye()
    with pytest.raises(LinkEnded, match="linked under another key"):
        dial(broker, node=early.node, keys=other, server_key=server_key).greet()
    bystander.assert_unharmed()


@pytest.mark.parametrize("data", [
    b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n" * 20,
    b"\x01\x00\x07\x00" + frame(hello=Hello(version=1, node=5)) + bytes(20),  # ZMTP 1.0
], ids=["http", "old zmtp"])
def test_another_protocol_on_the_port_is_hung_up_on(broker, bystander, data):
    with connect(broker) as raw:
        raw.sendall(data)
        assert len(read_to_end(raw)) <= len(ZMTP_GREETING)


def test_a_ping_and_a_close_behind_a_flood_abort_nothing(broker, bystander):
    beats = b"".join(zmtp_part(frame(number=number)) for number in range(1, 5000))
    for node in range(1, 11):
        with connect(broker) as raw:
            shake_hands(raw)
            raw.sendall(zmtp_part(frame(hello=Hello(version=1, node=node))) + beats + ZMTP_PING)


def test_idle_handshakes_that_use_up_the_descriptors_end_no_link(broker, dial):
    bystander = Bystander(dial(broker).greet())
    descriptors = Path(f"/proc/{broker.process.pid}/fd")
    limit = max(int(each.name) for each in descriptors.iterdir()) + 10
    before = resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, (limit, before[1]))
    with contextlib.ExitStack() as idle:
        for _ in range(limit):
            idle.enter_context(connect(broker))
        wait_until(lambda: len(list(descriptors.iterdir())) >= limit, "descriptors to run out")
        bystander.assert_unharmed()
    dial(broker).greet().open(b"topic:new")
    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, before)
