"""What only ipc:// without keys has: Busker's own ZMTP, against libzmq and against bad peers."""

import contextlib
import itertools
import re
import resource
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
import zmq
import zmq.auth
from busker.v1.link_pb2 import Frame, Hello
from busker.v1.mail_pb2 import Find, Mail, MailStream
from net_nodes import SHORT, Refused, start_fixture  # noqa: F401
from net_peers import EPROTOCOL, PATIENT, dial_fixture  # noqa: F401
from peer import SYSTEM, Peer, mail
from processes import DEADLINE, sanitized, wait_until
from zmtp import (ZMTP_GREETING, ZMTP_PING, ZMTP_READY, connect, read_to_end, read_until,
                  shake_hands, zmtp_part)

STRANGER = 5  # the node id of the peers made here
STRANGERS_ACTOR = f"{STRANGER:016x}.2"


@pytest.fixture
def url(tmp_path_factory):
    return f"ipc://{tmp_path_factory.mktemp('s')}/s"


@pytest.fixture
def context():
    made = zmq.Context()
    made.rcvtimeo = DEADLINE * 1000
    yield made
    made.destroy(linger=0)


@pytest.fixture
def listener(url):
    with socket.create_server(url.removeprefix("ipc://"), family=socket.AF_UNIX, backlog=0) as made:
        made.settimeout(DEADLINE)
        yield made


def part(**fields):
    return zmtp_part(Frame(**fields).SerializeToString())


HELLO = part(hello=Hello(version=1, node=STRANGER))


def link_to(node):
    raw = connect(node)
    shake_hands(raw)
    raw.sendall(HELLO + part(number=1))
    node.wait(lambda: node.links_made)
    return raw


def descriptors_of(process):
    return [int(each.name) for each in Path(f"/proc/{process.pid}/fd").iterdir()]


def test_a_node_dials_libzmqs_router_and_answers_its_pings(start, url, context):
    router = context.socket(zmq.ROUTER)
    router.heartbeat_ivl, router.heartbeat_timeout = 20, SHORT
    router.bind(url)
    node = start(peer=url, heartbeat=3_600_000)
    node.do("send", STRANGERS_ACTOR, 0, 1, 1 << 20)
    peer, data = router.recv_multipart()
    assert Frame.FromString(data).hello.node == node.id
    router.send_multipart([peer, Frame(hello=Hello(version=1, node=STRANGER)).SerializeToString()])
    node.wait(lambda: node.links_made)
    time.sleep(1.2 * SHORT / 1000)  # only PONGs keep the connection through this
    node.close()
    frames = []
    while not (frame := Frame.FromString(router.recv_multipart()[1])).HasField("bye"):
        frames.append(frame)
    assert [each.number for each in frames] == list(range(1, frame.number))
    [sent] = MailStream.FromString(b"".join(each.piece for each in frames)).mail
    assert len(sent.bodies[0]) > 1 << 20 and b"shutting down" in frame.bye.text


def test_dealers_that_share_an_identity_are_separate_peers(start, url, context):
    node = start(listen=url)
    context.routing_id = b"same"
    peers = [Peer(context, url).greet() for _ in range(2)]
    for peer in peers:
        peer.ask(2, SYSTEM, Find(name=b"nobody"))
    assert node.links_ended == []


def test_a_dealer_may_begin_another_link_on_its_connection(start, url, dial):
    peer = dial(start(listen=url)).greet()
    peer.socket.send_multipart([b"two", b"parts"])
    assert peer.bye().code == EPROTOCOL
    peer.frames_in, peer.frames_out = itertools.count(), itertools.count()
    peer.greet().ask(2, SYSTEM, Find(name=b"nobody"))


def test_a_socket_of_the_wrong_type_is_told_so(start, url):
    with connect(start(listen=url)) as raw:
        raw.sendall(ZMTP_GREETING + zmtp_part(b"\x05READY\x0bSocket-Type\0\0\0\x03PUB", 4))
        assert read_to_end(raw)[64:] == zmtp_part(b"\x05ERROR\x13invalid socket type", 4)


