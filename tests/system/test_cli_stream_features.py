"""Offsets, ids, delays, expiry, filters and latest values from the command line."""

import datetime
import fcntl
import json
import subprocess
import termios
import time

import pytest
from busker.v1.bus_pb2 import Opened
from processes import BUSKER
from relay import DOWN, Relay
from streams import content, figures, info, lines, objects, succeed

S = "stream:s"


def as_json(*messages):
    return "".join(json.dumps(message) + "\n" for message in messages).encode()


def offsets(broker, *args, status=0, **popen):
    """The lines that `pub --print-offsets` prints."""
    pub = broker.run("pub", S, "--print-offsets", *args, **popen)
    assert pub.status == status, pub
    return pub.out.decode().splitlines()


def seconds_until(text):
    return datetime.datetime.fromisoformat(text).timestamp() - time.time()


def test_each_message_has_a_line_in_order_whatever_its_outcome(broker):
    succeed(broker, "retain", S, "--latest")
    cases = [({"id": "a"}, "0"), ({"id": "a"}, "0 duplicate"),
             ({"id": "b", "delay": "1h"}, "delayed"), ({"id": "b"}, "delayed duplicate"),
             ({"expires_at": "2001-01-01T00:00:00Z"}, "expired"),
             ({"key": "k", "expect": 0}, "conflict none"), ({"key": "k", "expect": "none"}, "1"),
             ({"key": "k", "expect": "none"}, "conflict 1"), ({"key": "k", "expect": 1}, "2"),
             ({"id": "x" * 256}, "failed")]
    text = as_json(*({"payload": "m", **fields} for fields, _ in cases), {"payload": "unread"})
    assert offsets(broker, "--json", stdin=text, status=1) == [line for _, line in cases]
    assert info(broker, S)["end"] == 3


