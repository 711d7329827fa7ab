"""buskerd's HTTP port, by a plain client. test_console_browser.py has the pages."""

import http.client
import json
import re
import signal
import socket
import subprocess
import sys
import time
from urllib.parse import urlencode

import pytest
from processes import BUILD, BUSKER, BUSKERD, own_memory, sanitized, wait_until

ANY_PORT = ["--http", "127.0.0.1:0"]
ODD = 'stream:<b"é\\&'


@pytest.fixture
def broker(processes):
    return processes.broker(*ANY_PORT)


def fetch(broker, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(broker.console.removeprefix("http://"), timeout=60)
    connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def api(broker, what, **query):
    """The survey and its lists are cached, so this first waits for a fresh survey."""
    now_ms = time.time() * 1000
    if what in ("survey", "channels", "groups"):
        wait_until(lambda: get_json(broker, "survey").get("surveyed", 0) >= now_ms, "a survey")
    return get_json(broker, what, **query)


def get_json(broker, what, **query):
    response = fetch(broker, f"/api/{what}?{urlencode(query)}")
    assert response.status == 200, response.text
    return json.loads(response.text)


def publish(broker, address, *args, **popen):
    assert broker.run("pub", address, *args, **popen).status == 0


def lines(count):
    return "".join(f"m{i}\n" for i in range(count)).encode()


def metrics(broker):
    text = fetch(broker, "/metrics").text
    check = broker.processes.run("promtool", "check", "metrics", stdin=text.encode())
    assert (check.status, check.err) == (0, ""), text
    return {name: float(value) for name, value in re.findall(r"(?m)^busker_(.*) (\S+)$", text)}


def test_it_says_where_it_is_and_serves_only_its_own_files(broker):
    assert re.fullmatch(r"buskerd ready on \S+\nconsole on http://127\.0\.0\.1:[1-9]\d*\n",
                        broker.process.out.decode())
    page = fetch(broker, "/")
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    for name in re.findall(r'(?:src|href)="([^"#]+)"', page.text):
        assert fetch(broker, f"/{name}").status == 200
    assert (fetch(broker, "/", "HEAD").status, fetch(broker, "/healthz").text) == (200, "ok\n")
    for path in "/nothing", "/../console.c", "/pages", "/%ff":
        assert fetch(broker, path).status == 404
    assert broker.process.stop() == 0


def test_its_address_may_be_a_host_name(processes):
    broker = processes.broker("--http", "localhost:0")
    assert re.fullmatch(r"http://127\.0\.0\.1:[1-9]\d*", broker.console)
    assert fetch(broker, "/healthz").text == "ok\n"


def test_strangers_and_writes_are_refused(processes):
    broker = processes.broker(*ANY_PORT, "--http-host", "bus.test")
    own = broker.console.removeprefix("http://")
    for host in own, "localhost:9000", "[::1]:1", "BUS.test":
        assert fetch(broker, "/healthz", Host=host, Origin=f"http://{host}").status == 200
    for path in "/", "/metrics", "/api/survey":
        for host in "other.test", "localhost.other.test", f"{own}.other.test", "192.0.2.1", "":
            assert fetch(broker, path, Host=host).status == 403, host
        for origin in "http://other.test", "null", "http://127.0.0.1:1", f"http://{own}0":
            assert fetch(broker, path, Origin=origin).status == 403, origin
        for method in "POST", "PUT", "DELETE", "OPTIONS":
            assert fetch(broker, path, method, "a=b").status == 405
    assert fetch(broker, "/api/survey", Sec_Fetch_Site="cross-site").status == 403
    assert fetch(broker, "/", Sec_Fetch_Site="cross-site").status == 200


def test_metrics_follow_the_bus(broker):
    publish(broker, ODD, stdin=lines(5))
    assert broker.run("sub", ODD, "--group", "g", "--count", 2).status == 0
    found = metrics(broker)
    label = r'address="stream:<b\"é\\&"'
    assert found["published_messages_total"] == found[f"stream_end_offset{{{label}}}"] == 5
    assert found[f"channel_acked_messages_total{{{label}}}"] == 2
    assert found[f'group_lag_messages{{{label},group="g"}}'] == 3
    assert (found["nodes"], found["nodes_unreachable"]) == (1, 0)


def test_metrics_count_delayed_duplicate_and_expired_messages(broker):
    publish(broker, "stream:s", "old", "--at", "2020-01-01T00:00:00Z", "--expires", "1s")
    publish(broker, "stream:s", "--delay", "1h", stdin=lines(3))
    for _ in range(3):
        publish(broker, "stream:s", "once", "--id", "a")
    assert broker.run("sub", "stream:s", "--group", "g", "--count", 1).out == b"once\n"
    expired = 'group_expired_messages_total{address="stream:s",group="g"}'
    wait_until(lambda: metrics(broker)[expired] == 1, expired)
    found = metrics(broker)
    assert found['stream_delayed_messages{address="stream:s"}'] == 3
    assert found['channel_duplicate_messages_total{address="stream:s"}'] == 2
    assert found["duplicate_messages_total"] == 2


def test_a_wrong_look_up_says_why(broker):
    publish(broker, "stream:plain", "x")
    assert broker.run("retain", "stream:s", "--latest").status == 0
    for path, status, cause in [
        ("latest?address=stream:s&key=k", 404, "has no value"),
        ("latest?address=stream:s", 400, "a key has"),
        ("latest?address=stream:s&key=a%00", 400, "NUL"),
        ("latest?address=stream:plain&key=k", 400, "does not keep"),
        ("latest?key=k", 400, "needs an address"),
        ("scheduled?address=queue:q", 400, "only a stream"),
        ("scheduled?address=stream:absent", 404, "no such stream"),
    ]:
        response = fetch(broker, f"/api/{path}")
        assert response.status == status and cause in response.text, path


@pytest.mark.parametrize("guarded", [False, True], ids=["open", "guarded"])
def test_a_stalled_group_is_explained_and_only_an_open_console_names_the_key(processes, guarded):
    broker = processes.broker(*ANY_PORT, **({"listen": "ipc://b"} if guarded else {}))
    publish(broker, "stream:s", "--key", 'SECRET"\n', stdin=lines(3))
    broker.subscribe("work", "stream:s", "-g", "g", "--ordered", "--backoff", "1h", "--", "false")

    def is_stalled():
        [group] = api(broker, "channel", address="stream:s")[0]["groups"]
        return "next_retry" in group and group["blocked"] == 2

    wait_until(is_stalled, "a failure")
    # Blocked messages are counted at once, but their key is read from the store. Wait for a commit.
    assert broker.run("retain", "stream:s", "--age", "1d").status == 0
    found, labels = metrics(broker), 'address="stream:s",group="g"'
    assert [found[f"group_{state}_messages{{{labels}}}"]
            for state in ("held", "retrying", "blocked")] == [0, 1, 2]
    assert (found[f"group_next_retry_timestamp_seconds{{{labels}}}"] >=
            found[f"group_oldest_timestamp_seconds{{{labels}}}"] + 3599)
    assert (rf'group_blocking_key_info{{{labels},key="SECRET\" "}}' in found) != guarded
    api(broker, "survey")
    for path in "metrics", "api/groups", "api/channel":
        assert ("SECRET" in fetch(broker, f"/{path}?address=stream:s").text) != guarded


@pytest.mark.parametrize("limit", [["--max-store", "2MB"], ["--min-free", "1000TB"]], ids=str)
def test_a_full_store_and_its_failed_publishes_show_everywhere(processes, limit):
    broker = processes.broker(*ANY_PORT)
    publish(broker, "stream:s", "m")
    assert (metrics(broker)["store_full"], metrics(broker)["failed_publishes_total"]) == (0, 0)
    assert not re.search(b"FULL|FAILED", broker.run("ls").out)
    broker.options += tuple(limit)
    broker.restart(signal.SIGTERM)
    assert any(broker.run("pub", "stream:s", stdin=b"x" * 200_000).status for _ in range(20))
    wait_until(lambda: not api(broker, "survey")["sums"]["producers"], "the producer to leave")
    found = metrics(broker)
    failed = found['channel_failed_publishes_total{address="stream:s"}']
    assert found["failed_publishes_total"] == failed > 0
    assert found["store_full"] == 1 and found["store_size_bytes"] > 0
    assert "--min-free" in limit or found["store_limit_bytes"] <= 2e6
    survey = api(broker, "survey")
    assert survey["store"]["full"] and survey["nodes"][0]["totals"]["failed_publishes"] == failed
    ls = broker.run("ls")
    assert ls.status == 0 and "the store is full" in ls.err
    row = dict(zip(*map(str.split, ls.out.decode().splitlines())))
    assert (row["FULL"], int(row["FAILED"])) == ("yes", failed)


def test_a_stream_is_read_in_pages_and_left_as_it_was(broker):
    def page(**query):
        found = api(broker, "messages", address=ODD, **query)["messages"]
        assert all(each["payload"]["text"] == f"m{each['offset']}" for each in found)
        return [each["offset"] for each in found]

    def state():
        return [each["address"] for each in api(broker, "channels")["rows"]], api(broker, "groups")

    publish(broker, ODD, stdin=lines(50))
    assert broker.run("sub", ODD, "--group", "g", "--count", 2).status == 0
    wait_until(lambda: not api(broker, "survey")["sums"]["consumers"], "the consumer to leave")
    before = state()
    assert page() == list(range(30, 50))
    for place, offsets in [(45, range(45, 50)), (50, []), (10 ** 15, []),
                           ("2001-01-01T00:00:00Z", range(20)), ("2200-01-01T00:00:00Z", [])]:
        assert page(**{"from": place}) == list(offsets)
    for query, status, cause in [
            ({"address": "stream:absent"}, 404, "stream:absent"), ({}, 400, "address"),
            ({"address": "queue:jobs"}, 400, "only a stream"), ({"address": "a b"}, 400, "a b"),
            ({"address": ODD + "\0x"}, 400, "NUL"),
            ({"address": ODD, "from": "-1"}, 400, "offset")]:
        response = fetch(broker, f"/api/messages?{urlencode(query)}")
        assert response.status == status and cause in response.text, query
    assert state() == before
    assert broker.run("sub", ODD, "--group", "g", "--count", 1).out == b"m2\n"


@pytest.mark.parametrize("guard, reason", [("keys", "requires keys"), ("ipc", "ipc://")])
def test_a_guarded_broker_shows_nothing_of_its_messages(processes, guard, reason):
    assert processes.run(BUSKER, "keygen", "k").status == 0
    own = ["--key", "k", "--server-key", "k"] if guard == "keys" else []
    broker = (processes.broker(*ANY_PORT, "--key", "k", "--allow", "k") if own else
              processes.broker(*ANY_PORT, listen="ipc://b"))
    assert broker.run(*own, "pub", "stream:s", "SECRET", "--key", "SECRET", "--type", "SECRET",
                      "--header", "SECRET=SECRET").status == 0
    assert broker.run(*own, "retain", "stream:s", "--latest").status == 0
    assert broker.run(*own, "pub", "stream:s", "x", "--delay", "1h", "--id", "SECRET").status == 0
    assert broker.run(*own, "sub", "stream:s", "--group", "g", "--count", 1,
                      "--match-key", "SECRET", "--match-type", "SECRET").status == 0
    for path in "messages", "latest", "scheduled":
        refusal = fetch(broker, f"/api/{path}?address=stream:s&key=SECRET")
        assert refusal.status == 403 and reason in refusal.text and "SECRET" not in refusal.text
    assert reason in api(broker, "survey")["broker"]["withheld"]
    for path in ("metrics", "api/survey", "api/channels", "api/groups", "api/channel", "api/actors",
                 "api/projections"):
        response = fetch(broker, f"/{path}?address=stream:s")
        assert response.status == 200 and "SECRET" not in response.text
    assert metrics(broker)['stream_end_offset{address="stream:s"}'] == 1


def test_a_socket_beside_an_open_port_withholds_nothing(processes):
    broker = processes.broker(*ANY_PORT, "--listen", "tcp://127.0.0.1:0", listen="ipc://b")
    publish(broker, "stream:s", "shown")
    assert "shown" == api(broker, "messages", address="stream:s")["messages"][0]["payload"]["text"]


def test_large_and_binary_payloads_are_cut_to_an_excerpt(broker):
    for payload in ("€" * 200000).encode(), b"\xff\0", b"", b"a\0b":
        publish(broker, "stream:s", "--file", "-", stdin=payload)
    page = api(broker, "messages", address="stream:s")
    assert [each["payload"] for each in page["messages"]] == [
        {"text": "€" * 1365, "size": 600000, "shown": 4095}, {"hex": "ff00", "size": 2, "shown": 2},
        {"text": "", "size": 0, "shown": 0}, {"text": "a\0b", "size": 3, "shown": 3}]


def test_the_last_headers_of_a_message_are_shown(broker):
    publish(broker, "stream:s", "m", *(f"--header=h{n}=é{n}" for n in range(40)))
    [message] = api(broker, "messages", address="stream:s")["messages"]
    assert message["header_count"] == 40
    assert [(each["name"]["text"], each["value"]["text"]) for each in message["headers"]] == [
        (f"h{n}", f"é{n}") for n in range(8, 40)]


def test_a_channel_is_shown_with_its_clients(broker):
    publish(broker, "stream:other", "m")
    publish(broker, ODD, "m")
    broker.subscribe("work", ODD, "--group", "g", "--", "sleep", 600)
    broker.start("pub", ODD, stdin=subprocess.PIPE)

    def clients():
        return sorted((each["role"], each.get("group"), each["held"])
                      for each in api(broker, "channel", address=ODD)[0]["clients"]["rows"])

    wait_until(lambda: clients() == [("consumer", "g", 1), ("producer", None, 0)], "both clients")
    [channel] = api(broker, "channel", address=ODD)
    assert (channel["address"], [each["name"] for each in channel["groups"]]) == (ODD, ["g"])
    held = api(broker, "channel", address=ODD, sort="held", order="down", limit=1)[0]["clients"]
    assert (held["matched"], [each["role"] for each in held["rows"]]) == (2, ["consumer"])
    for query, status, cause in ("", 400, "an address"), ("address=queue:no", 404, "queue:no"):
        response = fetch(broker, f"/api/channel?{query}")
        assert response.status == status and cause in response.text, query


def test_the_console_and_the_command_line_give_the_same_json(broker):
    def without_rates(channel):
        return {name: value for name, value in channel.items() if name != "per_second"}

    publish(broker, "stream:s", stdin=lines(3))
    assert broker.run("sub", "stream:s", "--group", "g", "--count", 1).status == 0
    wait_until(lambda: not any(api(broker, "survey")["sums"][each]
                               for each in ("producers", "consumers")), "the clients to leave")
    [listed], [group] = (api(broker, what)["rows"] for what in ("channels", "groups"))
    assert (group.pop("address"), group["backlog"]) == ("stream:s", 2)
    assert (without_rates({**listed, "groups": [group]}) ==
            without_rates(json.loads(broker.run("ls", "--json").out)))


def test_actors_are_listed_with_their_parents(broker):
    [node] = api(broker, "survey")["nodes"]
    actors = {each["pid"]: each for each in api(broker, "actors")}
    [router] = [each for each in actors.values() if each.get("name") == "busker.bus"]
    assert router["pid"].startswith(node["id"] + ".") and router["parent"] in actors
    assert all(each["type"] and each["queued"] >= 0 for each in actors.values())


def test_a_list_is_searched_sorted_and_paged_as_a_whole(processes):
    def addresses(**query):
        return [each["address"] for each in get_json(broker, "channels", **query)["rows"]]

    broker = processes.broker(*ANY_PORT, "--partitions", 1024)
    publish(broker, "stream:Straße", stdin=lines(2))
    assert broker.run("sub", "stream:Straße", "--group", "Été", "--count", 1).status == 0
    assert api(broker, "survey")["sums"]["channels"] == 1025
    assert addresses() == addresses(internal="used") == ["stream:Straße"]
    assert addresses(internal="yes", sort="backlog", order="down", limit=1) == ["stream:Straße"]
    pages = [addresses(internal="yes", skip=skip, limit=500) for skip in (0, 500, 1000, 10 ** 9)]
    assert len(set(sum(pages, []))) == 1025 and pages[2] == pages[3]
    assert addresses(match="SPACES.1023") == ["stream:@spaces.1023"]
    for match in " STRASSE\u00a0", "e\u0301te\u0301", "été straße":
        assert addresses(match=match) == ["stream:Straße"]
    assert addresses(match="été spaces") == addresses(match=b"\xff") == []
    for query, cause in [("sort=colour", "colour"), ("order=x", "up or down"), ("skip=-1", "skip"),
                         ("limit=0", "1 to 500"), ("limit=501", "1 to 500")]:
        response = fetch(broker, f"/api/groups?{query}")
        assert response.status == 400 and cause in response.text, query


def test_health_fails_while_it_stops(processes, tmp_path):
    broker = processes.broker(*ANY_PORT, "--drain", "1h")
    job = "echo started >&2; until [ -e go ]; do sleep 0.02; done"
    worker = broker.subscribe("work", "queue:a", "--", "sh", "-c", job)
    broker.start("call", "queue:a", "m")
    worker.wait_err("started")
    broker.process.send_signal(signal.SIGTERM)
    broker.process.wait_err("draining")
    response = fetch(broker, "/healthz")
    assert (response.status, response.text) == (503, "the broker is stopping\n")
    (tmp_path / "go").touch()
    assert broker.process.wait() == 0


def test_a_cluster_shows_its_projections_and_the_loss_of_its_store(processes, postgres, database):
    broker = processes.broker(*ANY_PORT, "--store", database.url, "--name", "a")
    bank = processes.start(BUILD / "tests/programs/bank_node", database.url, 2, 10)
    bank.wait_out("10 10\n$")
    wait_until(lambda: sum(each.get("offset", 0) for each in api(broker, "projections"))
               == 10, "the projection's offsets")
    found = metrics(broker)
    assert found["nodes"] == 2
    assert [lag for name, lag in found.items() if name.startswith("projection_lag")] == [0, 0]
    assert bank.stop() == 0
    assert fetch(broker, "/healthz").status == 200
    postgres.stop()
    response = fetch(broker, "/healthz")
    assert response.status == 503 and "the store cannot be read" in response.text
    postgres.start()
    wait_until(lambda: fetch(broker, "/healthz").status == 200, "health")


def test_a_node_that_died_is_listed_until_it_is_back_and_one_that_left_is_not(processes, database):
    def start(name):
        return processes.broker(*ANY_PORT, "--store", database.url, "--name", name, "--lease", "1s")

    def wait_for_nodes(**lapsed):
        wait_until(lambda: sorted((each["name"], "lapsed" in each) for each in
                                  api(a, "survey")["nodes"]) == sorted(lapsed.items()), lapsed)

    b = start("b")
    b.process.kill()
    wait_until(lambda: database.sql("select bool_and(expires < now()) from busker.members") == "t",
               "its lease to run out")
    a = start("a")
    wait_for_nodes(a=False, b=True)
    listed = [json.loads(line) for line in a.run("nodes", "--json").out.splitlines()]
    assert [(each["name"], each.get("error")) for each in listed] == [
        ("a", None), ("b", "its lease ran out")]
    assert metrics(a).items() >= {"nodes": 1, "nodes_unreachable": 0, "nodes_down": 1}.items()
    b.start_again()
    wait_for_nodes(a=False, b=False)
    assert metrics(a).items() >= {"nodes": 2, "nodes_down": 0}.items()
    assert b.process.stop() == 0
    wait_for_nodes(a=False)


def test_a_guarded_console_withholds_a_projectors_error(processes, database):
    guarded = processes.broker(*ANY_PORT, "--store", database.url, listen="ipc://b")
    plain = processes.broker(*ANY_PORT, "--store", database.url)
    processes.start(BUILD / "tests/programs/bank_node", database.url, 1, 1, "SECRET")

    def error_on(broker):
        return [each["error"] for each in api(broker, "projections") if each["state"] == "stuck"]

    assert wait_until(lambda: error_on(plain), "a failure") == ["SECRET"]
    assert wait_until(lambda: error_on(guarded), "a failure") == [
        "`busker projections` shows why"]


def test_a_nodes_own_counters_are_served_while_its_database_is_away(processes, postgres, database):
    broker = processes.broker(*ANY_PORT, "--store", database.url, "--lease", "1s")
    publish(broker, "stream:s", stdin=lines(3))
    assert metrics(broker)["scrape_complete"] == 1
    postgres.stop()
    try:
        broker.process.wait_err("lease has lapsed")
        found, listed = metrics(broker), broker.run("nodes", "--json")
    finally:
        postgres.start()
    assert json.loads(listed.out)["asked"] and "nodes that are down are missing" in listed.err
    assert (found["scrape_complete"], found["published_messages_total"]) == (0, 3)
    assert not [name for name in found if "address" in name]
    wait_until(lambda: metrics(broker)["scrape_complete"], "the rest")


@pytest.mark.parametrize("args, cause", [
    (["--http", "7461"], "'7461' is neither HOST:PORT nor off"),
    (["--http", "127.0.0.1:65536"], "65536"),
    (["--http", "http://127.0.0.1:0"], "HOST:PORT"),
    (["--http-host", "http://bus.test"], "no scheme or port"),
])
def test_wrong_usage_gets_one_line(processes, args, cause):
    processes.run(BUSKERD, "--listen", "ipc://unused", *args).assert_fails(2, cause)


def test_a_port_that_was_asked_for_and_is_busy_is_an_error(processes, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = "127.0.0.1:%d" % taken.getsockname()[1]
        buskerd = processes.run(BUSKERD, "--listen", "ipc://b", "--http", address)
    buskerd.assert_fails(1, address, "in use")
    assert not (tmp_path / "busker-data").exists()


@pytest.fixture
def apart(processes):
    """Starts brokers in a network of their own, where they may take any port."""
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("cannot make a network namespace")
    holder = processes.start("unshare", "--net", "sh", "-c",
                             "ip link set lo up; echo in; exec sleep 600")
    holder.wait_out("in")
    return lambda *args: processes.start("nsenter", f"--net=/proc/{holder.pid}/ns/net", BUSKERD,
                                         "--listen", "tcp://127.0.0.1:0", *args)


def test_a_busy_default_port_is_only_a_warning(apart):
    apart("--data", "first").wait_out("console on http://127.0.0.1:7461\n")
    second = apart("--data", "second")
    second.wait_out("buskerd ready")
    assert re.search(r"warning: .*127\.0\.0\.1:7461.*in use", second.err)
    assert b"console" not in second.out


def test_off_loopback_it_needs_a_setting(apart, tmp_path):
    apart("--http", "*:0").assert_fails(2, "not loopback", "--http-insecure")
    (tmp_path / "b.ini").write_text("http = 0.0.0.0:0\n")
    apart("--config", "b.ini").assert_fails(2, "b.ini:1: ", "--http-insecure")
    (tmp_path / "b.ini").write_text("http = 0.0.0.0:0\nhttp-insecure = yes\n")
    apart("--config", "b.ini").wait_out(r"console on http://0\.0\.0\.0:[1-9]")


GET = """import http.client, sys
connection = http.client.HTTPConnection("127.0.0.1:7461")
connection.request("GET", sys.argv[1])
response = connection.getresponse()
print(response.status, response.read().decode())"""


def test_off_loopback_it_serves_metrics_and_no_messages(apart, processes):
    broker = apart("--http", "*:7461", "--http-insecure")
    url = broker.wait_out(r"ready on (\S+)\nconsole on")[1]

    def inside(*argv):
        process = processes.run("nsenter", f"--net=/proc/{broker.pid}/ns/net", *argv)
        assert process.status == 0, process
        return process.out.decode()

    inside(BUSKER, "-s", url, "pub", "stream:s", "SECRET")
    assert re.fullmatch("403 .*not on loopback.*\n\n",
                        inside(sys.executable, "-c", GET, "/api/messages?address=stream:s"))
    assert 'end_offset{address="stream:s"} 1' in inside(sys.executable, "-c", GET, "/metrics")


@pytest.mark.skipif(sanitized(), reason="a sanitizer multiplies the memory used")
def test_a_broker_that_is_scraped_stays_small(broker):
    for _ in range(200):
        assert fetch(broker, "/metrics").status == fetch(broker, "/healthz").status == 200
    # About 3 MB when idle. Each thread that reads the store adds a little, and load starts more.
    assert own_memory(broker.process.pid) < 5.5e6


def test_a_stream_is_read_while_clients_use_every_channel(processes):
    broker = processes.broker(*ANY_PORT, "--max-channels", 1)
    streams = [f"stream:s{n}" for n in range(10)]
    for address in streams:
        wait_until(lambda: not broker.run("pub", address, "m").status, "the last one to be idle")
    wait_until(lambda: not api(broker, "survey")["sums"]["producers"], "the producer to leave")
    holder = broker.subscribe("sub", "queue:busy")
    for address in streams:
        found = api(broker, "messages", address=address, **{"from": "2020-01-01T00:00:00Z"})
        assert [each["payload"]["text"] for each in found["messages"]] == ["m"]
    for address in streams[0], streams[-1]:  # only the last is still loaded
        broker.run("sub", address, "--count", 1).assert_fails(1, "the limit of 1 ")
        api(broker, "messages", address=streams[-1])
    holder.stop()
    wait_until(lambda: not broker.run("pub", streams[-1], "m").status, "the queue to end")
