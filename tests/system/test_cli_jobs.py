"""The jobs of `busker work`: what they are told, how they end, and that they run once."""

import base64
import json
import os
import resource
import signal
from pathlib import Path

import pytest
from processes import BUSKER, sanitized, wait_until
from relay import DOWN, UP, Relay
from streams import next_of, objects, succeed

AWAIT_GO = "until [ -e go ]; do sleep 0.02; done"
GATED = f'echo "started $(cat)" >&2; {AWAIT_GO}'
# Starts a child, a grandchild, and an orphan in a session of its own. Each prints its id.
FAMILY = """
sleep 60 & echo "pid $!" >&2
sh -c 'sleep 60 & echo "pid $!" >&2; wait' &
(setsid sleep 60 & echo "pid $!" >&2)
echo "pid $$" >&2
"""
QUEUE, GROUP = ["queue:a"], ["stream:a", "--group", "g"]
both_kinds = pytest.mark.parametrize("source", [QUEUE, GROUP], ids=["queue", "group"])


def await_family(worker):
    """The ids of FAMILY's processes."""
    worker.wait_for(lambda: worker.err.count("pid ") == 4, "the job's processes")
    return [int(line[4:]) for line in worker.err.splitlines() if line.startswith("pid ")]


def running(pids):
    return [pid for pid in pids if Path(f"/proc/{pid}").exists()]


def take_one(broker, source):
    [message] = objects(succeed(broker, "sub", *source, "--count", 1, "--json"))
    return message["payload"], message["attempt"]


def variables_of(broker, message, source=GROUP, **popen):
    """The BUSKER_* variables that the job of a message gets, less the prefix."""
    worker = broker.subscribe("work", *source, "--", "sh", "-c",
                              "cat /proc/$$/environ > env; echo written >&2", **popen)
    succeed(broker, "pub", source[0], "--json",
            stdin=json.dumps({"payload": "", **message}).encode())
    worker.wait_err("written")
    assert worker.stop() == 0
    pairs = [each.removeprefix(b"BUSKER_").split(b"=", 1)
             for each in (broker.processes.folder / "env").read_bytes().split(b"\0")
             if each.startswith(b"BUSKER_")]
    assert len(dict(pairs)) == len(pairs)
    return {name.decode(): value for name, value in pairs
            if "BUSKER_" + name.decode() not in os.environ or name == b"URL"}


def test_a_job_is_told_of_its_message_and_of_no_other(broker):
    stale = {f"BUSKER_{name}": "stale" for name in (
        "ADDRESS", "KEY", "KEY_BASE64", "TYPE", "TYPE_BASE64", "OFFSET", "ATTEMPT", "SENDER",
        "HEADERS", "HEADER_OLD", "OMITTED", "STREAM_IDENTITY")}
    env = {**stale, "BUSKER_URL": "ipc://kept", "BUSKER_KEYRING": "kept"}
    common = {"URL": b"ipc://kept", "KEYRING": b"kept", "ATTEMPT": b"1", "SENDER": b""}
    assert variables_of(broker, {}, QUEUE, env=env) == {
        **common, "ADDRESS": b"queue:a", "KEY": b"", "TYPE": b"", "HEADERS": b"{}"}
    succeed(broker, "pub", "stream:a", "skipped")
    message = {"key": "k", "type": "order", "headers": {"trace-id": ["1", "2"]}}
    told = variables_of(broker, message, [*GROUP, "--from", 1], env=env)
    assert told.pop("STREAM_IDENTITY").isdigit()
    assert told == {
        **common, "ADDRESS": b"stream:a", "KEY": b"k", "TYPE": b"order", "OFFSET": b"1",
        "HEADERS": b'{"trace-id":["1","2"]}', "HEADER_TRACE_ID": b"1"}


def test_any_bytes_reach_the_job_unchanged(broker):
    headers = {"a=b": "c=d\n$(e)", "é 1": "é", "nul": "x\0y", "A_B": "second", "n\n": "v"}
    for key, name, value in (b"\xff=\n", "KEY", b"\xff=\n"), (b"a\0b", "KEY_BASE64", b"YQBi"):
        got = variables_of(broker, {"key_base64": base64.b64encode(key).decode(),
                                    "headers": headers})
        assert {each: got[each] for each in got if each.startswith("KEY")} == {name: value}
        assert json.loads(got["HEADERS"]) == headers
        assert {each: got[each] for each in got if each.startswith("HEADER_")} == {
            "HEADER_A_B": b"c=d\n$(e)", "HEADER____1": "é".encode(), "HEADER_NUL_BASE64": b"eAB5",
            "HEADER_N_": b"v"}


