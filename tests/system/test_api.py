"""The HTTP API: publishing, calls, reading and latest values."""
import base64
import http.client
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from http_api import API, EVENTS, JSON_LINES, SPEC, Api, json_lines, resolve
from streams import content, lines, objects, succeed, wait_for_start


@pytest.fixture
def api(processes):
    return Api(processes.broker(*API))


def test_it_is_off_by_default(broker):
    succeed(broker, "ls")
    assert b"api on" not in broker.process.out


def test_the_openapi_file_has_every_path_and_parameter(api):
    connection = http.client.HTTPConnection(api.url.removeprefix("http://"))
    connection.request("GET", "/v2/nothing")
    refusal = connection.getresponse()
    listed = re.search(r"the API has (.*), each", refusal.read().decode())[1]
    assert refusal.status == 404
    assert {f"/v1/{name}" for name in re.split(", | and ", listed)} == set(SPEC["paths"])
    for path, methods in SPEC["paths"].items():
        (method, operation), = methods.items()
        answer = api.ask(path.removeprefix("/v1/"), misspelt=1)
        answer.assert_error(400, "bad_request", "unknown parameter 'misspelt'")
        described = {each["name"] for each in map(resolve, operation["parameters"])
                     if each["in"] == "query"}
        assert set(answer.json["message"].split("takes ")[1].split(", ")) == described
        connection.request("PUT", path)
        refusal = connection.getresponse()
        assert (refusal.status, refusal.getheader("Allow")) == (405, method.upper())
        assert b'"wrong_method"' in refusal.read()


def test_a_message_is_stored_with_all_its_parts_and_read_as_the_command_line_prints_it(api):
    binary = bytes(range(256))
    assert api.publish("stream:Заказы", binary, key="o 1&2", type="Order",
                       header=["a=1", "a=2=3"], expires="1h").json == {"offset": 0}
    assert api.publish("stream:Заказы").json == {"offset": 1}
    first, second = api.read("stream:Заказы").lines
    assert base64.b64decode(first["payload_base64"]) == binary and second["payload"] == ""
    assert (first["key"], first["type"]) == ("o 1&2", "Order")
    assert first["headers"] == {"a": ["1", "2=3"]}
    printed = objects(succeed(api.broker, "sub", "stream:Заказы", "--json", "--count", 2))
    assert [{**each, "expires_at": 0} for each in printed] == [
        {**each, "expires_at": 0} for each in (first, second)]


def test_what_was_answered_outlives_a_kill_and_a_repeat_is_known(api):
    def publish(n):
        return api.publish("stream:s", str(n), {"Idempotency-Key": f"id-{n}"}).json

    with ThreadPoolExecutor(16) as threads:
        offsets = [answer["offset"] for answer in threads.map(publish, range(200))]
    api.broker.restart()
    stored = content(api.broker, "stream:s").split()
    assert [int(stored[offset]) for offset in offsets] == list(range(200)) and len(stored) == 200
    assert publish(7) == {"offset": offsets[7], "duplicate": True}


def test_json_lines_are_many_messages_with_an_id_each(api):
    body = '\ufeff{"payload":"a"}\r\n\r\n{"payload":"b","key":"own","id":"mine"}\r\n{"payload":"c"}'
    headers = {"Content-Type": "application/x-ndjson; charset=utf-8", "Idempotency-Key": "K"}
    assert api.publish("stream:s", body.encode(), headers, key="k").json == {
        "results": [{"offset": n} for n in range(3)]}
    assert [(each["payload"], each["key"], each["id"]) for each in api.read("stream:s").lines] == [
        ("a", "k", "K/1"), ("b", "own", "mine"), ("c", "k", "K/4")]
    assert api.publish("stream:s", body.encode(), headers).json == {
        "results": [{"offset": n, "duplicate": True} for n in range(3)]}
    assert api.publish("stream:s", b"\n", JSON_LINES).json == {"results": []}


def test_a_bad_line_is_named_and_none_is_published(api):
    api.publish("stream:s", json_lines({"payload": "a"}, {"paylod": "b"}), JSON_LINES).assert_error(
        400, "bad_request", "line 2", "paylod")
    assert api.read("stream:s").lines == []


def test_bodies_larger_than_the_window_keep_their_order_beside_each_other(api):
    def publish(name):
        body = json_lines(*({"payload": f"{name}{n}".ljust(2000)} for n in range(4000)))
        return api.publish("stream:s", body, JSON_LINES).json["results"]

    with ThreadPoolExecutor(2) as threads:
        results = dict(zip("ab", threads.map(publish, "ab")))
    stored = content(api.broker, "stream:s").decode().split()
    for name, each in results.items():
        assert [stored[result["offset"]] for result in each] == [f"{name}{n}" for n in range(4000)]