@pytest.mark.parametrize("answer, cause", [
    (b"HTTP/1.1 400 Bad Request\r\n", "not a Busker node"),
    (ZMTP_GREETING + zmtp_part(b"\x05ERROR\x04busy", 4), "refused the connection: busy"),
    (ZMTP_GREETING[:20], "the handshake was broken off"),
], ids=["http", "error", "cut"])
def test_a_dial_says_what_answered(start, url, listener, answer, cause):
    node = start(peer=url)
    node.do("send", STRANGERS_ACTOR, 0, 1, 0)
    with listener.accept()[0] as raw:
        raw.sendall(answer)
    node.wait(lambda: node.errors)
    assert cause in node.errors[0]


def test_a_dial_says_that_the_backlog_is_full(start, url, listener):
    node = start(peer=url)
    with socket.socket(socket.AF_UNIX) as waiting:
        waiting.connect(listener.getsockname())
        node.do("send", STRANGERS_ACTOR, 0, 1, 0)
        node.wait(lambda: node.errors)
    assert "backlog is full" in node.errors[0]


def test_a_connection_that_begins_no_link_is_closed(start, url):
    node = start(listen=url, timeout=200)
    with connect(node) as mute, connect(node) as slow, connect(node) as pinging:
        deadline = time.monotonic() + DEADLINE
        with pytest.raises(ConnectionError):
            slow.sendall(ZMTP_GREETING[:30])
            pinging.sendall(ZMTP_GREETING + ZMTP_READY)
            while time.monotonic() < deadline:
                pinging.sendall(ZMTP_PING)
        assert len(read_to_end(mute)) == len(read_to_end(slow)) == len(ZMTP_GREETING)


def test_pings_from_a_peer_that_does_not_read_queue_nothing(start, url):
    node = start(listen=url)
    with link_to(node) as raw:
        raw.sendall(ZMTP_PING * 1_000_000 + part(number=99))
        assert 0 < read_until(raw, b"frames were lost").count(b"PONG") < 10_000


def test_a_peer_that_asks_and_does_not_read_is_held_back_until_it_does(start, url):
    node = start(listen=url)
    ask = MailStream(mail=[mail(2, SYSTEM, Find(name=b"n"), kind=Mail.ASK, ask=1)])
    with link_to(node) as raw:
        before = node.process.peak_memory()
        node.do("send", STRANGERS_ACTOR, 0, 1, 12 << 20)
        read_until(raw, b"test.parcel")
        asks = b"".join(part(number=n, piece=ask.SerializeToString()) for n in range(2, 50_000))
        raw.settimeout(0.3)
        with pytest.raises(TimeoutError):
            raw.sendall(asks)
        assert sanitized() or node.process.peak_memory() - before < 60 << 20
        raw.settimeout(DEADLINE)
        while b"busker.v1.Error" not in (data := raw.recv(1 << 20)):
            assert data


def test_a_slow_reader_that_is_held_back_is_not_taken_for_silent(start, url):
    node = start(listen=url, timeout=SHORT)
    heartbeats = (part(number=number) for number in itertools.count(2))
    with link_to(node) as raw, ThreadPoolExecutor() as pool:
        sending = pool.submit(node.do, "send", STRANGERS_ACTOR, 0, 1, 16 << 20)
        while not wait([sending], timeout=0.1).done:
            raw.sendall(next(heartbeats))
        sending.result()
        # The node now reads no heartbeats, and this pace is too slow to make its socket writable.
        until = time.monotonic() + 1.5 * SHORT / 1000
        while time.monotonic() < until:
            raw.sendall(next(heartbeats))
            assert raw.recv(1 << 16)
            time.sleep(0.1)
        assert node.links_ended == []


