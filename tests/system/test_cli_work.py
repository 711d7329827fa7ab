"""`busker work`, and the calls and publishes that it serves."""

import json
import os
import random
import signal

import pytest
from processes import wait_until

# Runs until the test creates the file `go`, then answers with its input.
GATED = ["sh", "-c", 'm=$(cat); echo "started $m" >&2; '
         'until [ -e go ]; do sleep 0.02; done; printf %s "$m"']


def test_a_call_prints_the_commands_output_unchanged(broker):
    broker.subscribe("work", "queue:shout", "--", "tr", "a-z#", r"A-Z\000")
    for message, reply in [("hello", b"HELLO"), ("", b""), (b"a#\xff\n", b"A\0\xff\n")]:
        call = broker.run("call", "queue:shout", message)
        assert (call.status, call.out, call.err) == (0, reply, "")


def test_a_call_fails_at_once_if_nobody_consumes(broker):
    broker.run("call", "queue:a", "m", "--timeout", "forever").assert_fails(1, "queue:a", "consum")


def test_a_call_times_out(broker):
    broker.subscribe("work", "queue:a", "--", *GATED)
    broker.run("call", "queue:a", "m", "--timeout", "200ms").assert_fails(1, "timed out", "200ms")


def test_a_call_ends_unknown_if_its_worker_dies(broker):
    broker.subscribe("work", "queue:a", "--", "sh", "-c", "kill -9 0")
    broker.run("call", "queue:a", "m").assert_fails(1, "unknown")


def test_a_reply_that_cannot_be_written_fails_the_call(broker):
    broker.subscribe("work", "queue:a", "--", "cat")
    with open("/dev/full", "wb") as full:
        broker.run("call", "queue:a", "m", stdout=full).assert_fails(1, "No space left")


def test_the_commands_failure_reaches_the_producer(broker):
    worker = broker.subscribe("work", "queue:a", "--", "sh")
    broker.run("call", "queue:a", "exit 7").assert_fails(1, "exit 7")
    broker.run("call", "queue:a", "kill -9 $$").assert_fails(1, "signal 9")
    broker.run("call", "queue:a", "kill -PIPE $$").assert_fails(1, "signal 13")
    broker.run("pub", "queue:a", "exit 3").assert_fails(1, "message 1 failed: exit 3")
    assert worker.stop() == 0


def test_pub_goes_on_past_a_failure_and_does_not_retry_it(broker):
    worker = broker.subscribe("work", "queue:a", "--", "sh")
    pub = broker.run("pub", "queue:a", stdin=b"true\necho tried >&2; exit 3\necho reply\n")
    assert (pub.status, pub.out) == (1, b"")
    assert pub.err.splitlines() == [
        "busker: message 2 failed: exit 3", "busker: 2 of 3 acked, 1 failed, 0 unknown"]
    assert worker.err.count("tried") == 1


def test_a_large_input_and_a_large_output_do_not_deadlock(broker, tmp_path):
    payload = random.Random(1).randbytes(16 << 20)
    (tmp_path / "large").write_bytes(payload)
    broker.subscribe("work", "queue:a", "--", "tee", "copy")
    assert broker.run("pub", "queue:a", "--file", "large").status == 0
    assert (tmp_path / "copy").read_bytes() == payload


def test_a_command_need_not_read_its_input(broker):
    broker.subscribe("work", "queue:a", "--", "true")
    assert broker.run("pub", "queue:a", "--file", "-", stdin=bytes(1 << 20)).status == 0


def test_too_much_output_fails_the_message_and_spares_the_worker(processes):
    broker = processes.broker("--max-payload", "1KiB")
    broker.subscribe("work", "queue:a", "--max-reply", "1MiB", "--", "sh")
    broker.run("call", "queue:a", "yes").assert_fails(1, "output is too large", "1MiB")
    broker.run("call", "queue:a", "head -c 1025 /dev/zero").assert_fails(1, "too big")
    assert broker.run("call", "queue:a", "head -c 1024 /dev/zero").out == bytes(1024)


def test_a_child_left_behind_does_not_hold_the_reply(broker):
    broker.subscribe("work", "queue:a", "--", "sh")
    assert broker.run("call", "queue:a", "sleep 600 & echo done").out == b"done\n"