def test_each_line_has_its_own_outcome(api):
    succeed(api.broker, "retain", "stream:s", "--latest")
    answer = api.publish("stream:s", json_lines(
        {"payload": "a", "key": "k"}, {"payload": "old", "expires_at": "2001-01-01T00:00:00Z"},
        {"payload": "b", "key": "k", "expect": "none"}, {"payload": "c", "delay": "1h"},
        {"payload": "d", "id": "x" * 256}, {"payload": "e"}), JSON_LINES)
    answer.assert_error(502, "failed")
    assert answer.json["results"] == [
        {"offset": 0}, {"expired": True}, {"error": "conflict", "offset": 0}, {"delayed": True},
        {"error": "failed"}, {"error": "failed"}]


def test_latest_values_can_be_compared_set_and_deleted(api):
    api.ask("latest", address="stream:prices", key="lamp").assert_error(404, "not_found", "no such")
    succeed(api.broker, "retain", "stream:prices", "--latest")
    api.ask("latest", address="stream:prices", key="lamp").assert_error(404, "not_found", "lamp")
    assert api.publish("stream:prices", b"12", key="lamp", expect="none").json == {"offset": 0}
    lost = api.publish("stream:prices", b"13", key="lamp", expect="none")
    lost.assert_error(409, "conflict")
    assert lost.json["offset"] == 0
    assert api.publish("stream:prices", b"14", key="lamp", expect=0).json == {"offset": 1}
    assert api.ask("latest", address="stream:prices", key="lamp").json["payload"] == "14"
    assert api.read("stream:prices", from_="latest").payloads == ["14"]
    assert api.publish("stream:prices", key="lamp", delete="").json == {"offset": 2}
    assert api.publish("stream:prices", key="lamp", expect=1).json["offset"] is None
    assert api.read("stream:prices", from_="latest").lines == []


def test_a_delayed_message_comes_when_it_is_due(api):
    assert api.publish("stream:s", b"never", delay="1h", schedule="x").json == {"delayed": True}
    assert api.publish("stream:s", b"soon", delay="50ms", schedule="x").json == {"delayed": True}
    assert api.read("stream:s", wait="forever").payloads == ["soon"]


def test_failed_and_unknown_differ(api):
    api.ask("call", b"hi", address="queue:q").assert_error(502, "failed")
    api.publish("queue:q", b"hi", timeout="100ms").assert_error(502, "failed", "expired")
    api.broker.subscribe("work", "queue:q", "--", "sh", "-c",
                         'read -r job; case $job in bad) exit 3;;'
                         ' slow) while [ ! -e go ]; do sleep .05; done;; esac;'
                         ' printf "%s\\0" "$job"')
    assert api.ask("call", b"hi", address="queue:q").body == b"hi\0"
    assert api.publish("queue:q", b"hi").json == {}
    api.ask("call", b"bad", address="queue:q").assert_error(502, "failed", "exit 3")
    api.publish("queue:q", b"slow", timeout="1s", expires="1m").assert_error(504, "unknown")
    (api.broker.processes.folder / "go").touch()


def test_a_full_store_fails_a_publish_and_an_undeclared_channel_is_not_found(processes):
    api = Api(processes.broker(*API, "--max-store", "2MiB", "--declared", "stream:s"))
    api.publish("stream:s", bytes(4 << 20)).assert_error(502, "failed", "full")
    assert api.publish("stream:s", b"small").json == {"offset": 0}
    api.publish("stream:typo", b"x").assert_error(404, "not_found", "declares")
    api.read("stream:typo").assert_error(404, "not_found", "declares")
    api.ask("take", address="queue:typo").assert_error(404, "not_found", "declares")


def test_mistakes_are_named(api):
    for name, headers, query, cause in [
        ("publish", {}, {}, "needs `address`"),
        ("publish", {}, {"address": "orders"}, "orders"),
        ("publish", {}, {"address": ["topic:a", "topic:b"]}, "given twice"),
        ("publish", {}, {"address": "topic:a\0b"}, "NUL"),
        ("publish", {}, {"address": b"topic:\xff"}, "UTF-8"),
        ("publish", {}, {"address": "stream:s", "delay": "5"}, "delay"),
        ("publish", {}, {"address": "stream:s", "expect": "1"}, "needs key"),
        ("publish", {}, {"address": "stream:s", "header": "a"}, "NAME=VALUE"),
        ("publish", {}, {"address": "topic:t", "delay": "1s"}, "for streams"),
        ("publish", {"Idempotency-Key": "k"}, {"address": "queue:q"}, "Idempotency-Key"),
        ("publish", {"Content-Encoding": "gzip"}, {"address": "stream:s"}, "Content-Encoding"),
        ("publish", {"Transfer-Encoding": "gzip"}, {"address": "stream:s"}, "Transfer-Encoding"),
        ("call", {}, {"address": "stream:s"}, "only a queue"),
        ("read", {}, {"address": "queue:q"}, "/v1/take"),
        ("read", {}, {"address": "stream:s", "from": "yesterday"}, "yesterday"),
        ("read", {}, {"address": "stream:s", "from": 5}, "past the end"),
        ("read", {}, {"address": "topic:t", "match_key": "a"}, "filters"),
        ("read", {"Last-Event-ID": "7"}, {"address": "stream:s"}, "Last-Event-ID"),
        ("latest", {}, {"address": "stream:s"}, "needs `key`"),
        ("take", {}, {"address": "stream:s"}, "needs `group`"),
        ("take", {}, {"address": "topic:t"}, "/v1/read"),
        ("take", {}, {"address": "queue:q", "group": "g"}, "only a stream"),
        ("ack", {}, {"token": "null"}, "/v1/take"),
    ]:
        api.ask(name, None, headers, **query).assert_error(400, "bad_request", cause)


