"""busker-gateway's routes for plain sockets, driven by unchanged pyzmq programs."""

import contextlib
import re
import resource
import socket
import struct
import time
from pathlib import Path

import pytest
import zmq
import zmq.auth
from busker.v1.gateway_pb2 import Frames
from gateways import ANY_PORT, GATEWAY, Gateway
from peer import Peer
from processes import BUSKER, sanitized, wait_until
from streams import content, info, objects, succeed

MARK = b"\xffFrames\x01"
PACKED = Frames(mark=MARK, frames=[b"a", b"b"]).SerializeToString()
SHAPES = [[b"plain"], [b""], [b"a", b"", b"\0" * 70000], [b"", b""], [PACKED], [PACKED[:-1]],
          [b"%d" % n for n in range(1000)]]


def numbered(n, size=0):
    return (b"%d" % n).ljust(size)


def raw_connection(url):
    host, port = url.removeprefix("tcp://").split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def raw_push(url):
    """A connection that has passed a PUSH socket's handshake."""
    peer = raw_connection(url)
    ready = b"\x05READY\x0bSocket-Type\0\0\0\x04PUSH"
    peer.sendall(b"\xff" + bytes(8) + b"\x7f\x03\x01NULL".ljust(55, b"\0"))
    peer.sendall(bytes([4, len(ready)]) + ready)
    heard = b""
    while b"PULL" not in heard:
        heard += peer.recv(100) or pytest.fail("the gateway hung up")
    return peer


def send_until_held_back(send):
    """Returns how many calls of send(n) it took."""
    for n in range(100_000):
        try:
            send(n)
        except (zmq.Again, TimeoutError):
            return n
    raise AssertionError("the sender was never held back")


def test_frames_come_out_as_they_went_in(broker, outside):
    gateway = Gateway(broker, "--lossy",
                      "pull", ANY_PORT, "stream:in", "push", ANY_PORT, "stream:in")
    sender = outside.socket(zmq.PUSH, gateway.urls[0])
    for frames in SHAPES:
        sender.send_multipart(frames)
    receiver = outside.socket(zmq.PULL, gateway.urls[1])
    assert [receiver.recv_multipart() for _ in SHAPES] == SHAPES

    def stored(offset):
        return succeed(broker, "sub", "stream:in", "--from", offset, "--count", 1, "--raw")

    assert stored(0) == b"plain"
    assert Frames.FromString(stored(2)) == Frames(mark=MARK, frames=SHAPES[2])
    assert [message.get("type") for message in objects(content(broker, "stream:in", "--json"))[:3]
            ] == [None, None, "busker.v1.Frames"]
    for payload, frames in (PACKED, [b"a", b"b"]), (PACKED[:-1], [PACKED[:-1]]):
        succeed(broker, "pub", "stream:in", "--file", "-", stdin=payload)
        assert receiver.recv_multipart() == frames
    assert [(route["in"], route["out"]) for route in gateway.totals()] == [(7, 0), (0, 9)]

    again = Gateway(broker, "--lossy", "push", ANY_PORT, "stream:in")
    succeed(broker, "pub", "stream:in", "new")
    assert outside.socket(zmq.PULL, again.url).recv() == b"new"


def test_sub_and_pub_keep_prefixes_and_redial(broker, outside):
    publisher, url = outside.bound(zmq.XPUB)
    gateway = Gateway(broker, "sub", ">" + url, "topic:in", "pub", ANY_PORT, "topic:>")
    assert publisher.recv() == b"\x01"
    subscriber = outside.socket(zmq.SUB, gateway.urls[1], subscribe=b"eu.")
    wait_until(lambda: publisher.send(b"eu.hello") or subscriber.poll(20), "the subscription")
    for frames in [b"us.rain"], [b"eu.sun", b"21"]:
        publisher.send_multipart(frames)
    while (frames := subscriber.recv_multipart()) == [b"eu.hello"]:
        pass
    assert frames == [b"eu.sun", b"21"]
    succeed(broker, "pub", "topic:us.orders", "no")
    succeed(broker, "pub", "topic:eu.orders", "yes")
    assert subscriber.recv_multipart() == [b"eu.orders", b"yes"]

    publisher.close()

    def bind_again():
        with contextlib.suppress(zmq.ZMQError):
            return outside.bound(zmq.XPUB, url)[0]

    publisher = wait_until(bind_again, "the port")
    assert publisher.recv() == b"\x01"
    publisher.send(b"eu.back")
    assert subscriber.recv() == b"eu.back"


