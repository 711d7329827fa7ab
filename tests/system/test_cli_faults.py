"""The commands when a broker, a worker or a subscriber dies or freezes."""

import re
import subprocess

import pytest
from processes import sanitized, wait_until

LINE = b"x" * 1000 + b"\n"
FLOOD = 20_000  # lines: several times what the windows on the way can hold


def reported_lost(sub):
    return sum(map(int, re.findall(r"lost (\d+) ", sub.err)))


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_sub_and_work_carry_on_after_a_restart(processes, end):
    broker = processes.broker(listen="ipc://broker")
    sub = broker.subscribe("sub", "topic:a", "--count", 2)
    worker = broker.subscribe("work", "queue:shout", "--", "tr", "a-z", "A-Z")
    assert broker.run("pub", "topic:a", "before").status == 0
    sub.wait_out("before")
    getattr(broker.process, end)()
    broker.start_again()
    sub.wait_err("subscribed again")
    assert broker.run("pub", "queue:shout", "waits for the worker").status == 0
    assert broker.run("pub", "topic:a", "after").status == 0
    assert broker.run("call", "queue:shout", "hello").out == b"HELLO"
    assert (sub.wait(), sub.out) == (1, b"before\nafter\n")
    assert "gap" in sub.err
    assert worker.stop() == 0


def test_sub_ends_if_the_broker_comes_back_and_refuses_it(processes):
    broker = processes.broker(listen="ipc://broker")
    sub = broker.subscribe("sub", "stream:a", "--group", "g")
    broker.options = ("--declared", "stream:b")
    broker.restart()
    assert sub.wait() == 1
    assert "not among the channels" in sub.err


def test_a_worker_with_nothing_unconfirmed_stops_cleanly_after_its_broker(broker):
    worker = broker.subscribe("work", "queue:a", "--", "cat")
    assert broker.run("call", "queue:a", "m").out == b"m"
    assert broker.run("sub", "queue:a", "--idle", "2s").status == 0
    assert broker.process.stop() == 0
    assert (worker.stop(), worker.err) == (0, "subscribed to queue:a\n")


@pytest.mark.parametrize("source, end, runs", [
    ("queue:a", "stop", [1]), ("queue:a", "kill", [1, 2]),
    ("stream:a --group g", "stop", [1]), ("stream:a --group g", "kill", [1])])
def test_a_job_in_flight_at_a_restart_is_finished(processes, tmp_path, source, end, runs):
    broker = processes.broker("--drain", "100ms")
    script = 'm=$(cat); echo "started $m" >&2; until [ -e go ]; do sleep 0.02; done'
    worker = broker.subscribe("work", *source.split(), "--", "sh", "-c", script)
    pub = broker.start("pub", source.split()[0], "job")
    worker.wait_err("started")
    getattr(broker.process, end)()
    broker.start_again()
    (tmp_path / "go").touch()
    assert pub.wait() == 0
    assert broker.run("pub", source.split()[0], "next").status == 0
    worker.wait_err("started next")
    assert worker.stop() == 0
    assert worker.err.count("started job") in runs


def test_without_its_broker_no_command_waits_for_ever_or_claims_success(processes):
    broker = processes.broker(listen="ipc://broker")
    counting = broker.subscribe("sub", "topic:a", "--count", 5)
    pub = broker.start("pub", "queue:b", "job", "--timeout", "8s")
    pub.wait_err("waiting for a consumer")
    idling = broker.subscribe("sub", "queue:a", "--idle", "4s")
    broker.process.kill()
    assert (idling.wait(), pub.wait(), counting.wait()) == (1, 1, 1)
    assert "no broker" in idling.err
    assert "waiting for a broker" in pub.err and "timed out: no broker" in pub.err
    assert "stopped after 0 of 5" in counting.err


def test_a_message_that_kills_each_worker_alone_runs_out_of_attempts(broker, tmp_path):
    script = 'm=$(cat); echo "$m" >> ran; [ "$m" != poison ] || kill -9 0'
    jobs = ["a", "b", "poison", "c", "d"]
    pub = broker.start("pub", "queue:a", "--deliveries", 3, stdin="\n".join(jobs).encode())
    while pub.status is None:
        worker = broker.start("work", "queue:a", "--", "sh", "-c", script)
        wait_until(lambda: worker.status is not None or pub.status is not None, "an end")
    assert pub.status == 1
    assert "message 3 " in pub.err and "4 of 5 acked" in pub.err
    assert sorted((tmp_path / "ran").read_text().split()) == sorted(jobs + ["poison"] * 2)


@pytest.mark.parametrize("options", [[], ["--patience", "0"]], ids=["default", "never-holds"])
def test_a_frozen_subscriber_is_told_how_many_it_lost(processes, options):
    broker = processes.broker("--link-timeout", "5m")
    frozen = broker.subscribe("sub", "topic:a", "--count", FLOOD, *options)
    healthy = broker.subscribe("sub", "topic:a", "--count", FLOOD, "--patience", "forever")
    frozen.pause()
    assert broker.run("pub", "topic:a", stdin=LINE * FLOOD).status == 0
    assert healthy.wait() == 0
    frozen.resume()
    assert frozen.wait() == 1
    got = frozen.out.count(b"\n")
    assert 0 < got < FLOOD
    assert got + reported_lost(frozen) == FLOOD


def test_a_lossless_subscriber_holds_the_publisher_until_it_thaws(processes):
    broker = processes.broker("--link-timeout", "5m")
    sub = broker.subscribe("sub", "topic:a", "--count", FLOOD, "--patience", "forever",
                           stdout=subprocess.PIPE)
    held = broker.run("pub", "topic:a", "--timeout", "2s", stdin=LINE * FLOOD)
    held.assert_fails(1, "timed out")
    pub = broker.start("pub", "topic:a", stdin=LINE * FLOOD)
    assert sub.popen.stdout.read().count(b"\n") == FLOOD
    assert (sub.wait(), pub.wait()) == (0, 0)


@pytest.mark.skipif(sanitized(), reason="a sanitizer multiplies the memory used")
@pytest.mark.parametrize("line", ["", "x" * 1000], ids=["empty", "long"])
def test_a_flood_at_a_frozen_consumer_takes_bounded_memory(processes, line):
    floods = []  # side by side, since the first two soon stall and leave the cores to the third
    for words in "queue:a", "topic:a --patience forever", "topic:a":
        broker = processes.broker("--link-timeout", "5m")
        sub = broker.subscribe("sub", *words.split(), stdout=subprocess.DEVNULL)
        sub.pause()
        flood = processes.start("yes", line, stdout=subprocess.PIPE)
        pub = broker.start("pub", words.split()[0], stdin=flood.popen.stdout)
        floods.append((broker, sub, pub))
    processes.run("sleep", 2)  # the length of the flood; nothing is being waited for
    for broker, sub, pub in reversed(floods):
        pub.pause()
        sub.resume()
        assert broker.run("pub", "topic:other", "still served").status == 0
        for process in broker.process, pub, sub:
            assert process.peak_memory() < 100e6, process