def test_a_read_gives_what_is_stored_and_ends(api):
    assert api.read("stream:s").lines == []
    succeed(api.broker, "pub", "stream:s", "--json", stdin=json_lines(
        *({"payload": str(n), "key": f"k.{n % 1000}"} for n in range(5000))))
    assert api.read("stream:s", from_=4998).payloads == ["4998", "4999"]
    assert api.read("stream:s", from_=10, limit=2).payloads == ["10", "11"]
    assert api.read("stream:s", match_key=["k.1", "k.2"], from_=3000).payloads == [
        "3001", "3002", "4001", "4002"]
    assert api.read("stream:s", match_type="none").lines == []
    assert api.read("stream:s", from_="end", wait="50ms").lines == []
    assert len(api.read("stream:s").body.splitlines()) == 5000
    waiting = api.read("stream:s", from_=5000, wait="forever")
    api.publish("stream:s", b"next")
    assert waiting.payloads == ["next"]


def test_a_read_tells_of_messages_that_were_trimmed(api):
    succeed(api.broker, "pub", "stream:s", stdin=lines(0, 5))
    succeed(api.broker, "trim", "stream:s", "--to", 3, "--yes")
    wait_for_start(api.broker, "stream:s", 3)
    notice, *rest = api.read("stream:s", from_=1).lines
    assert (notice["error"], notice["count"], len(rest)) == ("lost", 2, 2)


def test_a_topic_is_followed_from_when_the_headers_came(api):
    following, limited = api.read("topic:a.>"), api.read("topic:a.b", limit=2)
    for payload in "xy":
        assert api.publish("topic:a.b", payload).json == {}
        assert following.next_line() == {"address": "topic:a.b", "payload": payload, "attempt": 1}
    assert limited.payloads == ["x", "y"]
    assert api.read("topic:a.b", wait="50ms").lines == []
    assert api.broker.process.stop() == 0
    assert "stopping" in following.next_line()["message"]
    with pytest.raises(http.client.IncompleteRead):
        following.response.read()


def test_events_resume_with_nothing_missed_or_repeated(api):
    succeed(api.broker, "pub", "stream:s", stdin=lines(0, 3))
    events = api.read("stream:s", EVENTS)
    assert [events.next_event()["data"]["payload"] for _ in range(2)] == ["0", "1"]
    events.close()
    api.broker.restart()
    resumed = api.read("stream:s", {**EVENTS, "Last-Event-ID": events.last_id}, from_="end")
    api.publish("stream:s", b"a\nb")
    assert [resumed.next_event()["data"]["payload"] for _ in range(2)] == ["2", "a\nb"]


def test_events_from_the_end_can_resume_before_the_first_one(api):
    succeed(api.broker, "pub", "stream:s", "old")
    place = re.search(r"id: (\S+)", api.read("stream:s", EVENTS, from_="end", wait=0).body.decode())
    api.publish("stream:s", b"meanwhile")
    resumed = api.read("stream:s", {**EVENTS, "Last-Event-ID": place[1]}, from_="end")
    assert resumed.next_event()["data"]["payload"] == "meanwhile"


def test_a_stream_that_was_just_used_stays_removed_until_it_is_used_again(api):
    for _ in range(2):
        assert api.publish("stream:s", b"x").json == {"offset": 0}
        assert api.settle("ack", api.take("stream:s", group="g")).status == 200
        succeed(api.broker, "rm", "stream:s", "--yes")
        assert api.read("topic:t", wait="200ms").lines == []  # time in which to reconnect
        assert b"stream:s" not in succeed(api.broker, "ls")


def test_an_event_id_of_a_removed_stream_gives_a_gap_and_the_whole_new_one(api):
    succeed(api.broker, "pub", "stream:s", stdin=lines(0, 2))
    events = api.read("stream:s", EVENTS, limit=1)
    events.next_event()
    events.close()
    succeed(api.broker, "rm", "stream:s", "--yes")
    succeed(api.broker, "pub", "stream:s", stdin=lines(10, 13))
    resumed = api.read("stream:s", {**EVENTS, "Last-Event-ID": events.last_id})
    notice = resumed.next_event()
    assert (notice["event"], notice["data"]["error"]) == ("notice", "gap")
    assert resumed.next_event()["data"]["payload"] == "10"