def test_what_exec_cannot_take_is_left_out_and_counted(broker):
    got = variables_of(broker, {"headers": {"big": "\1" * 60_000, "n" * 300: "v"}})
    assert (got["HEADER_BIG"], got["OMITTED"], "HEADERS" in got) == (b"\1" * 60_000, b"2", False)

    many = {f"h{n}": "" for n in range(5000)}
    got = variables_of(broker, {"headers": many})
    assert json.loads(got["HEADERS"]) == many
    assert sum(name.startswith("HEADER_") for name in got) + int(got["OMITTED"]) == len(many)


@pytest.mark.skipif(sanitized(), reason="ThreadSanitizer cannot start with so small a stack")
def test_the_variables_leave_exec_half_its_room(broker):
    def leave_exec_128_kib():
        resource.setrlimit(resource.RLIMIT_STACK, (512 << 10, 512 << 10))

    got = variables_of(broker, {"key": "k", "headers": {"big": "x" * 60_000}},
                       env={"PADDING": "x" * 30_000}, preexec_fn=leave_exec_128_kib)
    assert (got["KEY"], got["OMITTED"]) == (b"k", b"2")


def test_a_timeout_kills_the_job_with_its_children_and_fails_the_message(broker):
    worker = broker.subscribe("work", "queue:a", "--timeout", "1s", "--", "sh")
    call = broker.run("call", "queue:a", "trap '' TERM" + FAMILY + "wait")
    call.assert_fails(1, "timed out after 1s")
    assert running(await_family(worker)) == []
    assert succeed(broker, "call", "queue:a", "echo next") == b"next\n"


def test_a_status_to_give_up_on_makes_a_dead_letter_at_once(broker):
    succeed(broker, "pub", "stream:a", stdin=b"65\n3\n66\n")
    broker.subscribe("work", *GROUP, "--give-up-on", 65, "--give-up-on", 66, "--attempts", 2,
                     "--backoff", 0, "--", "sh", "-c", "exit $(cat)")
    dead = objects(succeed(broker, "sub", "stream:a.dead.g", "--count", 3, "--json"))
    assert {each["headers"]["busker-reason"]: each["headers"]["busker-attempts"]
            for each in dead} == {"exit 65": "1", "exit 66": "1", "exit 3": "2"}


def test_a_consumer_that_gives_no_policy_leaves_the_groups_alone(broker):
    succeed(broker, "sub", *GROUP, "--attempts", 2, "--backoff", "1h", "--count", 0)
    succeed(broker, "sub", *GROUP, "--backoff", 0, "--count", 0)
    succeed(broker, "sub", *GROUP, "--count", 0)
    worker = broker.subscribe("work", *GROUP, "--", "sh", "-c", "echo $BUSKER_ATTEMPT; exit 1")
    succeed(broker, "pub", "stream:a", "job")
    succeed(broker, "sub", "stream:a.dead.g", "--count", 1)
    assert worker.out == b"1\n2\n"


@pytest.mark.parametrize("how", ["job", "worker", "process-group", "second-signal"])
def test_a_kill_takes_the_jobs_children_too(broker, how):
    worker = broker.subscribe("work", "queue:a", "--", "sh", "-c", FAMILY + "echo $$ > job; wait")
    broker.start("pub", "queue:a", "job")
    family = await_family(worker)
    assert running(family) == family
    if how == "job":
        job = broker.processes.folder / "job"
        os.kill(int(wait_until(lambda: job.exists() and job.read_text(), job)), signal.SIGKILL)
    elif how == "worker":
        worker.kill()
    elif how == "process-group":
        os.killpg(worker.pid, signal.SIGKILL)
    else:
        worker.send_signal(signal.SIGTERM)
        worker.wait_err("finishing")
        assert worker.stop() == 1
        assert (running(family), take_one(broker, QUEUE)) == ([], ("job", 1))
    wait_until(lambda: not running(family), "the job's processes to end", timeout=30)


def test_a_job_that_succeeds_may_leave_a_process_behind(broker):
    broker.subscribe("work", "queue:a", "--", "sh")
    left = int(succeed(broker, "call", "queue:a", "sleep 60 & echo $!"))
    assert running([left]) == [left]


@both_kinds
@pytest.mark.parametrize("number, trap", [
    (signal.SIGTERM, "trap 'exit 143' TERM"), (signal.SIGINT, "trap 'exit 1' INT")])
def test_a_job_that_traps_the_groups_signal_goes_to_another_worker(broker, source, number, trap):
    worker = broker.subscribe("work", *source, "--give-up-on", 1, "--", "sh", "-c",
                              trap + FAMILY + "wait")
    pub = broker.start("pub", source[0], "job")
    family = await_family(worker)
    os.killpg(worker.pid, number)
    assert (worker.wait(), running(family)) == (0, [])
    assert (take_one(broker, source), pub.wait()) == (("job", 1), 0)


