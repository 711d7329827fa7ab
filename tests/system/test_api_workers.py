"""The HTTP API's takes and leases, and the manual's workers."""
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from http_api import API, Api
from processes import wait_until
from streams import content, figures, lines, succeed

MANUAL = (Path(__file__).resolve().parents[2] / "docs/guide/http.md").read_text()
GROUP = {"address": "stream:s", "group": "g"}


@pytest.fixture
def api(processes):
    return Api(processes.broker(*API, "--drain", "10ms"))  # or a lease that is left delays the stop


def sample(language, holding):
    return next(code for code in re.findall(rf"```{language}\n(.*?)```", MANUAL, re.S)
                if holding in code)


def await_consumers(broker, address, count):
    wait_until(lambda: address.encode() in succeed(broker, "ls")
               and figures(broker, address)["consumers"] == count, f"{count} consumers")


def test_the_manuals_curl_commands_print_what_it_shows(api, processes):
    def without_time(text):
        return re.sub(r'"time":"[^"]*"', "", text).split()

    for holding in "2 lamps", "import-7":
        commands = sample("sh", holding)
        shown = re.search(r"```json\n(.*?)```", MANUAL[MANUAL.index(commands):], re.S)[1]
        ran = processes.run("sh", "-ec", re.sub(r"^(buskerd|API=).*", "", commands, flags=re.M),
                            env={"API": api.url, "no_proxy": "*"})
        assert without_time(ran.out.decode()) == without_time(shown), ran


def test_the_manuals_shell_worker_answers_calls(api, processes):
    processes.start("sh", "-c", sample("sh", "/v1/take"), env={"API": api.url, "no_proxy": "*"})
    await_consumers(api.broker, "queue:shout", 1)
    for word in "one", "two\n":
        assert succeed(api.broker, "call", "queue:shout", word) == word.upper().encode()


def test_the_manuals_javascript_worker_works_with_nodes_fetch(api, processes):
    (processes.folder / "worker.mjs").write_text(sample("js", "take?"))
    (processes.folder / "client.mjs").write_text("""
        const at = path => `${process.env.API}/v1/${path}?address=stream:orders`;
        const events = await fetch(at("read"), {headers: {Accept: "text/event-stream"}});
        const post = body => fetch(at("publish"), {method: "POST", body});
        for (const body of ["2 lamps", "1 rug"]) console.log(await (await post(body)).json());
        let text = "";
        for await (const piece of events.body)
            if ((text += Buffer.from(piece)).includes("1 rug")) break;
        console.log(text.match(/^data: /gm).length);""")
    worker = processes.start("node", "worker.mjs", env={"API": api.url})
    client = processes.run("node", "client.mjs", env={"API": api.url})
    assert client.out == b"{ offset: 0 }\n{ offset: 1 }\n2\n", client
    worker.wait_out("mailing about 2 lamps\nmailing about 1 rug\n")


def test_nothing_is_prefetched(api):
    succeed(api.broker, "pub", "stream:s", stdin=lines(0, 4))
    assert api.settle("ack", api.take(**GROUP)).json == {}
    held = api.take(**GROUP)
    assert succeed(api.broker, "sub", "stream:s", "-g", "g", "--count", 2) == lines(2, 4)
    assert api.ask("take", wait=0, **GROUP).status == 204
    assert (held["payload"], api.settle("ack", held).status) == ("1", 200)


def test_many_workers_run_each_job_once_and_their_acks_outlive_a_kill(api):
    def work(_):
        job = api.take(**GROUP)
        assert job["attempt"] == 1 and api.settle("ack", job).status == 200
        return int(job["payload"])

    succeed(api.broker, "pub", "stream:s", stdin=lines(0, 101))
    with ThreadPoolExecutor(10) as threads:
        assert sorted(threads.map(work, range(100))) == list(range(100))
    api.broker.restart()
    assert succeed(api.broker, "sub", "stream:s", "-g", "g", "--count", 1) == b"100\n"


def test_a_lease_that_runs_out_spends_an_attempt_and_its_token_is_gone(api):
    succeed(api.broker, "pub", "stream:s", stdin=lines(0, 2))
    kept = api.take(**GROUP)
    dropped = api.take(lease="50ms", **GROUP)
    again = api.take(**GROUP)
    assert (again["payload"], again["attempt"]) == (dropped["payload"], 2)
    for name in "ack", "nack", "extend":
        api.settle(name, dropped).assert_error(410, "gone", "ran out")
    assert api.settle("ack", kept).status == api.settle("ack", again).status == 200
    api.settle("ack", kept).assert_error(410, "gone")


def test_extending_sets_the_leases_length(api):
    succeed(api.broker, "pub", "stream:s", stdin=lines(0, 1))
    job = api.take(**GROUP, lease="1h")
    assert api.settle("extend", job).status == 200
    assert api.settle("extend", job, lease="10ms").status == 200
    assert api.take(**GROUP)["attempt"] == 2


