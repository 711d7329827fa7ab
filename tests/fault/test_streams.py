"""Streams when the broker, a link or a worker dies."""

import random
import shutil
import signal
import subprocess
import threading

import pytest
from processes import wait_until
from relay import DOWN, UP, Relay
from streams import content, info, lines, next_of, objects, succeed, wait_for_start

GATED = ["sh", "-c", "echo started >&2; until [ -e go ]; do sleep 0.02; done"]


class Feeder:
    """Writes numbered lines to a `pub`, in bursts, until it is told to finish."""

    def __init__(self, broker, name, seed):
        self.prefix, self.sent, self.chance = f"{name}-", 0, random.Random(seed)
        self.pub = broker.start("pub", "stream:a", stdin=subprocess.PIPE)
        self.enough = threading.Event()
        self.thread = threading.Thread(target=self._feed, daemon=True)
        self.thread.start()

    def _feed(self):
        with self.pub.popen.stdin as pipe:
            while not self.enough.wait(0.001):
                end = self.sent + self.chance.randint(1, 20)
                pipe.write(lines(self.sent, end, self.prefix))
                pipe.flush()
                self.sent = end

    def finish(self):
        self.enough.set()
        assert self.pub.wait() == 0, self.pub
        self.thread.join()


@pytest.mark.parametrize("number, times", [(signal.SIGKILL, 12), (signal.SIGTERM, 4)],
                         ids=["kill", "term"])
def test_a_broker_ended_again_and_again_stores_each_message_once(processes, number, times):
    print("seed", seed := random.randrange(1 << 32))
    broker = processes.broker(listen="ipc://broker")
    reader = broker.subscribe("sub", "stream:a")
    groups = {name: [broker.subscribe("sub", "stream:a", "--group", name) for _ in range(size)]
              for name, size in [("solo", 1), ("pair", 2)]}
    feeders = [Feeder(broker, name, seed + n) for n, name in enumerate("pqr")]
    for _ in range(times):
        # Each broker ends with every producer at work on it.
        for line in [f"\n{each.prefix}{each.sent + 1}\n".encode() for each in feeders]:
            reader.wait_for(lambda: line in reader.out, line)
        assert broker.process.stop(number) == (0 if number == signal.SIGTERM else -number)
        assert "unfinished" not in broker.process.err
        broker.start_again()
    for each in feeders:
        each.finish()

    stored = content(broker, "stream:a")
    messages = stored.splitlines(keepends=True)
    assert len(messages) == sum(each.sent for each in feeders)
    for each in feeders:
        own = b"".join(m for m in messages if m.startswith(each.prefix.encode()))
        assert own == lines(0, each.sent, each.prefix)
    reader.wait_for(lambda: len(reader.out) >= len(stored), "the last message")
    assert (reader.stop(), reader.out == stored) == (0, True)
    for name, members in groups.items():
        wait_until(lambda: {m for sub in members for m in sub.out.split()} == set(stored.split()),
                   f"{name} to see every message")
        assert [sub.stop() for sub in members] == [0] * len(members)
        assert sum(len(sub.out) for sub in members) == len(stored), f"{name} had a repeat"


@pytest.fixture
def relay(broker):
    with Relay(broker.url) as between:
        yield between


def test_a_broker_that_dies_between_commit_and_ack_knows_the_resend(broker, relay):
    pub = broker.start("pub", "stream:a", "-s", relay.url, stdin=subprocess.PIPE)
    long = b"x" * 2_000_000  # more than a pipe holds, so `pub` has opened once it is written
    pub.popen.stdin.write(long)
    relay.connection().mute(DOWN)
    pub.popen.stdin.write(b"\n" + lines(0, 50))
    pub.popen.stdin.close()
    wait_until(lambda: info(broker, "stream:a")["end"], "a commit")
    broker.restart()
    assert pub.status is None
    relay.drop()
    assert pub.wait() == 0
    assert content(broker, "stream:a") == long + b"\n" + lines(0, 50)


@pytest.fixture(name="sub")
def sub_with_an_ack_that_no_broker_stored(broker, relay):
    """Its broker has been restarted, and it can send nothing until the relay is unmuted."""
    sub = broker.subscribe("sub", "stream:a", "--group", "g", "--count", 1, "-s", relay.url)
    relay.mute(UP)
    succeed(broker, "pub", "stream:a", "m")
    sub.wait_out("m\n")
    assert sub.status is None
    broker.restart()
    relay.drop()
    return sub


def test_an_ack_that_no_broker_stored_is_sent_to_the_next(broker, relay, sub):
    relay.mute()
    assert sub.wait() == 0
    assert next_of(broker, "stream:a", "g") == b"new\n"