def test_a_peer_that_talks_and_never_reads_loses_its_link(start, url, listener):
    node = start(peer=url, timeout=SHORT)
    node.do("send", STRANGERS_ACTOR, 0, 1, 4 << 20)
    with listener.accept()[0] as raw, contextlib.suppress(ConnectionError):
        shake_hands(raw)
        raw.sendall(HELLO)
        numbers = itertools.count(1)
        wait_until(lambda: node.links_ended or raw.sendall(part(number=next(numbers))), "the end")
    node.wait(lambda: node.links_ended)
    assert "has read nothing" in node.links_ended[0]


@pytest.mark.parametrize("reads", [True, False])
def test_a_shutdown_waits_a_while_for_the_last_frames(start, url, reads):
    node = start(listen=url)
    with link_to(node) as raw:
        node.do("send", STRANGERS_ACTOR, 0, 1, 5 << 20)  # more than the kernel takes
        node.process.popen.stdin.close()
        node.wait(lambda: node.links_ended)
        if reads:
            assert read_to_end(raw).endswith(b"the node is shutting down")
        assert node.process.wait() == 0


def test_a_link_ends_when_a_send_fails_although_the_peer_has_not_closed(start, url):
    node = start(listen=url)
    with link_to(node) as raw:
        raw.shutdown(socket.SHUT_RD)
        node.wait(lambda: node.links_ended)
    assert "the connection was closed" in node.links_ended[0]


@contextlib.contextmanager
def descriptors_used_up(broker):
    """Gives a connection that the broker cannot accept."""
    limit = max(descriptors_of(broker.process)) + 5
    before = resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, (limit, before[1]))
    with contextlib.ExitStack() as opened:
        idle = [opened.enter_context(connect(broker)) for _ in range(limit)]
        broker.process.wait_for(lambda: len(descriptors_of(broker.process)) >= limit, "the limit")
        yield idle[-1]
    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, before)


def cpu_ticks(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return int(fields[11]) + int(fields[12])


def test_without_descriptors_it_warns_once_rests_and_accepts_later(processes, url, dial):
    broker = processes.broker(*PATIENT, listen=url)
    linked = dial(broker).greet()
    with descriptors_used_up(broker) as waiting:
        broker.process.wait_err("must wait: cannot accept")
        before = cpu_ticks(broker.process)
        assert select.select([waiting], [], [], 0.4)[0] == []
        assert cpu_ticks(broker.process) - before < 15
        linked.open(b"topic:a")
    dial(broker).greet().open(b"topic:a")
    assert len(re.findall("must wait", broker.process.err)) == 1


def test_a_broker_with_keys_survives_without_descriptors_too(processes, url, dial, tmp_path):
    public, secret = zmq.auth.load_certificate(zmq.auth.create_certificates(tmp_path, "k")[1])
    (tmp_path / "k.key_secret").chmod(0o600)
    keys = {"public": public.decode(), "secret": secret.decode()}
    broker = processes.broker(*PATIENT, "--key", "k.key", "--allow", "k.key", listen=url)
    linked = dial(broker, keys=keys, server_key=keys["public"]).greet()
    with descriptors_used_up(broker):
        linked.open(b"topic:a")
    dial(broker, keys=keys, server_key=keys["public"]).greet().open(b"topic:a")


def test_libzmq_starts_at_the_first_tcp_dial_if_there_are_descriptors_for_it(start, url):
    node, far = start(listen=url), start()

    def has_libzmq():
        tasks = Path(f"/proc/{node.process.pid}/task").iterdir()
        return any((task / "comm").read_text().startswith("ZMQ") for task in tasks)

    start(listen=url + "2").connect(url)
    before = resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE)
    few = max(descriptors_of(node.process)) + 3
    resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (few, before[1]))
    with pytest.raises(Refused, match="cannot start the network"):
        node.connect(far.url)
    assert not has_libzmq()
    resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, before)
    assert node.connect(far.url) == far.id
    wait_until(has_libzmq, "libzmq's threads")
