"""busker-gateway as a Majordomo broker, with clients and workers written from RFC 7 and RFC 8."""

import time

import pytest
import zmq
from gateways import ANY_PORT, Gateway
from processes import wait_until
from streams import figures, succeed

READY, REQUEST, REPLY, HEARTBEAT, DISCONNECT = (bytes([n]) for n in range(1, 6))


class Client:
    def __init__(self, outside, gateway):
        self.socket = outside.socket(zmq.REQ, gateway.url)

    def send(self, service, *body):
        self.service = service
        self.socket.send_multipart([b"MDPC01", service, *body])
        return self

    def reply(self):
        header, service, *body = self.socket.recv_multipart()
        assert (header, service) == (b"MDPC01", self.service)
        return body

    def finds(self, service):
        return {b"200": True, b"404": False}[self.send(b"mmi.service", service).reply()[0]]


class Worker:
    """It answers heartbeats while it waits, and sends none while it is busy."""

    def __init__(self, outside, gateway, service=None):
        self.socket = outside.socket(zmq.DEALER, gateway.url)
        if service:
            self.send(READY, service)

    def send(self, *frames):
        self.socket.send_multipart([b"", b"MDPW01", *frames])

    def receive(self):
        empty, header, *frames = self.socket.recv_multipart()
        assert (empty, header) == (b"", b"MDPW01")
        return frames

    def command(self):
        while (frames := self.receive()) == [HEARTBEAT]:
            self.send(HEARTBEAT)
        return frames

    def request(self):
        command, self.client, empty, *body = self.command()
        assert (command, empty) == (REQUEST, b"")
        return body

    def reply(self, *body):
        self.send(REPLY, self.client, b"", *body)


def start(broker, *options, address="queue:"):
    return Gateway(broker, "--heartbeat", "1h", *options, "majordomo", ANY_PORT, address)


def test_old_and_new_clients_and_workers_mix(broker, outside):
    gateway = start(broker, "--wait", "forever")
    client, asker = Client(outside, gateway), Client(outside, gateway)
    client.send(b"old", b"two", b"", b"frames")
    assert not asker.finds(b"old") and not asker.finds(b"no such name")
    worker = Worker(outside, gateway, b"old")
    assert worker.request() == [b"two", b"", b"frames"]
    worker.reply(b"", b"done")
    assert client.reply() == [b"", b"done"]
    assert asker.finds(b"old")

    call = broker.start("call", "queue:old", "from the bus")
    assert worker.request() == [b"from the bus"]
    worker.reply(b"to the bus")
    assert (call.wait(), call.out) == (0, b"to the bus")

    broker.subscribe("work", "queue:new", "--", "tr", "a-z", "A-Z")
    wait_until(lambda: asker.finds(b"new"), "the bus's worker")
    assert client.send(b"new", b"hello").reply() == [b"HELLO"]
    assert client.send(b"new", b"").reply() == [b""]
    assert client.send(b"mmi.other", b"").reply() == [b"501"]

    worker.send(DISCONNECT)
    wait_until(lambda: not asker.finds(b"old"), "the worker's leaving")
    assert not worker.socket.poll(0)


def test_only_an_idle_worker_must_send_heartbeats(broker, outside):
    gateway = start(broker, "--heartbeat", "250ms", address="queue:mdp.")
    client, asker = Client(outside, gateway).send(b"slow", b"job"), Client(outside, gateway)
    busy = Worker(outside, gateway, b"slow")
    assert busy.request() == [b"job"]
    silent = Worker(outside, gateway, b"idle")
    assert silent.receive() == [HEARTBEAT]
    gateway.process.wait_err("queue:mdp.idle sends no heartbeats")
    assert not asker.finds(b"idle") and asker.finds(b"slow")
    busy.reply(b"at last")
    assert client.reply() == [b"at last"]
    for _ in range(12):  # it has some from while it was busy
        assert busy.receive() == [HEARTBEAT]
        busy.send(HEARTBEAT)
    assert asker.finds(b"slow")
    silent.send(HEARTBEAT)
    assert silent.command() == [DISCONNECT]


@pytest.mark.parametrize("fate", ["dies", "freezes"])
def test_a_request_outlives_its_worker(broker, outside, fate):
    gateway = start(broker, "--deadline", "1s" if fate == "freezes" else "forever")
    first = Worker(outside, gateway, b"a")
    client = Client(outside, gateway).send(b"a", b"job")
    assert first.request() == [b"job"]
    second = Worker(outside, gateway, b"a")
    if fate == "dies":
        first.socket.close()
    assert second.request() == [b"job"]
    second.reply(b"done")
    assert client.reply() == [b"done"]
    if fate == "freezes":
        first.reply(b"late")
        second.send(DISCONNECT)
        wait_until(lambda: figures(broker, "queue:a")["consumers"] == 1, "the second to leave")
        client.send(b"a", b"next")
        assert first.request() == [b"next"]
        first.reply(b"its own")
        assert client.reply() == [b"its own"]


