"""Who may use the HTTP API, and what a client can cost it."""
import http.client
import json
import os
import signal
import subprocess

import pytest
from http_api import API, EVENTS, JSON_LINES, Api, access, json_lines
from processes import BUSKER, BUSKERD, sanitized, wait_until
from streams import figures, lines, objects, succeed


def start(processes, config, *options, **more):
    (processes.folder / "b.ini").write_text(config)
    return processes.broker(*API, "--config", "b.ini", "--drain", "10ms", *options, **more)


def reload(broker, config):
    count = broker.process.err.count("reloaded")
    (broker.processes.folder / "b.ini").write_text(config)
    broker.process.send_signal(signal.SIGHUP)
    wait_until(lambda: broker.process.err.count("reloaded") > count, "the reload")


def test_a_new_token_has_its_sections_rights_and_name(processes):
    token, line = processes.run(BUSKER, "token").out.decode().splitlines()
    assert token not in processes.run(BUSKER, "token").out.decode()
    broker = start(processes, f"[access pump]\n{line}\npublish = stream:r topic:t\n"
                              "own_keys = stream:r\nconsume = stream:to.$name\n")
    api = Api(broker, token)
    assert api.publish("stream:r", b"1", key="pump.speed").json == {"offset": 0}
    stored, = objects(succeed(broker, "sub", "stream:r", "--json", "--count", 1))
    assert stored["sender"] == "pump"
    assert api.read("stream:to.pump").lines == []
    api.publish("stream:x").assert_error(403, "forbidden", "pump lacks the right 'publish'")
    api.publish("stream:r", key="fan").assert_error(403, "forbidden", "own name")
    api.publish("stream:r", json_lines({"payload": "a"}, {"payload": "b", "key": "fan"}),
                JSON_LINES).assert_error(403, "forbidden", "own name")
    api.ask("call", address="queue:q").assert_error(403, "forbidden", "'publish'")
    for name, query in ("read", {}), ("latest", {"key": "k"}), ("take", {"group": "g"}):
        api.ask(name, address="stream:r", **query).assert_error(403, "forbidden", "'consume'")
    assert figures(broker, "stream:r")["end"] == 1
    for stranger in Api(broker), Api(broker, token + "0"), Api(broker, line.split()[-1]):
        refusal = stranger.publish("stream:r")
        refusal.assert_error(401, "unauthorized", "token")
        assert refusal.response.getheader("WWW-Authenticate") == "Bearer"


def test_ids_senders_and_leases_belong_to_the_tokens_name(processes):
    rights = {"publish": "stream:s topic:t", "consume": "stream:s topic:t"}
    broker = start(processes, access("ann", "A", **rights) + access("bob", "B", **rights))
    ann, bob = Api(broker, "A"), Api(broker, "B")
    heard = ann.read("topic:t", limit=2)
    for offset, api in enumerate([ann, bob]):
        assert api.publish("stream:s", b"", {"Idempotency-Key": "1"}).json == {"offset": offset}
        api.publish("topic:t")
    assert [each["sender"] for each in heard.lines] == ["ann", "bob"]
    job = ann.take("stream:s", group="g")
    bob.settle("ack", job).assert_error(403, "forbidden", "another name")
    assert ann.settle("ack", job).status == 200


def test_a_reload_ends_what_a_revoked_token_has_open_and_nothing_else(processes):
    rights = {"publish": "stream:s", "consume": "stream:s"}
    broker = start(processes, access("ann", "A", **rights) + access("bob", "B", **rights))
    ann, bob = Api(broker, "A"), Api(broker, "B")
    ann.publish("stream:s", b"job")
    ann.take("stream:s", group="g", lease="1h")
    reading = {api: api.read("stream:s", EVENTS, from_="end") for api in (ann, bob)}
    reload(broker, access("bob", "B", **rights))
    assert "revoked" in reading[ann].next_event()["data"]["message"]
    ann.publish("stream:s").assert_error(401, "unauthorized", "revoked")
    assert bob.take("stream:s", group="g")["attempt"] == 1
    bob.publish("stream:s", b"more")
    assert reading[bob].next_event()["data"]["payload"] == "more"
    reload(broker, "")
    Api(broker).read("stream:s").assert_error(401, "unauthorized", "needs a token")


def begin(api, name, **query):
    """A request that has been admitted, and lacks one byte of its body."""
    answer = api.send(name, None, {"Content-Length": "1", "Expect": "100-continue"}, **query)
    assert answer.connection.sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    return answer