def test_a_stuck_subscriber_costs_the_others_nothing(broker, outside):
    gateway = Gateway(broker, "--patience", "2s", "--drain", "0", "pub", ANY_PORT, "topic:a")
    quick, stuck = (outside.socket(zmq.SUB, gateway.url, subscribe=b"", rcvhwm=hwm, rcvbuf=65536)
                    for hwm in (0, 1))
    wait_until(lambda: succeed(broker, "pub", "topic:a", "hi") or quick.poll(20) and stuck.poll(20),
               "the subscriptions")
    sent = [numbered(n, 4000) for n in range(4000)]
    succeed(broker, "pub", "topic:a", stdin=b"\n".join(sent))
    while (first := quick.recv_multipart()[1]) == b"hi":
        pass
    assert [first] + [quick.recv_multipart()[1] for _ in sent[1:]] == sent
    gateway.process.wait_err("a subscriber fell behind")


def test_what_a_subscriber_sends_is_counted_and_harms_nothing(broker, outside):
    gateway = Gateway(broker, "--lossy", "pub", ANY_PORT, "stream:a")
    subscriber = outside.socket(zmq.XSUB, gateway.url)
    for message in b"chatter", b"\x01":
        subscriber.send(message)
    succeed(broker, "pub", "stream:a", "m")
    assert subscriber.recv_multipart() == [b"a", b"m"]
    assert gateway.totals()[0]["malformed"] == 1
    assert "a subscriber sent a message" in gateway.process.err


def test_a_topics_errors_are_logged(processes, outside):
    broker = processes.broker("--link-timeout", "1h")
    gateway = Gateway(broker, "push", ANY_PORT, "topic:a")
    producer = Peer(outside.context, broker.url).greet().open(b"topic:a")
    producer.publish(b"the feed is down", error=True)
    gateway.process.wait_err("the feed is down")
    assert gateway.totals()[0]["lost"] == 0


def test_what_the_bus_has_not_acked_at_a_stop_counts_as_lost(broker, outside):
    gateway = Gateway(broker, "--drain", "0", "pull", ANY_PORT, "queue:unread")
    sender = outside.socket(zmq.PUSH, gateway.url)
    for n in range(3):
        sender.send(numbered(n))
    wait_until(lambda: objects(succeed(broker, "ls", "--json"))[0]["backlog"] == 3, "the jobs")
    assert gateway.totals()[0]["lost"] == 3
    assert "stopping before the bus has acked all" in gateway.process.err


def test_push_acks_only_what_a_peer_was_handed(broker, outside):
    gateway = Gateway(broker, "--lossy", "push", ANY_PORT, "queue:jobs")
    assert "no consumer" in broker.run("call", "queue:jobs", "early").err
    producer = broker.start("pub", "queue:jobs", stdin=b"\n".join(map(numbered, range(5000))))
    producer.wait_err("waiting")
    receiver = outside.socket(zmq.PULL, gateway.url)
    assert [receiver.recv() for _ in range(5000)] == list(map(numbered, range(5000)))
    assert producer.wait() == 0
    receiver.close()
    wait_until(lambda: "no consumer" in broker.run("call", "queue:jobs", "late").err, "its leaving")


def test_a_sender_is_held_back_through_a_restart_and_a_stop_flushes(broker, outside):
    gateway = Gateway(broker, "--drain", "60s", "pull", ANY_PORT, "stream:in")
    sender = outside.socket(zmq.PUSH, gateway.url, sndhwm=4)
    sender.send(b"first")
    wait_until(lambda: info(broker, "stream:in")["end"], "the first message")
    broker.process.kill()
    sender.sndtimeo = 500
    count = send_until_held_back(lambda n: sender.send(numbered(n, 1 << 18)))
    assert count < 200
    assert sanitized() or gateway.process.peak_memory() < 48 << 20
    broker.start_again()
    sender.close(linger=-1)
    outside.context.term()
    assert gateway.totals()[0] == {"in": count + 1, "out": 0, "malformed": 0, "lost": 0,
                                   "connections": 0}
    assert content(broker, "stream:in").split() == [b"first", *map(numbered, range(count))]


