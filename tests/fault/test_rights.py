"""Rights in a cluster, through a node that only routes, and against clients of their own making."""

import itertools

import pytest
import zmq.auth
from busker.v1.bus_pb2 import (Close, Deliver, Meta, Open, Opened, Outcome, Poll, Progress,
                               Publish, Query, Settle, Verdict)
from busker.v1.mail_pb2 import Mail
from clusters import Cluster
from net_peers import EDENIED, PATIENT, dial_fixture  # noqa: F401
from peer import batch
from streams import objects, succeed

RIGHTS = """\
key = hub.key
allow = root.key

[access sensors]
key = sensors.key
publish = stream:* queue:* topic:plant.*
own_keys = stream:values

[access clerks]
key = clerks.key
consume = stream:* queue:* topic:plant.*
spaces = plant.*
"""


def key(name):
    return "--key", f"{name}.key", "--server-key", "hub.key"


@pytest.fixture
def nodes(processes, database, tmp_path):
    for name in "hub", "root", "sensors", "clerks":
        zmq.auth.create_certificates(tmp_path, name)
        (tmp_path / f"{name}.key_secret").chmod(0o600)
    (tmp_path / "buskerd.ini").write_text(RIGHTS)
    with Cluster(processes, database, *PATIENT, "--config", "buskerd.ini", lease=60,
                 names="ab") as cluster:
        yield cluster.nodes
        processes.close()


@pytest.fixture
def dial_as(dial, tmp_path):
    def dial_as(name, node):
        public, secret = zmq.auth.load_certificate(tmp_path / f"{name}.key_secret")
        server_key = zmq.auth.load_certificate(tmp_path / "hub.key")[0].decode()
        keys = {"public": public.decode(), "secret": secret.decode()}
        return dial(node, keys=keys, server_key=server_key).greet()

    return dial_as


def test_the_callers_own_rights_and_name_hold_on_the_owner_and_on_the_way_to_it(nodes):
    for node in nodes:  # one of the two owns each thing, and the other routes to it
        listener = nodes[0].subscribe(*key("clerks"), "sub", "topic:plant.*", "--json",
                                      "--count", 1)
        for address in "stream:s", "topic:plant.a":
            succeed(node, *key("sensors"), "pub", address, "m")
        assert listener.wait() == 0 and objects(listener.out)[0]["sender"] == "sensors"
        succeed(node, *key("clerks"), "space", "put", "plant.a", "door", "a=b")
        for who, command, right in [
            ("sensors", "sub stream:s", "consume"),
            ("clerks", "pub stream:s m", "publish"),
            ("clerks", "sub topic:plant.>", "consume"),
            ("clerks", "sub stream:s.dead.g", "consume"),
            ("clerks", "sub stream:@spaces.0", "consume"),
            ("clerks", "space get office", "spaces"),
            ("sensors", "space get plant.a", "spaces"),
            ("clerks", "ls", "admin"),
            ("clerks", "rm stream:s --yes", "admin"),
            ("clerks", "projections spaces", "admin"),
            ("clerks", "projection rebuild spaces p --yes", "admin"),
        ]:
            node.run(*key(who), *command.split()).assert_fails(1, f"{who} lacks", f"'{right}'")
    printed = succeed(nodes[0], *key("clerks"), "sub", "stream:s", "--json", "--count", 2)
    succeed(nodes[0], *key("root"), "pub", "stream:copy", "--json", stdin=printed)
    copied = succeed(nodes[0], *key("clerks"), "sub", "stream:copy", "--json", "--count", 2)
    senders = [each.get("sender") for each in objects(printed + copied)]
    assert senders == ["sensors", "sensors", None, None]


def test_keys_ids_and_schedules_stay_their_senders_through_any_node(nodes, dial_as):
    def publish(who, node, meta, **forged):
        producer = dial_as(who, node).open(b"stream:values", producer_id=next(producer_ids),
                                           wants_results=True, **forged)
        producer.publish(b"m", metas=[meta], has_options=True)
        answer = producer.next((Progress, Outcome),
                               lambda body: isinstance(body, Outcome) or body.results)
        return answer.data if isinstance(answer, Outcome) else answer.results[2]

    def listed(who, node, **forged):
        return dial_as(who, node).open(b"stream:values", inspect=True, **forged,
                                       query=Query(kind=Query.SCHEDULED)).opened.scheduled

    producer_ids = itertools.count(1)
    later = Meta(schedule=b"x", delay_ms=3600000)
    assert publish("root", nodes[0], later) == Progress.DELAYED
    for node in nodes:
        for meta in Meta(key=b"k"), Meta(key=b"k", deletes=True), Meta(key=b"k", delay_ms=1):
            refusal = publish("sensors", node, meta, sender=b"k", own_keys_only=False)
            assert b"sensors may use only its own name" in refusal
        once = Meta(key=b"sensors.a", id=node.name.encode())
        for who, result in [("root", Progress.STORED), ("sensors", Progress.STORED),
                            ("sensors", Progress.DUPLICATE)]:
            assert publish(who, node, once, sender=b"sensors") == result
        assert publish("sensors", node, later) == Progress.DELAYED
        assert [each.sender for each in listed("sensors", node, any_sender=True)] == [b"sensors"]
        assert len(listed("clerks", node)) == 2


def test_a_second_key_gets_no_hold_on_a_session_or_on_its_relay(nodes, dial_as):
    for node in nodes:
        consumer = dial_as("clerks", node).open(b"queue:q", consume=True, deadline_ms=-1)
        producer = dial_as("root", node).open(b"queue:q")
        producer.publish(b"job")
        assert consumer.payloads() == [b"job"]

        forger = dial_as("sensors", node)
        for message in Verdict(kind=Verdict.REPLY), Settle(acked_ranges=[0, 1]), Close():
            forger.tell(consumer.actor, consumer.channel, message)
        forger.tell(consumer.actor, consumer.channel, Deliver(batch=batch([b"forged"])))
        forger.tell(producer.actor, producer.channel, Publish(batch=batch([b"forged"]), first=1))
        forger.tell(7, consumer.channel, Opened(), kind=Mail.ANSWER, ask=1)
        forger.tell(7, consumer.channel, Open(address=b"queue:q", consume=True, routed=True))
        routed = Open(address=b"queue:q", routed=True, sender=b"clerks")
        assert forger.ask(7, forger.find(b"busker.bus"), routed)[1].code == EDENIED

        producer.publish(b"after")
        assert consumer.payloads() == [b"after"]
        consumer.settle(acked_ranges=[0, 2], taken=2)
        assert producer.acked() == [0, 2]
        consumer.tell(Close())
        producer.tell(Poll())
        while producer.next(Progress).consumers:
            producer.tell(Poll())