def test_an_interrupted_job_does_not_wait_for_the_workers_other_jobs(broker, tmp_path):
    worker = broker.subscribe("work", "queue:a", "--jobs", 2, "--", "sh")
    slow = broker.start("pub", "queue:a", f"trap '' TERM; echo slow >&2; {AWAIT_GO}")
    worker.wait_err("slow")
    script = f"echo quick >&2; {AWAIT_GO}"
    broker.start("pub", "queue:a", script)
    worker.wait_err("quick")
    os.killpg(worker.pid, signal.SIGTERM)
    assert take_one(broker, QUEUE) == (script, 1)
    (tmp_path / "go").touch()
    assert (worker.wait(), slow.wait()) == (0, 0)


def test_a_job_that_fails_by_itself_while_its_worker_stops_has_failed(broker, tmp_path):
    worker = broker.subscribe("work", "queue:a", "--", "sh", "-c", f"{GATED}; exit 1")
    pub = broker.start("pub", "queue:a", "job")
    worker.wait_err("started")
    worker.send_signal(signal.SIGTERM)
    worker.wait_err("finishing")
    (tmp_path / "go").touch()
    assert (worker.wait(), pub.wait()) == (0, 1)
    assert "exit 1" in pub.err


def test_a_stopping_worker_is_sent_nothing_for_its_free_slots(broker, tmp_path):
    worker = broker.subscribe("work", "queue:a", "--jobs", 4, "--", "sh", "-c", GATED)
    pub = broker.start("pub", "queue:a", "long")
    worker.wait_err("started")
    worker.send_signal(signal.SIGTERM)
    worker.wait_err("finishing")
    broker.subscribe("work", "queue:a", "--", "cat")
    for _ in range(4):
        assert succeed(broker, "call", "queue:a", "m") == b"m"
    (tmp_path / "go").touch()
    assert (worker.wait(), pub.wait(), worker.err.count("started")) == (0, 0, 1)


@pytest.mark.parametrize("source", [QUEUE, [*GROUP, "--ordered", "--attempts", 2]],
                         ids=["queue", "group"])
def test_short_cuts_of_the_link_do_not_start_the_job_again(broker, tmp_path, source):
    with Relay(broker.url) as relay:
        worker = broker.processes.start(BUSKER, "-s", relay.url, "work", *source, "--jobs", 2,
                                        "--", "sh", "-c", f'm=$(cat); echo "started $m" >&2; '
                                        f'[ "$m" != long ] || {AWAIT_GO}')
        pub = broker.start("pub", source[0], "long", "--key", "k")
        worker.wait_err("started long")
        for cut in range(3):
            relay.drop()
            succeed(broker, "pub", source[0], cut)
            worker.wait_err(f"started {cut}")
        (tmp_path / "go").touch()
        assert (worker.stop(), pub.wait(), worker.err.count("started")) == (0, 0, 4)
    if source != QUEUE:
        assert next_of(broker, "stream:a", "g") == b"new\n"


@both_kinds
def test_a_worker_that_stops_waits_for_its_link_to_carry_the_last_ack(broker, tmp_path, source):
    with Relay(broker.url) as relay:
        worker = broker.processes.start(BUSKER, "-s", relay.url, "work", *source, "--",
                                        "sh", "-c", GATED)
        pub = broker.start("pub", source[0], "job")
        worker.wait_err("started")
        worker.send_signal(signal.SIGTERM)
        relay.mute(UP, DOWN)
        relay.drop()
        (tmp_path / "go").touch()
        worker.wait_err("waiting for a broker")
        relay.mute()
        assert (worker.wait(), pub.wait()) == (0, 0)
    if source != QUEUE:
        assert next_of(broker, "stream:a", "g") == b"new\n"


def test_a_thawed_worker_says_that_it_is_overdue_and_starts_no_second_copy(broker, tmp_path):
    worker = broker.subscribe("work", *GROUP, "--jobs", 3, "--deadline", "500ms", "--backoff", 0,
                              "--", "sh", "-c", GATED)
    succeed(broker, "pub", "stream:a", "first")
    worker.wait_err("started first")
    worker.pause()
    broker.processes.run("sleep", 1)  # the length of the freeze; nothing is being waited for
    worker.resume()
    worker.wait_err("not settled in time")
    succeed(broker, "pub", "stream:a", "second")
    worker.wait_err("started second")
    (tmp_path / "go").touch()
    assert (worker.stop(), worker.err.count("started first")) == (0, 1)
    assert next_of(broker, "stream:a", "g") == b"new\n"