def test_a_command_inherits_no_descriptors(broker):
    broker.subscribe("work", "queue:a", "--", "sh", "-c", "ls /proc/$$/fd; true")
    assert broker.run("call", "queue:a", "").out.split() == [b"0", b"1", b"2"]


@pytest.mark.parametrize("command, cause", [
    ("no-such-command", "command not found"), ("./absent", "No such file"), ("./", "denied")])
def test_a_command_that_cannot_be_found_is_refused_before_subscribing(broker, command, cause):
    broker.run("work", "queue:a", "--", command).assert_fails(1, command, cause)


def test_a_command_that_cannot_be_run_leaves_its_message_for_another(broker, tmp_path):
    (tmp_path / "script").write_text("#!/no/such/interpreter\n")
    (tmp_path / "script").chmod(0o755)
    pub = broker.start("pub", "queue:a", "job")
    worker = broker.run("work", "queue:a", "--", "./script")
    assert worker.status == 1
    assert "cannot run './script'" in worker.err
    assert broker.run("sub", "queue:a", "--count", 1).out == b"job\n"
    assert pub.wait() == 0


@pytest.mark.parametrize("options, held", [([], 1), (["--jobs", 3], 3)])
def test_a_worker_holds_as_many_as_it_runs(broker, tmp_path, options, held):
    worker = broker.subscribe("work", "queue:a", *options, "--", *GATED)
    pub = broker.start("pub", "queue:a", stdin=b"1\n2\n3\n4\n5\n")
    wait_until(lambda: worker.err.count("started") == held, worker)
    assert broker.run("sub", "queue:a", "--count", 5 - held).status == 0
    (tmp_path / "go").touch()
    assert pub.wait() == 0
    assert worker.err.count("started") == held


def test_the_deadline_moves_while_the_command_runs_but_not_while_work_is_frozen(broker):
    worker = broker.subscribe("work", "queue:a", "--deadline", "1500ms", "--", *GATED)
    pub = broker.start("pub", "queue:a", "job")
    worker.wait_err("started")
    idle = broker.run("sub", "queue:a", "--idle", "2500ms")
    assert (idle.out, worker.err.count("started")) == (b"", 1)
    heir = broker.subscribe("sub", "queue:a", "--count", 1, "--json")
    worker.pause()
    assert (heir.wait(), pub.wait()) == (0, 0)
    assert json.loads(heir.out)["attempt"] > 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_job_in_hand_finish_and_starts_no_other(broker, tmp_path, number):
    worker = broker.subscribe("work", "queue:a", "--", *GATED)
    pub = broker.start("pub", "queue:a", stdin=b"first\nsecond\n")
    worker.wait_err("started first")
    worker.send_signal(number)
    worker.wait_err("finishing")
    (tmp_path / "go").touch()
    assert worker.wait() == 0
    left = json.loads(broker.run("sub", "queue:a", "--count", 1, "--json").out)
    assert (left["payload"], left["attempt"], pub.wait()) == ("second", 1, 0)


def test_a_job_ended_by_ctrl_c_goes_to_another_consumer(broker):
    worker = broker.subscribe("work", "queue:a", "--", "sh", "-c", "echo started >&2; exec tail -f"
                              " /dev/null")
    pub = broker.start("pub", "queue:a", "job")
    worker.wait_err("started")
    os.killpg(worker.pid, signal.SIGTERM)  # as a terminal or a service manager does
    assert worker.wait() == 0
    assert broker.run("sub", "queue:a", "--count", 1).out == b"job\n"
    assert pub.wait() == 0


def test_a_second_signal_kills_the_job(broker):
    worker = broker.subscribe("work", "queue:a", "--", *GATED)
    pub = broker.start("pub", "queue:a", "job")
    worker.wait_err("started")
    worker.send_signal(signal.SIGTERM)
    worker.wait_err("finishing")
    assert worker.stop() == 1
    assert broker.run("sub", "queue:a", "--count", 1).out == b"job\n"
    assert pub.wait() == 0


def test_on_a_topic_the_output_goes_to_standard_output(broker):
    worker = broker.subscribe("work", "topic:a.*", "--", "tr", "a-z", "A-Z")
    assert broker.run("pub", "topic:a.b", stdin=b"one\ntwo\n").status == 0
    worker.wait_out("^ONETWO$")
    assert worker.stop() == 0