def test_frame_headers_may_arrive_in_pieces(processes):
    broker = processes.broker("--max-payload", "1KiB")
    gateway = Gateway(broker, "pull", ANY_PORT, "stream:in")
    with raw_push(gateway.url) as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for flags, body in (2, b"a"), (3, b"b"), (3, bytes(100_000)), (2, b"c"), (2, b"d"):
            for byte in struct.pack(">BQ", flags, len(body)):
                peer.sendall(bytes([byte]))
                time.sleep(0.002)  # so that it is read alone
            peer.sendall(body)
        assert succeed(broker, "sub", "stream:in", "--count", 2) == b"a\nd\n"
    assert gateway.totals()[0]["lost"] == 1


def test_a_held_back_sender_with_heartbeats_may_die(broker):
    gateway = Gateway(broker, "pull", ANY_PORT, "queue:in")
    message, ping = b"\0\xff" + b"m" * 255, b"\x04\x07\x04PING\0\0"
    with raw_push(gateway.url) as peer:
        peer.settimeout(0.5)
        assert send_until_held_back(lambda n: peer.sendall((message * 4 + ping) * 64)) > 10
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert broker.run("sub", "queue:in", "--idle", "500ms").status == 0
    assert gateway.totals()[0]["in"] > 10_000


def test_rep_waits_for_a_consumer_and_says_what_failed(broker, outside):
    gateway = Gateway(broker, "--error-reply", "ERROR", "rep", ANY_PORT, "queue:shout")
    client = outside.socket(zmq.REQ, gateway.url)
    client.send(b"early")
    worker = broker.subscribe("work", "queue:shout", "--", "grep", "-v", "bad")
    assert client.recv() == b"early\n"
    client.send(b"bad")
    assert client.recv_multipart() == [b"ERROR", b"queue:shout: exit 1"]
    assert worker.stop() == 0

    broker.subscribe("work", "queue:shout", "--", "cat")
    dealer = outside.socket(zmq.DEALER, gateway.url)
    for malformed in [[b"no envelope"], [b""]] * 50:
        dealer.send_multipart(malformed)
    for frames in SHAPES:
        dealer.send_multipart([b"hop", b""] + frames)
        assert dealer.recv_multipart() == [b"hop", b""] + frames
    assert gateway.totals()[0] == {"in": 9, "out": 9, "malformed": 100, "lost": 1, "connections": 0}
    assert gateway.process.err.count("lacks its envelope") < 50

    hasty = Gateway(broker, "--wait", "100ms", "--error-reply", "", "rep", ANY_PORT, "queue:none")
    client = outside.socket(zmq.REQ, hasty.url)
    client.send(b"anyone?")
    assert client.recv_multipart()[1].startswith(b"queue:none: ")


def test_replies_wait_for_a_client_that_reads_late(broker, outside):
    gateway = Gateway(broker, "--hwm", 1, "rep", ANY_PORT, "queue:a", "req", ANY_PORT, "queue:a")
    server = outside.socket(zmq.REP, gateway.urls[1])
    client = outside.socket(zmq.DEALER, gateway.urls[0], rcvhwm=1, rcvbuf=65536)
    for n in range(200):
        client.send_multipart([b"", numbered(n)])
    for _ in range(200):
        server.send_multipart([server.recv(), bytes(65536)])
    assert [client.recv_multipart()[1] for _ in range(200)] == list(map(numbered, range(200)))


def test_the_replies_kept_for_a_client_that_never_reads_are_bounded(broker, outside):
    gateway = Gateway(broker, "--hwm", 1, "--hwm-bytes", "8MiB", "--drain", "0",
                      "rep", ANY_PORT, "queue:a", "req", ANY_PORT, "queue:a")
    server = outside.socket(zmq.REP, gateway.urls[1])
    client = outside.socket(zmq.DEALER, gateway.urls[0], rcvhwm=1, rcvbuf=65536)
    for n in range(50):
        client.send_multipart([b"", numbered(n)])
    for _ in range(50):
        server.send_multipart([server.recv(), bytes(1 << 20)])
    gateway.process.wait_err("no room for the replies that clients leave unread")
    counts = gateway.totals()[0]
    assert counts["in"] == 50 and counts["lost"] > 32
    assert "stopping with 1 of its connections unfinished" in gateway.process.err