def test_a_nack_retries_postpones_or_gives_up(api):
    succeed(api.broker, "pub", "stream:s", "job")
    options = {**GROUP, "backoff": "1h"}
    assert api.settle("nack", api.take(**options), b"first", delay=0).status == 200
    assert api.settle("nack", api.take(**options), postpone="yes").status == 200
    job = api.take(**options)
    assert job["attempt"] == 2
    api.settle("nack", job, give_up="", delay="1s").assert_error(400, "bad_request", "give_up")
    assert api.settle("nack", job, b"hopeless", give_up="").status == 200
    dead, = api.read("stream:s.dead.g", wait="forever").lines
    assert "hopeless" in dead["headers"].values()


def test_a_queues_producer_hears_the_reply_or_the_reason(api):
    publishing = api.send("publish", b"job", address="queue:q")
    assert api.settle("nack", api.take("queue:q"), b"not an image \xff").status == 200
    publishing.assert_error(502, "failed", "not an image")
    taking = api.send("take", address="queue:r")
    await_consumers(api.broker, "queue:r", 1)
    calling = api.send("call", b"ping", address="queue:r", header="trace=1")
    assert taking.json["headers"] == {"trace": "1"}
    assert api.settle("ack", taking.json, b"\0pong").status == 200
    assert calling.body == b"\0pong"


def test_a_take_whose_client_has_left_spends_no_attempt(api):
    succeed(api.broker, "pub", "stream:s", "before")
    api.settle("ack", api.take(**GROUP))
    leaving = [api.send("take", wait="forever", **GROUP) for _ in range(3)]
    await_consumers(api.broker, "stream:s", 3)
    for each in leaving:
        each.close()
    succeed(api.broker, "pub", "stream:s", "job")
    assert api.take(**GROUP)["attempt"] == 1


def test_a_job_that_could_not_be_sent_spends_no_attempt(api):
    succeed(api.broker, "pub", "stream:s", "--file", "-", stdin=b"x" * (15 << 20))
    leaving = api.ask("take", **GROUP)
    leaving.close()
    assert api.take(**GROUP)["attempt"] == 1


def test_takes_that_were_waiting_cannot_pass_the_bound_on_leased_payloads(processes):
    api = Api(processes.broker(*API, "--max-payload", "1MiB", "--drain", 0))
    takes = [api.send("take", wait="forever", **GROUP) for _ in range(17)]
    await_consumers(api.broker, "stream:s", 17)
    succeed(api.broker, "pub", "stream:s", stdin=lines(0, 17, width=1 << 20))
    assert sorted(take.status for take in takes) == [200] * 16 + [503]
    assert api.settle("ack", next(take.json for take in takes if take.status == 200)).status == 200
    assert api.take(**GROUP)["attempt"] == 1


def test_a_seek_ends_the_leases(api):
    succeed(api.broker, "pub", "stream:s", stdin=lines(0, 2))
    job = api.take(**GROUP)
    succeed(api.broker, "seek", "stream:s", "-g", "g", "--to", "start", "--yes")
    wait_until(lambda: api.settle("extend", job).status == 410, "the end of the lease")
    api.settle("ack", job).assert_error(410, "gone")


def test_a_stopping_broker_lets_leases_be_settled_and_gives_back_the_rest(processes):
    api = Api(processes.broker(*API, "--drain", "1m"))
    succeed(api.broker, "pub", "stream:s", stdin=lines(0, 2))
    done, left = api.take(**GROUP), api.take(**GROUP)
    waiting = api.send("take", wait="forever", **GROUP)
    await_consumers(api.broker, "stream:s", 3)
    api.broker.process.send_signal(signal.SIGTERM)
    waiting.assert_error(503, "unavailable", "stopping")
    api.publish("stream:s", b"late").assert_error(503, "unavailable", "stopping")
    assert api.settle("ack", done).status == 200
    assert api.broker.process.stop() == 0
    api.broker.start_again()
    again = api.take(**GROUP)
    assert (again["payload"], again["attempt"]) == (left["payload"], 1)
    api.settle("ack", left).assert_error(410, "gone")
    assert api.settle("ack", again).status == 200
    assert content(api.broker, "stream:s") == lines(0, 2)


def test_any_node_settles_a_lease_until_its_holder_has_gone(database, processes):
    options = *API, "--store", database.url, "--lease", "3s", "--drain", "10ms"
    holder, other = [Api(processes.broker(*options)) for _ in "ab"]
    succeed(other.broker, "pub", "stream:s", stdin=lines(0, 2))
    first, second = holder.take(**GROUP), holder.take(**GROUP)
    assert other.settle("extend", first).status == other.settle("ack", first).status == 200
    other.settle("ack", first).assert_error(410, "gone")
    publishing = other.send("publish", b"job", address="queue:q")
    assert other.settle("nack", holder.take("queue:q"), b"no good").status == 200
    publishing.assert_error(502, "failed", "no good")
    holder.broker.process.kill()
    wait_until(lambda: other.settle("ack", second).status == 410, "the end of the holder's lease")
    assert other.take(**GROUP)["payload"] == second["payload"]
