"""busker-gateway with a full store, stalled peers, oversized input and peers that come and go."""

import os
import random
import subprocess

import pytest
import zmq
import zmq.auth
from gateways import ANY_PORT, Gateway
from peer import Peer
from processes import BUSKER, reserve_port, sanitized, wait_until
from streams import info, succeed

MIB = 1 << 20

# Gives moved.test the address in the file `address`, and never answers for slow.test.
RESOLVER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints,
                struct addrinfo **out) {
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    if (!name || !strstr(name, ".test")) return real(name, port, hints, out);
    while (strcmp(name, "slow.test") == 0) pause();
    char address[32];
    FILE *file = fopen("address", "r");
    int found = file && fscanf(file, "%31s", address) == 1;
    if (file) fclose(file);
    return found ? real(address, port, hints, out) : EAI_NONAME;
}
"""


def numbered(n, size):
    return (b"%d" % n).ljust(size)


def publish_large(broker, address, count):
    lines = b"\n".join(numbered(n, 2 * MIB) for n in range(count))
    return broker.start("pub", address, stdin=lines)


def stalled_socket(outside, kind, url, **options):
    return outside.socket(kind, url, rcvhwm=1, rcvbuf=65536, **options)


def wait_until_served(broker, address, *sockets):
    """Leaves them with nothing to read."""
    def all_have_mail():
        succeed(broker, "pub", address, "hi")
        return all([each.poll(20) for each in sockets])

    wait_until(all_have_mail, "the peers")
    for each in sockets:
        while each.poll(100):
            each.recv_multipart()


@pytest.mark.parametrize("kind, socket_type", [("pull", zmq.PUSH), ("sub", zmq.XPUB)])
def test_a_full_store_holds_senders_back_and_each_message_is_stored_once(
        processes, outside, kind, socket_type):
    broker = processes.broker("--max-store", "3MB")
    gateway = Gateway(broker, kind, ANY_PORT, "stream:in")
    sender = outside.socket(socket_type, gateway.url, sndhwm=0)
    if kind == "sub":
        assert sender.recv() == b"\x01"
    sent = [numbered(n, 1000) for n in range(8000)]
    for message in sent:
        sender.send(message)
    gateway.process.wait_err("holding senders back")
    assert info(broker, "stream:in")["end"] < 4000
    broker.process.stop()
    broker.options = ()
    broker.start_again()
    assert succeed(broker, "sub", "stream:in", "--count", 8000).splitlines() == sent
    assert gateway.totals()[0]["lost"] == 0
    assert info(broker, "stream:in")["end"] == 8000


def test_a_store_smaller_than_the_window_takes_it_all_as_room_is_made(processes, outside):
    broker = processes.broker("--max-store", "2MB")
    gateway = Gateway(broker, "pull", ANY_PORT, "stream:in")
    sender = outside.socket(zmq.PUSH, gateway.url, sndhwm=0)
    for n in range(5000):
        sender.send(numbered(n, 1000))
    gateway.process.wait_err("holding senders back")
    succeed(broker, "retain", "stream:in", "--bytes", "200kB")
    wait_until(lambda: info(broker, "stream:in")["end"] >= 5000, "the rest")
    assert gateway.totals()[0]["lost"] == 0
    assert succeed(broker, "sub", "stream:in", "--from", 4999, "--count", 1).split() == [b"4999"]


def test_a_stop_on_a_full_store_counts_what_is_left(processes, outside):
    broker = processes.broker("--max-store", "2MB")
    gateway = Gateway(broker, "--drain", "0", "pull", ANY_PORT, "stream:in")
    sender = outside.socket(zmq.PUSH, gateway.url, sndhwm=0)
    for n in range(40):
        sender.send(numbered(n, MIB))
    gateway.process.wait_err("holding senders back")
    counts = gateway.totals()[0]
    assert counts["in"] < 20
    assert counts["lost"] >= counts["in"] - info(broker, "stream:in")["end"] > 0


def test_a_stalled_subscriber_takes_bounded_memory_and_its_misses_are_counted(broker, outside):
    gateway = Gateway(broker, "--hwm-bytes", "8MiB", "pub", ANY_PORT, "topic:a")
    quick = outside.socket(zmq.SUB, gateway.url, subscribe=b"")
    stalled = stalled_socket(outside, zmq.SUB, gateway.url, subscribe=b"a")
    wait_until_served(broker, "topic:a", quick, stalled)
    publish_large(broker, "topic:a", 60)
    for n in range(60):
        assert quick.recv_multipart() == [b"a", numbered(n, 2 * MIB)]
    assert sanitized() or gateway.process.peak_memory() < 80 * MIB
    gateway.process.send_signal(15)
    got = 0
    while gateway.process.status is None or stalled.poll(200):
        got += bool(stalled.poll(20) and stalled.recv_multipart())
    assert 0 < got < 20 and gateway.totals()[0]["lost"] == 60 - got


def test_each_subscriber_gets_one_copy_of_what_its_prefixes_match(broker, outside):
    seed = random.randrange(1 << 32)
    print("seed", seed)
    draw = random.Random(seed)

    def word(longest):
        return bytes(draw.choices(b"\0a\xff", k=draw.randint(1, longest)))

    gateway = Gateway(broker, "pull", ANY_PORT, "topic:a", "pub", ANY_PORT, "topic:a")
    sender = outside.socket(zmq.PUSH, gateway.url)
    wanted = {}
    for _ in range(6):
        subscriber = outside.socket(zmq.XSUB, gateway.urls[1])  # which, unlike SUB, filters nothing
        prefixes = list({word(3) for _ in range(6)})
        for change in [b"\1" + each for each in prefixes] + [b"\0" + prefixes.pop(), b"\1mark"]:
            subscriber.send(change)
        wanted[subscriber] = tuple(prefixes)
        wait_until(lambda: sender.send(b"mark") or subscriber.poll(20), "the subscriptions")
    sent = [[word(4), *[b"more"] * (n % 2)] for n in range(200)] + [[b""]]
    for frames in sent + [[b"mark the end"]]:
        sender.send_multipart(frames)
    for subscriber, prefixes in wanted.items():
        got = [each for each in iter(subscriber.recv_multipart, [b"mark the end"])
               if each != [b"mark"]]
        assert got == [frames for frames in sent if frames[0].startswith(prefixes)]


def test_a_stalled_pull_takes_bounded_memory_and_holds_up_no_other(broker, outside):
    gateway = Gateway(broker, "--hwm-bytes", "8MiB", "--patience", "forever",
                      "push", ANY_PORT, "topic:a")
    quick = outside.socket(zmq.PULL, gateway.url)
    stalled = stalled_socket(outside, zmq.PULL, gateway.url)
    wait_until_served(broker, "topic:a", quick, stalled)
    publish_large(broker, "topic:a", 60)
    got = [int(quick.recv()) for _ in range(45)]
    assert sanitized() or gateway.process.peak_memory() < 80 * MIB
    while len(got) < 60:
        got += [int(each.recv()) for each in zmq.select([quick, stalled], [], [], 60)[0]]
    assert sorted(got) == list(range(60))
    assert gateway.totals()[0]["lost"] == 0


def test_what_was_queued_for_a_pull_that_leaves_counts_as_lost(broker, outside):
    gateway = Gateway(broker, "--lossy", "--hwm-bytes", "128MiB", "push", ANY_PORT, "queue:a")
    stalled = stalled_socket(outside, zmq.PULL, gateway.url)
    assert publish_large(broker, "queue:a", 15).wait() == 0
    stalled.close()
    gateway.process.wait_err("a peer left while messages were queued for it")
    assert gateway.totals()[0]["lost"]


def test_a_stalled_push_route_hears_errors_and_losses(processes, outside):
    broker = processes.broker("--link-timeout", "1h")
    gateway = Gateway(broker, "--patience", "0", "push", ANY_PORT, "topic:a")
    succeed(broker, "pub", "topic:a", "for a peer that never comes")
    producer = Peer(outside.context, broker.url).greet().open(b"topic:a")
    producer.publish(b"the feed is down", error=True)
    gateway.process.wait_err("the feed is down")
    assert publish_large(broker, "topic:a", 9).wait() == 0
    gateway.process.wait_err("no peer has room")
    assert gateway.totals()[0]["lost"] == 10


def test_a_gap_in_a_topic_counts_as_a_loss(broker):
    gateway = Gateway(broker, "pub", ANY_PORT, "topic:a")
    broker.restart()
    gateway.process.wait_err("may have been lost in a gap")
    assert gateway.totals()[0]["lost"]


def test_a_client_that_never_reads_takes_bounded_memory_and_costs_no_other(broker, outside):
    gateway = Gateway(broker, "--hwm-bytes", "8MiB", "--drain", "0",
                      "rep", ANY_PORT, "queue:a", "req", ANY_PORT, "queue:a")
    server = outside.socket(zmq.REP, gateway.urls[1])
    deaf, late = (stalled_socket(outside, zmq.DEALER, gateway.url) for _ in range(2))
    for client, count in (deaf, 60), (late, 6):
        for n in range(count):
            client.send_multipart([b"", b"%d" % n])
            server.send(server.recv().ljust(2 * MIB))
    assert [int(late.recv_multipart()[1]) for _ in range(6)] == list(range(6))
    assert sanitized() or gateway.process.peak_memory() < 100 * MIB
    assert gateway.totals()[0]["lost"] > 40


@pytest.mark.parametrize("frames", [[bytes(60 * MIB)], [bytes(MIB // 2)] * 120, [b""] * 300_000],
                         ids=["one frame", "large frames", "many frames"])
def test_an_oversized_message_is_lost_alone_and_takes_no_memory(processes, outside, frames):
    broker = processes.broker("--max-payload", "1MiB")
    gateway = Gateway(broker, "pull", ANY_PORT, "stream:in")
    sender = outside.socket(zmq.PUSH, gateway.url)
    for message in [b"before"], frames, [b"x" * MIB], [b"after"]:
        sender.send_multipart(message)
    assert succeed(broker, "sub", "stream:in", "--count", 3).split() == [
        b"before", b"x" * MIB, b"after"]
    assert sanitized() or gateway.process.peak_memory() < 50 * MIB
    assert gateway.totals()[0] == {"in": 4, "out": 0, "malformed": 0, "lost": 1, "connections": 0}


def test_a_payload_limit_above_the_default_is_followed(processes, outside):
    broker = processes.broker("--max-payload", "70MiB")
    gateway = Gateway(broker, "pull", ANY_PORT, "topic:a")
    reader = broker.subscribe("sub", "topic:a", "--count", 1, "--raw")
    outside.socket(zmq.PUSH, gateway.url).send(bytes(65 * MIB))
    assert reader.wait() == 0 and len(reader.out) == 65 * MIB


def test_a_kept_message_past_a_restarted_brokers_limit_is_lost_alone(processes, outside):
    broker = processes.broker("--max-store", "2MB")
    gateway = Gateway(broker, "pull", ANY_PORT, "stream:in")
    sender = outside.socket(zmq.PUSH, gateway.url)
    for message in bytes(3 * MIB), b"after":
        sender.send(message)
    gateway.process.wait_err("holding senders back")
    broker.process.stop()
    broker.options = ("--max-payload", "1KiB")
    broker.start_again()
    assert succeed(broker, "sub", "stream:in", "--count", 1) == b"after\n"
    assert gateway.totals()[0]["lost"] == 1


def test_an_oversized_reply_fails_its_call_and_keeps_its_worker(processes, outside):
    broker = processes.broker("--max-payload", "1KiB")
    gateway = Gateway(broker, "req", ANY_PORT, "queue:a")
    server = outside.socket(zmq.REP, gateway.url)
    for reply, status in (bytes(60 * MIB), 1), (b"small", 0):
        producer = broker.start("pub", "queue:a", "job")
        assert server.recv() == b"job"
        server.send(reply)
        assert producer.wait() == status
        assert ("past the limit of 1024" in producer.err) == status
    assert sanitized() or gateway.process.peak_memory() < 50 * MIB


def test_an_oversized_encrypted_frame_ends_its_connection(processes, outside, tmp_path):
    broker = processes.broker("--max-payload", "1MiB")
    assert processes.run(BUSKER, "keygen", "k").status == 0
    public, secret = zmq.auth.load_certificate(tmp_path / "k_secret")
    gateway = Gateway(broker, "--key", "k", "--allow", "k", "pull", ANY_PORT, "stream:in")
    sender = outside.socket(zmq.PUSH, gateway.url, curve_serverkey=public, curve_publickey=public,
                            curve_secretkey=secret)
    for size in MIB, 2 * MIB:
        sender.send(bytes(size))
    gateway.process.wait_err("a peer sent too large a frame")
    assert gateway.totals()[0] == {"in": 1, "out": 0, "malformed": 0, "lost": 1, "connections": 1}


def test_a_request_outwaits_a_majordomo_request_and_a_brokers_restart(broker, outside):
    gateway = Gateway(broker, "--error-reply", "500", "rep", ANY_PORT, "queue:a",
                      "majordomo", ANY_PORT, "queue:", "req", ANY_PORT, "queue:a")
    plain, majordomo = (outside.socket(zmq.REQ, url) for url in gateway.urls[:2])
    broker.process.stop()
    plain.send(b"ping")
    broker.start_again()
    majordomo.send_multipart([b"MDPC01", b"absent", b"ping"])
    assert majordomo.recv_multipart()[2] == b"500"
    server = outside.socket(zmq.REP, gateway.urls[2])
    server.send(server.recv())
    assert plain.recv_multipart() == [b"ping"]


def test_a_name_is_looked_up_at_each_reconnect_and_stalls_no_other_route(broker, outside, tmp_path):
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-o", tmp_path / "resolver.so", "-"],
                   input=RESOLVER.encode(), check=True)
    environment = {**os.environ, "LD_PRELOAD": str(tmp_path / "resolver.so"),
                   "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}
    old, url = outside.bound(zmq.PUSH)
    port = url.rsplit(":", 1)[1]
    new, _ = outside.bound(zmq.PUSH, f"tcp://127.0.0.2:{port}")
    gateway = Gateway(broker, "pull", f">tcp://slow.test:{port}", "stream:in",
                      "pull", f">tcp://moved.test:{port}", "stream:in", env=environment)
    gateway.process.wait_err("cannot look up moved.test")
    (tmp_path / "address").write_text("127.0.0.1")
    old.send(b"old")
    assert succeed(broker, "sub", "stream:in", "--count", 1) == b"old\n"
    (tmp_path / "address").write_text("127.0.0.2")
    old.close()
    new.send(b"new")
    assert succeed(broker, "sub", "stream:in", "--count", 2) == b"old\nnew\n"
    assert gateway.totals()


def test_an_absent_peer_is_reported(broker):
    with reserve_port() as unused:
        port = unused.getsockname()[1]
        gateway = Gateway(broker, "pull", f">tcp://127.0.0.1:{port}", "topic:a")
        gateway.process.wait_err("Connection refused; trying again")


def test_workers_that_leave_as_their_jobs_are_sent_leak_no_socket(broker, outside):
    """It is a race: a socket that lingers, with a job queued, as its connection ends."""
    gateway = Gateway(broker, "req", ANY_PORT, "stream:jobs")
    before = gateway.descriptors()
    succeed(broker, "pub", "stream:jobs", stdin=b"job\n" * 5000)
    for _ in range(100):
        workers = [outside.socket(zmq.DEALER, gateway.url) for _ in range(10)]
        jobs = [worker.recv_multipart() for worker in workers]
        for worker, job in zip(workers, jobs):
            worker.send_multipart(job)
            worker.close(linger=-1)
    wait_until(lambda: gateway.descriptors() <= before, "the sockets' end")