@pytest.mark.parametrize("why", ["the group is moved", "the command is stopped"])
def test_acks_that_no_broker_stored_fail_the_command_and_the_work_comes_again(
        broker, relay, sub, why):
    if why == "the group is moved":
        succeed(broker, "seek", "stream:a", "--group", "g", "--to", "start", "--yes")
        relay.mute()
    else:
        sub.wait_err("waiting for a broker")
        sub.send_signal(signal.SIGINT)
        sub.send_signal(signal.SIGTERM)
    assert sub.wait() == 1 and "confirmed the last acks" in sub.err
    assert next_of(broker, "stream:a", "g") == b"m\n"


def test_work_that_is_stopped_has_stored_the_ack_of_its_last_job(broker, tmp_path):
    worker = broker.subscribe("work", "stream:a", "--group", "g", "--", *GATED)
    succeed(broker, "pub", "stream:a", stdin=lines(0, 2))
    worker.wait_err("started")
    worker.send_signal(signal.SIGTERM)
    worker.wait_err("finishing")
    (tmp_path / "go").touch()
    assert worker.wait() == 0
    broker.restart()
    assert next_of(broker, "stream:a", "g") == b"1\n"


def test_acks_confirmed_just_before_the_broker_ended_are_no_failure(broker, relay, tmp_path):
    succeed(broker, "retain", "stream:a", "--acked")
    worker = broker.subscribe("work", "stream:a", "--group", "g", "-s", relay.url, "--", *GATED)
    succeed(broker, "pub", "stream:a", "m")
    worker.wait_err("started")
    relay.mute(DOWN)
    (tmp_path / "go").touch()
    wait_for_start(broker, "stream:a", 1)
    assert broker.process.stop() == 0
    relay.mute()  # the confirmation and the link's end arrive together
    wait_until(relay.connection().is_over, "the link to end")
    assert worker.stop() == 0


def test_a_message_that_is_never_acked_holds_up_none_and_is_not_skipped(broker):
    succeed(broker, "pub", "stream:a", stdin=lines(0, 100))
    assert succeed(broker, "sub", "stream:a", "--group", "g", "--count", 40) == lines(0, 40)
    stuck = broker.subscribe("work", "stream:a", "--group", "g", "--", *GATED)
    stuck.wait_err("started")
    assert succeed(broker, "sub", "stream:a", "--group", "g", "--count", 59) == lines(41, 100)
    broker.process.kill()
    stuck.reap()
    broker.start_again()
    assert next_of(broker, "stream:a", "g") == b"40\n"
    assert succeed(broker, "sub", "stream:a", "--group", "g", "--count", 1) == b"new\n"


def test_a_message_that_kills_each_worker_alone_becomes_a_dead_letter(broker, tmp_path):
    script = 'm=$(cat); echo "$m" >> ran; [ "$m" != poison ] || kill -9 0'
    jobs = ["a", "b", "poison", "c", "d", "e"]
    succeed(broker, "pub", "stream:a", stdin="\n".join(jobs).encode())
    dead = broker.subscribe("sub", "stream:a.dead.g", "--count", 1, "--json")
    while dead.status is None:
        worker = broker.start("work", "stream:a", "--group", "g", "--attempts", 2, "--jobs", 4,
                              "--", "sh", "-c", script)
        wait_until(lambda: worker.status is not None or dead.status is not None, "an end")
    [letter] = objects(dead.out)
    assert (letter["payload"], letter["headers"]["busker-attempts"]) == ("poison", "2")
    assert "died" in letter["headers"]["busker-reason"]
    broker.subscribe("work", "stream:a", "--group", "g", "--", "sh", "-c", script)
    wait_until(lambda: set((tmp_path / "ran").read_text().split()) == set(jobs), "the others")
    # The first death does not count if that worker had other messages too.
    assert (tmp_path / "ran").read_text().count("poison") <= 2 + 1
    assert info(broker, "stream:a.dead.g")["end"] == 1


def test_readers_are_told_when_their_stream_has_been_replaced(broker):
    subs = [broker.subscribe("sub", "stream:a", "--count", 3, *options)
            for options in ([], ["--group", "g"])]
    succeed(broker, "pub", "stream:a", stdin=lines(0, 2))
    for sub in subs:
        sub.wait_out("1\n")
    broker.process.kill()
    shutil.rmtree(broker.data)
    broker.start_again()
    succeed(broker, "pub", "stream:a", "new")
    for sub in subs:
        assert (sub.wait(), sub.out) == (1, b"0\n1\nnew\n")
        assert "has been replaced" in sub.err