def test_a_request_expires_only_while_there_is_no_worker(broker, outside):
    gateway = start(broker, "--wait", "1s", "--error-reply", "500")
    busy = Worker(outside, gateway, b"busy")
    first = Client(outside, gateway).send(b"busy", b"first")
    assert busy.request() == [b"first"]
    second = Client(outside, gateway).send(b"busy", b"second")
    began = time.monotonic()
    client = Client(outside, gateway)
    assert client.send(b"late", b"stale").reply() == [
        b"500", b"queue:late: the queue has no consumer"]
    assert time.monotonic() - began > 0.9
    busy.reply(b"1")
    assert busy.request() == [b"second"]
    busy.reply(b"2")
    assert (first.reply(), second.reply()) == ([b"1"], [b"2"])
    late = Worker(outside, gateway, b"late")
    wait_until(lambda: client.finds(b"late"), "the worker")
    client.send(b"late", b"fresh")
    assert late.request() == [b"fresh"]
    late.reply(b"")


def test_unexpected_commands_disconnect_and_malformed_ones_are_counted(broker, outside):
    gateway = start(broker)
    for service, frames in [(None, [HEARTBEAT]), (None, [REPLY, b"who", b"", b"body"]),
                            (None, [READY, b"mmi.service"]), (None, [READY, b"a b"]),
                            (b"a", [READY, b"a"]), (b"a", [REQUEST, b"who", b"", b"body"])]:
        worker = Worker(outside, gateway, service)
        worker.send(*frames)
        assert worker.receive() == [DISCONNECT]
    malformed = [[b""], [b"MDPC01", b"a", b"body"], [b"", b"MDPC02", b"a", b"body"],
                 [b"", b"MDPC01"], [b"", b"MDPC01", b"a"], [b"", b"MDPC01", b"a\0b", b"body"],
                 [b"", b"MDPC01", b"*", b"body"], [b"", b"MDPC01", b"n" * 300, b"body"],
                 [b"", b"MDPW01"], [b"", b"MDPW01", b"\x06"], [b"", b"MDPW01", READY],
                 [b"", b"MDPW01", b""], [b"", b"MDPW01", HEARTBEAT, b"more"]]
    peer = outside.socket(zmq.DEALER, gateway.url)
    for frames in malformed + [[b"", b"MDPC01", b"mmi.service", b"a"]]:
        peer.send_multipart(frames)
    assert peer.recv_multipart()[:3] == [b"", b"MDPC01", b"mmi.service"]
    assert gateway.totals()[0]["malformed"] == len(malformed)


@pytest.mark.parametrize("request_frames, cause", [
    ([b"a b", b"body"], b"no service can have that name"),
    ([b"", b"body"], b"no service can have that name"),
    ([b"n" * 300, b"body"], b"no service can have that name"),
    ([b"a"], b"no body"),
    ([b"a", bytes(2000)], b"past the limit of 1024"),
    ([b"a", bytes(1 << 20), b"more"], b"past the limit of 1024"),
], ids=["spaces", "empty", "long", "no body", "large", "huge"])
def test_an_unfit_request_gets_its_error_reply(processes, outside, request_frames, cause):
    broker = processes.broker("--max-payload", "1KiB")
    broker.subscribe("work", "queue:a", "--", "cat")
    client = Client(outside, start(broker, "--error-reply", "500"))
    assert client.send(b"a", b"before").reply() == [b"before"]
    mark, text = client.send(*request_frames).reply()
    assert mark == b"500" and cause in text
    assert client.send(b"a", b"after").reply() == [b"after"]


def test_every_request_that_a_stop_refuses_gets_its_error_reply(broker, outside):
    gateway = start(broker, "--wait", "forever", "--hwm", 10, "--drain", "500ms",
                    "--error-reply", "500")
    client = outside.socket(zmq.DEALER, gateway.url)
    for service in [b"absent"] * 100 + [b"mmi.service"]:
        client.send_multipart([b"", b"MDPC01", service, b"job"])
    assert client.recv_multipart()[3:] == [b"404"]
    assert gateway.totals()[0] == {"in": 101, "out": 101, "malformed": 0, "lost": 100,
                                   "connections": 0}
    for _ in range(100):
        assert client.recv_multipart()[3:] == [b"500", b"queue:absent: the gateway is stopping"]