def test_a_token_that_is_revoked_while_a_body_comes_gets_nothing(processes):
    ann = Api(start(processes, access("ann", "A", publish="stream:s", consume="stream:s")), "A")
    ann.publish("stream:s", b"secret")
    begun = [begin(ann, name, address="stream:s", **query) for name, query in [
        ("read", {}), ("take", {"group": "g"}), ("latest", {"key": "k"}), ("publish", {})]]
    reload(ann.broker, "")
    for each in begun:
        each.connection.send(b"x")
        each.assert_error(403, "forbidden", "revoked")


def test_a_first_token_shuts_out_those_who_have_none(processes):
    api = Api(start(processes, ""))
    api.publish("stream:s", b"job")
    api.take("stream:s", group="g", lease="1h")
    following, publishing = api.read("topic:t"), begin(api, "publish", address="stream:s")
    reload(api.broker, access("ann", "A", consume="stream:s"))
    assert "needs a token" in following.next_line()["message"]
    assert Api(api.broker, "A").take("stream:s", group="g", wait="10s")["attempt"] == 1
    publishing.connection.send(b"x")
    publishing.assert_error(403, "forbidden", "needs a token")


def test_a_broker_with_keys_or_only_ipc_demands_a_token(processes):
    for name in "broker", "client":
        processes.run(BUSKER, "keygen", name)
    for broker in (processes.broker(*API, "--key", "broker", "--allow", "client"),
                   processes.broker(*API, "--api-insecure", listen="ipc://bus")):
        Api(broker, "any").read("stream:s").assert_error(401, "unauthorized", "needs a token")
        broker.process.wait_err("refuses every request")


def test_a_token_signs_in_to_the_console(processes):
    broker = start(processes, access("ann", "A", publish="stream:>", consume="stream:mine"),
                   "--http", "127.0.0.1:0", listen="ipc://bus")

    def get(path, token=None, **headers):
        connection = http.client.HTTPConnection(broker.console.removeprefix("http://"))
        connection.request("GET", path, headers=Api(broker, token).headers | headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()

    for stream in "mine", "other":
        Api(broker, "A").publish(f"stream:{stream}", b"secret", key="k")
    assert json.loads(get("/api/caller", "A")[1]) == {"tokens": True, "name": "ann"}
    assert "secret" in get("/api/messages?address=stream:mine", "A")[1]
    for path in "messages?", "latest?key=k&", "scheduled?":
        assert get(f"/api/{path}address=stream:mine")[0] == 403
        assert get(f"/api/{path}address=stream:mine", "B")[0] == 401
        assert get(f"/api/{path}address=stream:other", "A") == (
            403, "ann lacks the right 'consume' for stream:other\n")

    of_a_proxy = {"Authorization": "Basic QQ=="}  # which counts as no token
    assert get("/api/caller", **of_a_proxy) == get("/api/caller")
    assert get("/api/messages?address=stream:mine", **of_a_proxy)[0] == 403


@pytest.mark.parametrize("config, cause", [
    ("[access a]\ntoken = busker_" + "5" * 64, "b.ini:2: token: that is the token itself"),
    ("[access a]\ntoken = sha256:12", "b.ini:2: token: expected sha256:"),
    (access("a", "A") + access("b", "A", publish="topic:t"), "b.ini:4: the token is in [access a]"),
    ("api = 0.0.0.0:0", "b.ini:1: 0.0.0.0:0 is not loopback, so the API needs a token in an"),
    ("api = 0.0.0.0:0\n" + access("a", "A"), "needs --api-cert and --api-key, or --api-insecure"),
    ("api = 0.0.0.0:0\napi-cert = b.ini\napi-key = b.ini", "needs a token in an [access] section,"),
    ("api = 127.0.0.1:0\napi-cert = b.ini", "both --api-cert and --api-key"),
    ("api = 127.0.0.1:0\napi-cert = b.ini\napi-key = b.ini", "b.ini is not in PEM form"),
], ids=range(8))
def test_unsafe_or_mistaken_settings_are_refused(processes, config, cause):
    (processes.folder / "b.ini").write_text(config + "\n")
    check = processes.run(BUSKERD, "check", "--config", "b.ini")
    check.assert_fails(2, cause)
    assert "555" not in check.err


def test_it_serves_tls(processes):
    for name in "right", "wrong":
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                        "ec_paramgen_curve:prime256v1", "-nodes", "-subj", "/CN=busker", "-addext",
                        "subjectAltName=IP:127.0.0.1", "-keyout", f"{name}.key",
                        "-out", f"{name}.pem"],
                       cwd=processes.folder, check=True, capture_output=True)
    rights = access("ann", "A", publish="stream:s", consume="stream:s")
    api = Api(start(processes, "api-cert = right.pem\napi-key = right.key\n" + rights))
    assert api.url.startswith("https://")

    def curl(path, *options):
        return processes.run("curl", "--noproxy", "*", "--cacert", "right.pem", "-H",
                             "Authorization: Bearer A", f"{api.url}/v1/{path}", *options).out

    (processes.folder / "big").write_bytes(b"x" * 3_000_000)
    assert curl("publish?address=stream:s", "--data-binary", "@big") == b'{"offset":0}\n'
    assert len(json.loads(curl("read?address=stream:s"))["payload"]) == 3_000_000
    processes.run(BUSKERD, "--listen", "ipc://bus", *API, "--api-cert", "right.pem", "--api-key",
                  "wrong.key").assert_fails(1, "with that certificate and key")