def test_an_oversized_request_is_refused_and_the_next_is_served(processes, outside):
    broker = processes.broker("--max-payload", "1KiB")
    broker.subscribe("work", "queue:a", "--", "cat")
    gateway = Gateway(broker, "--error-reply", "ERROR", "rep", ANY_PORT, "queue:a")
    client = outside.socket(zmq.REQ, gateway.url)

    def call(size):
        client.send(bytes(size))
        return client.recv_multipart()

    assert call(1024) == [bytes(1024)]
    mark, cause = call(1025)
    assert mark == b"ERROR" and b"1025 bytes is past the limit of 1024" in cause
    assert call(1) == [bytes(1)]


def test_a_reply_that_answers_no_request_settles_nothing(broker, outside):
    gateway = Gateway(broker, "req", ANY_PORT, "queue:jobs")
    server = outside.socket(zmq.DEALER, gateway.url)
    producer = broker.start("pub", "queue:jobs", "job")
    ticket, _, job = server.recv_multipart()
    server.send_multipart([b"not " + ticket, b"", b"stray"])
    gateway.process.wait_err("a reply answers no request")
    assert (job, producer.status) == (b"job", None)
    server.send_multipart([ticket, b"", b"done"])
    assert producer.wait() == 0


def test_req_gives_each_server_one_job_and_a_dead_ones_to_another(broker, outside):
    doomed, url = outside.bound(zmq.REP)
    gateway = Gateway(broker, "req", ANY_PORT, "queue:jobs", "req", ">" + url, "queue:jobs")
    producer = broker.start("pub", "queue:jobs", stdin=b"1\n2\n3\n")
    assert doomed.recv() == b"1"
    steady = outside.socket(zmq.REP, gateway.url)
    for job in b"2", b"3":
        assert steady.recv() == job
        steady.send(b"")
    assert producer.status is None
    doomed.close()
    assert steady.recv() == b"1"
    steady.send(b"")
    assert producer.wait() == 0

    call = broker.start("call", "queue:jobs", "ping")
    assert steady.recv() == b"ping"
    gateway.process.send_signal(15)
    time.sleep(0.1)  # the reply should come while it is stopping
    steady.send(b"pong")
    assert (call.wait(), call.out, gateway.process.wait()) == (0, b"pong", 0)


def test_a_server_that_overruns_loses_its_job(broker, outside):
    gateway = Gateway(broker, "--deadline", "200ms", "req", ANY_PORT, "queue:jobs")
    slow = outside.socket(zmq.REP, gateway.url)
    producer = broker.start("pub", "queue:jobs", "job")
    assert slow.recv() == b"job"
    assert succeed(broker, "sub", "queue:jobs", "--count", 1) == b"job\n"
    assert producer.wait() == 0
    slow.send(b"late")
    broker.start("pub", "queue:jobs", "next")
    assert slow.recv() == b"next"


def test_http_and_oversized_messages_deliver_nothing(processes, outside):
    broker = processes.broker("--max-payload", "1KiB")
    gateway = Gateway(broker, "--max-frame", "4KiB", "pull", ANY_PORT, "stream:in")
    with raw_connection(gateway.url) as browser, contextlib.suppress(ConnectionError):
        browser.sendall(b"POST / HTTP/1.1\r\nHost: x\r\n\r\n".ljust(81) + b"\x05\0evil" * 100)
        while browser.recv(100):
            pass
    gateway.process.wait_err("wrong key, socket type or protocol")
    sender = outside.socket(zmq.PUSH, gateway.url)
    for size in 2000, 1:
        sender.send(bytes(size))
    wait_until(lambda: info(broker, "stream:in")["end"], "the small message")
    monitor = sender.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    sender.send(bytes(5000))
    assert monitor.poll(60_000)
    assert gateway.totals()[0] == {"in": 2, "out": 0, "malformed": 0, "lost": 2, "connections": 2}
    assert content(broker, "stream:in") == b"\0\n"


def test_idle_connections_cannot_use_up_the_descriptors(broker, outside):
    def lower_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (150, 150))

    gateway = Gateway(broker, "--drain", "0", "rep", ANY_PORT, "queue:a",
                      "req", ANY_PORT, "queue:a", preexec_fn=lower_limit)
    client, server = map(outside.socket, (zmq.REQ, zmq.REP), gateway.urls)

    def call(client):
        client.send(b"ping")
        server.send(server.recv())
        assert client.recv() == b"ping"

    call(client)
    with contextlib.ExitStack() as idlers:
        for url in gateway.urls * 60:
            idlers.enter_context(raw_connection(url))
        gateway.process.wait_err("cannot take a connection: the limit on open files")
        call(client)
    call(outside.socket(zmq.REQ, gateway.url))