def test_no_line_is_lost_when_there_are_more_than_the_library_keeps(broker):
    text = b"".join(b'{"payload":"","id":"%d"}\n' % (n // 2) for n in range(60000))
    assert offsets(broker, "--json", stdin=text) == [
        f"{n}{remark}" for n in range(30000) for remark in ("", " duplicate")]


def test_a_line_comes_at_once_and_is_unknown_if_the_broker_does_not_answer(broker):
    pub = broker.start("pub", S, "--print-offsets", stdin=subprocess.PIPE, bufsize=0)
    pub.popen.stdin.write(b"a\n")
    pub.wait_out("0\n")
    broker.process.kill()
    pub.popen.stdin.write(b"b\n")
    pub.wait_for(lambda: fcntl.ioctl(pub.popen.stdin, termios.FIONREAD, bytes(4)) == bytes(4),
                 "it to read the line")
    assert (pub.stop(), pub.out) == (1, b"0\nunknown\n")


def test_offsets_that_cannot_be_written_are_a_failure(broker):
    with open("/dev/full", "wb") as full:
        broker.run("pub", S, "m", "--print-offsets", stdout=full).assert_fails(1, "cannot write")


def test_an_id_makes_a_publish_safe_to_repeat_and_each_line_has_its_own(broker):
    assert offsets(broker, "one", "--id", "x") == ["0"]
    assert offsets(broker, "--id", "x", stdin=lines(0, 2)) == ["1", "2"]
    broker.restart()
    assert offsets(broker, "--id", "x", stdin=lines(0, 3)) == ["1 duplicate", "2 duplicate", "3"]
    again = broker.run("pub", S, "--id", "x", "--file", "-", stdin=b"a\nb\n")
    assert (again.status, again.err) == (0, "1 duplicate acked, and not stored again\n")
    succeed(broker, "pub", S, "--json", "--id", "y",
            stdin=as_json({"payload": "", "id": "own"}, {"payload": ""}))
    assert [m["id"] for m in objects(content(broker, S, "--json"))] == [
        "x", "x/1", "x/2", "x/3", "own", "y/2"]


def test_delayed_messages_are_listed_replaced_cancelled_and_appended(broker):
    for payload in "first", "second":
        succeed(broker, "pub", S, payload, "--delay", "1h", "--schedule", "n", "--key", "k\x1b")
    succeed(broker, "pub", S, "far", "--at", "2200-01-01T00:00:00Z", "--id", b"\xff")
    named, far = objects(succeed(broker, "scheduled", S, "--json"))
    assert 3000 < seconds_until(named.pop("due")) <= 3601
    assert named == {"name": "n", "key": "k\x1b", "size": 6}
    assert far == {"due": "2200-01-01T00:00:00.000000000Z", "id_base64": "/w==", "size": 3}
    table = broker.run("scheduled", S, "--limit", 1)
    titles, row = map(str.split, table.out.decode().splitlines())
    assert (titles, row[2:]) == (["DUE", "IN", "NAME", "KEY", "SIZE"], ["n", "k", "6B"])
    assert "there are more" in table.err
    assert succeed(broker, "cancel", S, "n") == b""
    broker.run("cancel", S, "n").assert_fails(1, "too late")

    began = time.monotonic()
    succeed(broker, "pub", S, "past", "--at", "1970-01-01T00:00:00Z")
    succeed(broker, "pub", S, "soon", "--delay", "200ms", "--schedule", "n")
    assert succeed(broker, "sub", S, "--count", 2) == b"past\nsoon\n"
    assert time.monotonic() - began >= 0.2
    broker.run("cancel", S, "n").assert_fails(1, "too late")
    assert info(broker, S)["delayed"] == 1


def test_lines_do_not_replace_each_other_under_one_name(broker):
    pub = broker.run("pub", S, "--delay", "1h", "--schedule", "n", stdin=b"a\nbb\n")
    pub.assert_fails(2, "--schedule names one message")
    assert [m["size"] for m in objects(succeed(broker, "scheduled", S, "--json"))] == [1]


def test_a_group_skips_what_has_expired_and_a_reader_sees_the_expiry(broker):
    succeed(broker, "pub", S, "old", "--at", "2001-01-01T00:00:00Z", "--expires", "1h")
    [old] = objects(succeed(broker, "sub", S, "--count", 1, "--json"))
    assert old["expired"] is True
    succeed(broker, "pub", S, "new", "--expires", "1h")
    [new] = objects(succeed(broker, "sub", S, "--group", "g", "--count", 1, "--json"))
    assert new["payload"] == "new" and "expired" not in new
    assert 3000 < seconds_until(new["expires_at"]) <= 3601


def test_filters_are_repeatable_and_a_group_refuses_another(broker):
    sent = [("pump.1", "Read"), ("fan.1", "Read"), ("pump.2", "Alarm"), ("valve.a.b", "Read")]
    succeed(broker, "pub", S, "--json",
            stdin=as_json(*({"payload": key, "key": key, "type": kind} for key, kind in sent)))
    chosen = "--match-key", "pump.*", "--match-key", "valve.>", "--match-type", "Read"
    assert succeed(broker, "sub", S, *chosen, "--count", 2) == b"pump.1\nvalve.a.b\n"
    worker = broker.subscribe("work", S, "-g", "g", *chosen, "--", "cat")
    assert worker.wait_out(".*valve.a.b")[0] == "pump.1valve.a.b"
    broker.run("sub", S, "-g", "g", "--match-key", "fan.*").assert_fails(2, "filter")
    broker.run("sub", S, "--match-key", "x" * 256).assert_fails(2, "255")


def test_latest_values_are_read_compared_and_deleted(broker):
    for key, value in ("a", "1"), ("b", "2"), ("a", "3"):
        succeed(broker, "pub", S, value, "--key", key)
    broker.run("get", S, "a").assert_fails(2, "retain --latest")
    broker.run("pub", S, "4", "--key", "a", "--expect", 2).assert_fails(1, "retain --latest")
    succeed(broker, "retain", S, "--latest")
    assert succeed(broker, "get", S, "a") == b"3\n"
    assert succeed(broker, "get", S, "b", "--raw") == b"2"
    assert objects(succeed(broker, "get", S, "a", "--json")) == objects(
        content(broker, S, "--json"))[2:]
    broker.run("pub", S, "4", "--key", "a", "--expect", 0).assert_fails(1, "conflict", "offset 2")

    reader = broker.subscribe("sub", S, "--from", "latest", "--json", "--count", 3)
    reader.wait_out("\n.*\n")
    assert offsets(broker, "--key", "a", "--delete", "--expect", 2, stdin=subprocess.PIPE) == ["3"]
    broker.run("get", S, "a").assert_fails(1, "'a' has no value")
    assert reader.wait() == 0
    *values, deletion = objects(reader.out)
    assert sorted((m["key"], m["payload"]) for m in values) == [("a", "3"), ("b", "2")]
    assert (deletion["key"], deletion["delete"], "payload" in deletion) == ("a", True, False)


def test_a_conflict_does_not_stop_the_lines_after_it(broker):
    succeed(broker, "retain", S, "--latest")
    pub = broker.start("pub", S, "--key", "k", "--expect", 7, "--json", stdin=subprocess.PIPE,
                       bufsize=0)
    pub.popen.stdin.write(as_json({"payload": "loses"}))
    pub.wait_err("message 1 failed: conflict")
    pub.popen.stdin.write(as_json({"payload": "wins", "expect": "none"}))
    pub.popen.stdin.close()
    assert pub.wait() == 1
    assert content(broker, S) == b"wins\n"


def test_a_deletion_is_never_shown_as_an_empty_value(broker):
    succeed(broker, "pub", S, "--key", "k", "--json", stdin=as_json(
        {"delete": True}, {"payload": "", "id": "i", "expires": "1h"}))
    plain = broker.run("sub", S, "--count", 2)
    assert (plain.status, plain.out) == (0, b"\n")
    assert "offset 0 deletes the key 'k'" in plain.err
    script = 'echo "${BUSKER_DELETE-no} ${BUSKER_ID-no} ${BUSKER_EXPIRES_AT-no}"'
    stale = {"BUSKER_DELETE": "1", "BUSKER_ID": "stale", "BUSKER_EXPIRES_AT": "stale"}
    worker = broker.subscribe("work", S, "-g", "g", "--", "sh", "-c", script, env=stale)
    assert 3000 < seconds_until(worker.wait_out(r"^1 no no\nno i (\S+)\n")[1]) <= 3601
    assert "offset 0 deletes the key 'k'" in worker.err


def test_a_copy_keeps_ids_expiry_and_deletions_and_leaves_out_the_expired(broker):
    succeed(broker, "pub", S, "old", "--at", "2001-01-01T00:00:00Z", "--expires", "1h")
    succeed(broker, "sub", S, "--count", 1)
    succeed(broker, "pub", S, "kept", "--id", "i", "--expires", "1h")
    succeed(broker, "pub", S, "--key", "k", "--delete")
    printed = content(broker, S, "--json")
    pub = broker.run("pub", "stream:copy", "--json", stdin=printed)
    assert (pub.status, pub.err) == (0, "left out 1 message that had expired\n")
    kept, deletion = objects(content(broker, "stream:copy", "--json"))
    assert (kept["payload"], kept["id"], deletion["delete"]) == ("kept", "i", True)
    assert 3000 < seconds_until(kept["expires_at"]) <= 3601

    listener = broker.subscribe("sub", "topic:t", "--count", 1)
    pub = broker.run("pub", "topic:t", "--json", stdin=printed)
    assert pub.status == 1 and "line 3 of standard input: delete is for streams" in pub.err
    assert (listener.wait(), listener.out) == (0, b"kept\n")


def test_ids_and_names_belong_to_their_sender_even_in_a_copy(processes, tmp_path):
    for name in "hub", "root", "ann", "bob":
        processes.run(BUSKER, "keygen", name)
    (tmp_path / "hub.ini").write_text("key = hub\nallow = root\n" + "".join(
        f"[access {name}]\nkey = {name}\npublish = stream:*\n" for name in ("ann", "bob")))
    broker = processes.broker("--config", "hub.ini")
    root, ann, bob = (("--identity", key, "--server-key", "hub") for key in ("root", "ann", "bob"))
    for number, who in enumerate([ann, bob]):
        assert offsets(broker, "m", "--key", "k", "--id", "i", *who) == [str(number)]
        succeed(broker, *who, "pub", S, "later", "--delay", "1h", "--schedule", "n")
    printed = succeed(broker, "sub", S, "--json", "--count", 2, *root)
    assert offsets(broker, "--json", *root, stdin=printed) == ["2", "3"]
    broker.run("cancel", S, "n", "--sender", "bob", *ann).assert_fails(1, "admin")
    succeed(broker, "cancel", S, "n", "--sender", "bob", *root)
    [left] = objects(succeed(broker, "scheduled", S, "--json", *root))
    assert left["sender"] == "ann"


def test_retain_changes_only_what_it_is_given_and_asks_before_deleting_values(broker):
    def rules():
        shown = info(broker, S)
        return shown["age"], shown["latest"], shown["id-window"]

    succeed(broker, "retain", S, "--age", "7d")
    succeed(broker, "retain", S, "--latest", "--id-window", "2h")
    assert rules() == ("7d", "yes", "2h")
    succeed(broker, "retain", S, "--clear")
    succeed(broker, "retain", S, "--id-window", "forever")
    broker.run("retain", S, "--no-latest", "--age", "1d").assert_fails(1, "--yes", "latest values")
    assert succeed(broker, "retain", S, "--no-latest", "--age", "1d", "--dry-run", "--yes") == (
        b"would delete the latest values of stream:s\n")
    assert rules() == ("none", "yes", "forever")
    succeed(broker, "retain", S, "--no-latest", "--yes")
    assert rules() == ("none", "no", "forever")


def test_trim_spares_latest_values_and_rm_takes_them_and_both_say_so(broker):
    succeed(broker, "retain", S, "--latest")
    succeed(broker, "pub", S, "v", "--key", "k", "--id", "i")
    succeed(broker, "pub", S, "later", "--delay", "1h")
    spared = "1 message; each key's latest value stays"
    broker.run("trim", S, "--to", "end").assert_fails(1, spared)
    assert succeed(broker, "trim", S, "--to", "end", "--yes").decode() == f"deleted {spared}\n"
    assert succeed(broker, "get", S, "k") == b"v\n"
    taken = "stream:s with 0 messages, 1 delayed message, its latest values and any ids"
    broker.run("rm", S).assert_fails(1, taken)
    assert succeed(broker, "rm", S, "--dry-run").decode() == f"would delete {taken}\n"
    assert succeed(broker, "rm", S, "--yes").decode() == f"deleted {taken}\n"
    broker.run("get", S, "k").assert_fails(1, "no such stream")
    assert offsets(broker, "v", "--id", "i") == ["0"]


@pytest.mark.parametrize("command, cause", [
    ("pub topic:t m --id i", "--id is for streams"),
    ("pub queue:q m --delay 0", "--delay is for streams"),
    ("pub queue:q m --at 2030-01-01T00:00:00Z", "--at is for streams"),
    ("pub queue:q m --schedule n", "--schedule is for streams"),
    ("pub topic:t m --key k --expect none", "--expect is for streams"),
    ("pub topic:t --key k --delete", "--delete is for streams"),
    ("pub topic:t m --expires 1s", "--expires is for streams and queues"),
    ("pub queue:q m --print-offsets", "--print-offsets is for streams"),
    ("pub stream:s m --id=", "the id is empty"),
    ("pub stream:s m --at noon", "--at: 'noon' is not a time"),
    ("pub stream:s m --delay 1s --at 2030-01-01T00:00:00Z", "not both"),
    ("pub stream:s m --schedule n", "--schedule needs --delay or --at"),
    ("pub stream:s m --expect 1", "--expect needs --key"),
    ("pub stream:s m --key k --expect 18446744073709551615", "neither an offset nor none"),
    ("pub stream:s --delete", "--delete needs --key"),
    ("pub stream:s m --key k --delete", "--delete takes no MESSAGE"),
    ("sub topic:t --match-key k", "--match-key is for streams"),
    ("work queue:q --match-type t -- cat", "--match-type is for streams"),
    ("get queue:q k", "only a stream has latest values"),
    ("cancel topic:t n", "only a stream has delayed messages"),
    ("scheduled queue:q", "only a stream has delayed messages"),
    ("retain stream:s --latest --no-latest", "not both"),
    ("retain stream:s --age 1s --dry-run", "--dry-run is for --no-latest"),
])
def test_wrong_usage_is_refused_before_connecting(processes, command, cause):
    processes.run(BUSKER, *command.split()).assert_fails(2, cause)


def test_a_bad_field_is_named_and_nothing_is_stored(broker):
    for fields, cause in [({"id": 7}, '"id" must be a string'), ({"id": ""}, '"id" is empty'),
                          ({"id": "x" * 256}, "at most 255 bytes"), ({"delay": "soon"}, '"delay"'),
                          ({"at": "noon"}, '"at"'), ({"expires": "0"}, "more than 0"),
                          ({"schedule": "n"}, "schedule needs delay or at"),
                          ({"expect": -1}, '"expect" must be'), ({"expect": None}, '"expect" must'),
                          ({"delete": "yes"}, "true or false"), ({"delete": True}, "needs a key"),
                          ({"key": "k", "expect": 0, "delay": "1s"}, "cannot expect")]:
        broker.run("pub", S, "--json", stdin=as_json({"payload": "m", **fields})).assert_fails(
            1, cause)
    broker.run("pub", "queue:q", "--json", '{"payload":"m","id":"i"}').assert_fails(
        1, "id is for streams")
    assert (info(broker, S)["end"], info(broker, S)["delayed"]) == (0, 0)


def test_an_old_broker_is_sent_nothing_that_it_would_ignore(processes, broker):
    def erasing(**field):
        """Makes a field of Opened 0, as if it were absent, in as many bytes."""
        encoded = Opened(**field).SerializeToString()
        tag = Opened(**dict.fromkeys(field, 1)).SerializeToString()[:-1]
        return encoded, tag.ljust(len(encoded) - 1, b"\x80") + b"\0"

    succeed(broker, "retain", S, "--latest")
    succeed(broker, "pub", S, "v", "--key", "k")
    with Relay(broker.url) as relay:
        relay.faults[DOWN].rewrites = erasing(stream_version=2), erasing(id_window_ms=86400000)
        for command in ["pub m --print-offsets", "pub m --id i", "pub m --delay 1h",
                        "pub m --expires 1h", "pub m --key k --expect 0", "pub --key k --delete",
                        "sub -g g --match-key k", "sub --from latest", "get k", "scheduled",
                        "retain --latest", "retain --id-window 1h", "pending -g g", "retry -g g",
                        "redrive -g g --from 1"]:
            name, *rest = command.split()
            processes.run(BUSKER, "-s", relay.url, name, S, *rest).assert_fails(1, "too old")
        assert processes.run(BUSKER, "-s", relay.url, "pub", S, "plain").status == 0
    assert (content(broker, S), info(broker, S)["delayed"]) == (b"v\nplain\n", 0)
    assert figures(broker, S)["groups"] == []