def test_other_sites_pages_cannot_use_it(processes):
    api = Api(processes.broker(*API, "--http-host", "bus.example"))
    for headers in [{"Origin": "http://evil.example"}, {"Origin": "null"},
                    {"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "cross-site"},
                    {"Sec-Fetch-Site": "same-site"}, {"Host": "evil.example"}]:
        for answer in api.publish("stream:s", b"x", headers), api.read("stream:s", headers):
            answer.assert_error(403, "forbidden")
            assert not answer.response.getheader("Access-Control-Allow-Origin")
    assert api.publish("stream:s", b"x", {"Host": "bus.example"}).json == {"offset": 0}


def test_a_body_past_the_limit_is_refused_before_it_is_read(processes):
    api = Api(processes.broker(*API, "--max-payload", "2MiB"))
    assert api.publish("stream:s", bytes(2 << 20)).status == 200
    declared = {"Content-Length": str((2 << 20) + 1)}
    api.ask("publish", None, declared, address="stream:s").assert_error(413, "too_big", "2MiB")
    api.publish("stream:s", iter([bytes(1 << 20)] * 3)).assert_error(413, "too_big", "2MiB")
    with pytest.raises(ConnectionError):
        api.publish("stream:s", iter([bytes(1 << 20)] * 1000))
    api.publish("stream:s", b'{"payload":""}\n' * 100_001, JSON_LINES).assert_error(413, "too_big")
    assert figures(api.broker, "stream:s")["end"] == 1


def test_slow_and_idle_clients_hold_little_memory_and_no_thread(processes):
    api = Api(processes.broker(*API, "--blocking-threads", 2))
    process = api.broker.process
    succeed(api.broker, "pub", "stream:s", stdin=lines(0, 50_000, width=1000))
    api.read("stream:s", limit=1).close()
    memory, threads = process.peak_memory(), len(os.listdir(f"/proc/{process.pid}/task"))
    idle = [api.socket() for _ in range(200)]
    stalled = [api.read("stream:s") for _ in range(10)]
    waiting = [api.read("topic:t", EVENTS) for _ in range(100)]
    assert api.read("stream:s", from_=49_000).body.count(b"\n") == 1000
    assert api.publish("topic:t", b"hello").status == 200
    assert {each.next_event()["data"]["payload"] for each in waiting} == {"hello"}
    assert len(os.listdir(f"/proc/{process.pid}/task")) < threads + 10
    assert sanitized() or process.peak_memory() < memory + (100 << 20)
    assert stalled[0].body.count(b"\n") == 50_000
    for each in idle + stalled + waiting:
        each.close()


def test_jobs_that_outlive_their_requests_hold_bounded_memory(processes):
    api = Api(processes.broker(*API))
    jobs = []
    for n in range(9):
        api.ask("call", address=f"queue:{n}").assert_error(502, "failed")  # the queue is open
        jobs.append(api.send("publish", bytes(15 << 20), address=f"queue:{n}", timeout="1ms",
                             expires="1h"))
    assert {each.status for each in jobs} == {504}
    api.publish("queue:more", timeout="1ms").assert_error(503, "unavailable", "too large in all")
    assert api.publish("stream:s").status == 200
    succeed(api.broker, "sub", "queue:0", "--count", 1)
    wait_until(lambda: api.publish("queue:more", timeout="1ms").status == 502, "room for a job")


def test_unfinished_uploads_hold_bounded_memory_and_shut_out_no_small_request(processes):
    api = Api(processes.broker(*API))
    piece = bytes(15 << 20)
    headers = {"Content-Length": str(len(piece) + 1)}
    uploads = [api.send("publish", piece, headers, address="topic:t") for _ in range(12)]
    assert api.publish("topic:t", b"small").status == 200
    for each in uploads:
        each.connection.send(b"x")
    assert {each.status for each in uploads} == {200, 503}
    assert api.publish("topic:t", piece).status == 200
