"""The example source: each line of a growing file reaches the stream once, and in order."""

import os
import random
import signal

import pytest
from processes import BUILD, wait_until

FOLLOW_LOG = BUILD / "examples" / "follow_log"


class Log:
    """A file, its follower, and a reader of the stream."""

    def __init__(self, broker, path):
        self.broker = broker
        self.path = path
        path.touch()
        self.reader = broker.subscribe("sub", "stream:log")

    def follow(self):
        return self.broker.processes.start(FOLLOW_LOG, self.broker.url, self.path, "stream:log")

    def append(self, data, path=None):
        with (path or self.path).open("ab") as file:
            file.write(data)

    def expect(self, data):
        self.reader.wait_for(lambda: len(self.reader.out) >= len(data), "the lines")
        assert self.reader.out.split(b"\n") == data.split(b"\n")


@pytest.fixture
def log(broker, tmp_path):
    return Log(broker, tmp_path / "app.log")


def test_it_resumes_exactly_after_every_kill(log):
    seed = int(os.environ.get("BUSKER_SEED") or random.getrandbits(32))
    print("seed", seed)
    dice = random.Random(seed)
    written = 0

    def grow():
        """Each write ends within a line."""
        nonlocal written
        for _ in range(dice.randrange(1, 4)):
            numbers = range(written, written := written + dice.randrange(1, 1000))
            log.append(b"".join(b"end\n%d %s" % (n, b"x" * (n % 50)) for n in numbers))

    for turn in range(12):
        stored = log.reader.out_path.stat().st_size
        follower = log.follow()
        # It is killed as soon as some lines have arrived, with more on their way.
        follower.wait_for(lambda: grow() or log.reader.out_path.stat().st_size > stored, "lines")
        if turn % 4 == 3:
            log.broker.process.kill()
            log.broker.start_again()
            grow()
        assert follower.kill() == -signal.SIGKILL
    follower = log.follow()
    log.append(b"\nthe last line\n")
    log.expect(log.path.read_bytes())
    assert follower.stop() == 0, follower


def test_a_partial_line_waits_until_it_is_whole(log):
    log.append(b"one\n\ntw")
    follower = log.follow()
    log.expect(b"one\n\n")
    assert follower.stop(signal.SIGINT) == 0, follower
    log.follow()
    log.append(b"o\0\r\n" + b"x" * 2**20 + b"\n" + b"y" * 2**20 + b"z\n")
    log.expect(b"one\n\ntwo\0\r\n" + b"x" * 2**20 + b"\n" + b"y" * 2**20 + b"\nz\n")


def test_truncation_is_noticed_even_if_the_file_has_grown_again(log):
    log.append(b"a long first line\n")
    follower = log.follow()
    log.expect(b"a long first line\n")
    log.path.write_bytes(b"short\n")
    log.expect(b"a long first line\nshort\n")
    assert "was truncated" in follower.err
    follower.kill()
    log.path.write_bytes(b"longer than before\n")
    follower = log.follow()
    log.expect(b"a long first line\nshort\nlonger than before\n")
    assert "was truncated" in follower.err


def test_a_rotated_file_is_read_to_its_end_before_the_new_one(log):
    log.append(b"same\n")
    follower = log.follow()
    log.expect(b"same\n")
    old = log.path.rename(log.path.with_suffix(".1"))
    log.path.touch()
    log.append(b"late\n", old)
    log.expect(b"same\nlate\n")
    log.append(b"unfinished", old)
    log.append(b"same\n")
    log.expect(b"same\nlate\nunfinished\nsame\n")
    assert "was replaced" in follower.err
    follower.kill()
    log.path.rename(log.path.with_suffix(".2"))
    log.append(b"same\nnew\n")
    follower = log.follow()
    log.expect(b"same\nlate\nunfinished\nsame\nsame\nnew\n")
    assert "was replaced" in follower.err


def test_a_second_follower_takes_over_from_the_first(log):
    log.append(b"one\n")
    first = log.follow()
    log.expect(b"one\n")
    log.follow()
    first.assert_fails(1, "taken the name")
    log.append(b"two\n")
    log.expect(b"one\ntwo\n")


def test_a_missing_file_is_reported_to_the_stream_s_readers(log):
    log.path.unlink()
    log.follow().assert_fails(1, "app.log: No such file")
    wait_until(lambda: "source 'log' failed" in log.reader.err, log.reader)