def test_only_the_gateway_may_connect_to_its_inner_sockets(broker):
    gateway = Gateway(broker, "pull", "@ipc://in", "topic:a")
    held = {str(fd.readlink()) for fd in Path(f"/proc/{gateway.process.pid}/fd").iterdir()}
    listed = re.findall(r"(\d+) @(busker-gateway-\w+)", Path("/proc/net/unix").read_text())
    (name,) = [name for inode, name in listed if f"socket:[{inode}]" in held]
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect("\0" + name)
        assert stranger.recv(1) == b""


def test_curve_admits_only_allowed_keys(processes, broker, outside, tmp_path):
    keys = {}
    for name in "gate", "alice", "bob":
        assert processes.run(BUSKER, "keygen", name).status == 0
        keys[name] = zmq.auth.load_certificate(tmp_path / f"{name}_secret")
    receiver, url = outside.bound(zmq.PULL, curve_server=True, curve_secretkey=keys["bob"][1])
    gateway = Gateway(broker, "--key", "gate", "--allow", "alice", "--peer-key", "bob", "--lossy",
                      "pull", ANY_PORT, "stream:in", "push", ">" + url, "stream:in")

    def send_as(name):
        public, secret = keys[name]
        outside.socket(zmq.PUSH, gateway.url, curve_serverkey=keys["gate"][0],
                       curve_publickey=public, curve_secretkey=secret).send_string(name)

    plain = outside.socket(zmq.PUSH)
    turned_away = plain.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    plain.connect(gateway.url)
    with contextlib.suppress(zmq.Again):  # it may have given up already
        plain.send(b"plain", zmq.DONTWAIT)
    assert turned_away.poll(60_000)
    send_as("bob")
    gateway.process.wait_err("refused the key")
    send_as("alice")
    assert receiver.recv() == b"alice"
    assert gateway.totals()[0]["in"] == 1


def test_an_ipc_path_is_taken_only_if_it_is_free(processes, broker, outside, tmp_path):
    route = ["pull", "@ipc://in", "stream:in"]
    (tmp_path / "in").write_text("precious")
    processes.run(GATEWAY, "-s", broker.url, *route).assert_fails(1, "ipc://in", "in use")
    (tmp_path / "in").unlink()
    first = Gateway(broker, *route)
    processes.run(GATEWAY, "-s", broker.url, *route).assert_fails(1, "in use")
    first.process.kill()
    second = Gateway(broker, *route)
    outside.socket(zmq.PUSH, f"ipc://{tmp_path}/in").send(b"hello")
    assert succeed(broker, "sub", "stream:in", "--count", 1) == b"hello\n"
    assert second.totals() and not (tmp_path / "in").exists()


@pytest.mark.parametrize("words, cause", [
    ("", "missing ROUTE"),
    ("pull @ipc://a", "three words"),
    ("dealer @ipc://a topic:a", "unknown kind of route 'dealer'"),
    ("pull ipc://a topic:a", "begin with @"),
    ("pull @tcp://127.0.0.1:99999 topic:a", "65535"),
    ("pull >tcp://127.0.0.1:0 topic:a", "only for binding"),
    ("pull @ipc://a topic:>", "topic:>"),
    ("push @ipc://a queue:a", "use req"),
    ("push @ipc://a stream:a", "--lossy"),
    ("pub @ipc://a queue:a", "--lossy"),
    ("pub @ipc://a stream:a", "use req"),
    ("rep @ipc://a topic:a", "needs a queue"),
    ("majordomo @ipc://a stream:", "needs a queue"),
    ("pull @tcp://*:0 topic:a", "not loopback"),
    ("pull @tcp://[::]:0 topic:a", "not loopback"),
    ("--key k --peer-key k pull @tcp://0.0.0.0:0 topic:a", "not loopback"),
    ("--key k pull @ipc://a topic:a", "--key needs --allow"),
    ("--allow k pull @ipc://a topic:a", "need --key"),
    ("--key k --allow k --insecure pull @ipc://a topic:a", "cannot be used with --allow"),
])
def test_wrong_usage(processes, words, cause):
    processes.run(GATEWAY, *words.split()).assert_fails(2, cause)