def test_requests_outlive_the_broker_and_are_finished_at_a_stop(broker, outside):
    gateway = start(broker, "--wait", "forever", "--drain", "60s")
    worker = Worker(outside, gateway, b"a")
    client = Client(outside, gateway).send(b"a", b"job")
    assert worker.request() == [b"job"]
    broker.restart()
    succeed(broker, "pub", "topic:up", "again")
    worker.reply(b"done once")
    assert client.reply() == [b"done once"]
    client.send(b"a", b"next")
    assert worker.request() == [b"next"]
    gateway.process.send_signal(15)
    worker.reply(b"done")
    assert client.reply() == [b"done"]
    assert worker.command() == [DISCONNECT]
    assert gateway.process.wait() == 0


def test_a_stop_ends_though_workers_leave_as_they_are_dismissed(broker, outside):
    for _ in range(5):
        gateway = start(broker)
        workers = [Worker(outside, gateway, b"%d" % n) for n in range(20)]
        asker = Client(outside, gateway)
        wait_until(lambda: all(asker.finds(b"%d" % n) for n in range(20)), "the workers")
        gateway.process.pause()
        for worker in workers:
            worker.socket.close()
        gateway.process.send_signal(15)
        gateway.process.resume()
        assert gateway.process.wait() == 0


def test_a_flood_for_an_absent_service_is_bounded(broker, outside):
    gateway = start(broker, "--wait", "forever", "--drain", "0", "--error-reply", "500")
    flooder = outside.socket(zmq.DEALER, gateway.url)
    for _ in range(20):
        flooder.send_multipart([b"", b"MDPC01", b"absent", bytes(1 << 20)])
    assert flooder.recv_multipart()[3:] == [b"500", b"too many requests are waiting"]
    broker.subscribe("work", "queue:echo", "--", "cat")
    assert Client(outside, gateway).send(b"echo", b"still here").reply() == [b"still here"]


def test_services_are_limited_and_an_idle_one_gives_up_its_place(broker, outside):
    gateway = start(broker, "--wait", "forever", "--drain", "0", "--error-reply", "500")
    client = outside.socket(zmq.DEALER, gateway.url)

    def call(service):
        client.send_multipart([b"", b"MDPC01", service, b"job"])

    for n in range(1025):
        call(b"%d" % n)
    assert client.recv_multipart()[2:] == [
        b"1024", b"500", b"too many services have requests waiting"]

    def serve(service):
        worker = Worker(outside, gateway, service)
        assert worker.request() == [b"job"]
        worker.reply(b"done")
        assert client.recv_multipart()[2:] == [service, b"done"]

    serve(b"0")
    call(b"1024")
    serve(b"1024")
    serve(b"1")


def test_a_frozen_broker_does_not_keep_mmi_from_answering(processes, outside):
    broker = processes.broker("--link-timeout", "1h")
    gateway = start(broker)
    asker = Client(outside, gateway)
    Worker(outside, gateway, b"own")
    wait_until(lambda: asker.finds(b"own"), "the worker")
    broker.process.pause()
    assert not asker.finds(b"absent") and asker.finds(b"own")
    broker.process.resume()


def test_a_service_that_the_bus_refuses_harms_no_other(processes, outside):
    broker = processes.broker("--max-channels", 1, "--max-handles", 9)
    gateway = start(broker, "--wait", "forever", "--error-reply", "500")
    worker, client = Worker(outside, gateway, b"a"), Client(outside, gateway).send(b"a", b"job")
    assert worker.request() == [b"job"]
    assert Worker(outside, gateway, b"b").command() == [DISCONNECT]
    assert Client(outside, gateway).send(b"b", b"job").reply()[0] == b"500"
    worker.reply(b"done")
    assert client.reply() == [b"done"]
    assert gateway.totals()[0]["lost"] == 1


def test_a_service_that_the_bus_refused_is_tried_again(processes, outside):
    broker = processes.broker("--max-channels", 1, "--max-handles", 9)
    gateway = start(broker, "--wait", "forever", "--error-reply", "500")
    occupant = broker.subscribe("sub", "queue:a")
    client = Client(outside, gateway)
    assert client.send(b"b", b"job").reply()[0] == b"500"
    occupant.stop()
    wait_until(lambda: broker.run("sub", "queue:b", "--count", 0).status == 0, "room")
    broker.subscribe("work", "queue:b", "--", "cat")
    assert client.send(b"b", b"job").reply() == [b"job"]
