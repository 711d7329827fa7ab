"""What goes into `busker pub` comes out of `busker sub`."""

import base64
import json
import os
import pty
import random
import select
import signal
import socket
import subprocess
import sys

import pytest
from processes import BUSKER, sanitized, wait_until

MIB = 1 << 20


def numbered(count):
    return b"".join(b"line %d\n" % number for number in range(count))


@pytest.mark.parametrize("address", ["topic:logs.dpkg", "queue:logs"])
def test_many_lines_arrive_byte_for_byte(broker, address):
    text = numbered(100_000)
    options = ["topic:logs.>", "--patience=forever"] if "topic" in address else [address]
    sub = broker.subscribe("sub", *options, "--count", 100_000)
    pub = broker.run("pub", address, stdin=text)
    assert (pub.status, pub.out, pub.err) == (0, b"", "")
    assert sub.wait() == 0
    assert sub.out == text


def test_odd_lines_pass_unchanged(broker):
    text = b"\n\nnul \0 byte\r\n\xff\xfe not UTF-8\n\xef\xbb\xbf \t\nno line end"
    sub = broker.subscribe("sub", "topic:a", "--count", 6)
    assert broker.run("pub", "topic:a", stdin=text).status == 0
    assert (sub.wait(), sub.out) == (0, text + b"\n")


def test_empty_input_is_no_message_but_an_empty_file_or_argument_is_one(broker, tmp_path):
    (tmp_path / "empty").touch()
    sub = broker.subscribe("sub", "topic:a", "--count", 3)
    for args in [[], ["--file", "empty"], [""], ["--", "-1"]]:
        assert broker.run("pub", "topic:a", *args).status == 0
    assert (sub.wait(), sub.out) == (0, b"\n\n-1\n")


def test_the_largest_payload_passes_and_one_byte_more_is_refused(broker, tmp_path):
    payload = random.Random(1).randbytes(16 * MIB)
    (tmp_path / "fits").write_bytes(payload)
    (tmp_path / "over").write_bytes(payload + b"x")
    sub = broker.subscribe("sub", "topic:a", "--count", 1, "--raw")
    broker.run("pub", "topic:a", "--file", "over").assert_fails(1, "over is too large", "16MiB")
    assert broker.run("pub", "topic:a", "--file", "fits").status == 0
    assert sub.wait() == 0
    assert sub.out == payload


def test_lines_before_an_oversized_one_are_delivered(processes):
    broker = processes.broker("--max-payload", "1KiB")
    sub = broker.subscribe("sub", "topic:a", "--count", 2)
    lines = b"x" * 1024 + b"\n" + b"y" * 1025 + b"\nnever\n"
    broker.run("pub", "topic:a", stdin=lines).assert_fails(1, "line 2 ", "too large", "1KiB")
    broker.run("pub", "topic:a", "z" * 1025).assert_fails(1, "1025", "1024")
    assert broker.run("pub", "topic:a", "last").status == 0
    assert (sub.wait(), sub.out) == (0, b"x" * 1024 + b"\nlast\n")


def test_an_endless_line_is_refused_once_it_passes_the_limit(broker):
    pub = broker.start("pub", "topic:a", stdin=subprocess.PIPE, bufsize=0)
    with pytest.raises(BrokenPipeError):
        for _ in range(20):
            pub.popen.stdin.write(bytes(MIB))
    pub.assert_fails(1, "line 1 of standard input is too large")


def test_unreadable_input_is_named(processes, broker):
    broker.run("pub", "topic:a", "--file", "absent").assert_fails(1, "absent", "No such file")
    broker.run("pub", "topic:a", "--file", ".").assert_fails(1, "Is a directory")
    closed = processes.run("sh", "-c", 'exec "$@" <&-', "-", BUSKER, "-s", broker.url, "pub",
                           "topic:a")
    closed.assert_fails(1, "cannot read standard input")


def test_each_line_of_a_slow_pipe_arrives_before_the_next_is_written(broker):
    sub = broker.subscribe("sub", "topic:a")
    pub = broker.start("pub", "topic:a", stdin=subprocess.PIPE, bufsize=0)
    for written, seen in [(b"one\ntw", "^one\n$"), (b"o\n", "^one\ntwo\n$")]:
        pub.popen.stdin.write(written)
        sub.wait_out(seen)
    pub.popen.stdin.close()
    assert pub.wait() == 0
    assert sub.stop(signal.SIGINT) == 0


def test_json_shows_every_part_of_a_message(broker):
    sub = broker.subscribe("sub", "topic:eu.*", "--json", "--count", 2)
    labels = "--key k1 --type Order --header a=1 --header b=x=y --header a=2 --header a=".split()
    assert broker.run("pub", "topic:eu.orders", 'Zoë says "hi"', *labels).status == 0
    assert broker.run("pub", "topic:eu.raw", b"\xff\xfe", "--key", b"\x80").status == 0
    assert sub.wait() == 0
    assert [json.loads(line) for line in sub.out.splitlines()] == [
        {"address": "topic:eu.orders", "payload": 'Zoë says "hi"', "key": "k1", "type": "Order",
         "headers": {"a": ["1", "2", ""], "b": "x=y"}, "attempt": 1},
        {"address": "topic:eu.raw", "payload_base64": "//4=", "key_base64": "gA==", "attempt": 1},
    ]


def test_pub_reads_the_json_that_sub_prints(broker, tmp_path):
    messages = [
        {"payload": "", "headers": {"é": ["1", "2"], "b": "\n"}},
        {"payload": "nul \0, line end \n and \U0001f3b8", "key": "k", "type": "T"},
        {"payload_base64": base64.b64encode(bytes(range(256))).decode(), "key_base64": "/w=="},
    ]
    printed = [{**message, "address": "topic:a", "attempt": 1} for message in messages]
    text = "\r\n\r\n".join(json.dumps({**each, "address": "topic:old"}) for each in printed)
    (tmp_path / "saved").write_text(text)
    sub = broker.subscribe("sub", "topic:a", "--json", "--count", 6)
    assert broker.run("pub", "topic:a", "--json", stdin=text.encode()).status == 0
    assert broker.run("pub", "topic:a", "--json", "--file", "saved").status == 0
    assert sub.wait() == 0
    assert [json.loads(line) for line in sub.out.splitlines()] == printed * 2


def test_options_fill_in_what_a_json_message_lacks(broker):
    sub = broker.subscribe("sub", "topic:a", "--json", "--count", 1)
    message = '{"payload": "p", "key": "own", "headers": {"a": "1"}}'
    labels = "--key other --type T --header b=2".split()
    assert broker.run("pub", "topic:a", "--json", message, *labels).status == 0
    assert sub.wait() == 0
    got = json.loads(sub.out)
    assert (got["key"], got["type"], got["headers"]) == ("own", "T", {"a": "1", "b": "2"})


def test_bad_json_names_its_line_and_spares_those_before(broker):
    cases = [
        (b"plain words", "not JSON"),
        (b'{"payload": "\xff"}', "not JSON"),
        (b'{"payload": "a", "payload": "b"}', "duplicate"),
        (b"[]", "not a JSON object"),
        (b'{"key": "k"}', 'no "payload"'),
        (b'{"payload": 7}', '"payload" must be a string'),
        (b'{"payload": "a", "payload_base64": "YQ=="}', "both"),
        (b'{"payload_base64": "Y"}', "not base64"),
        (b'{"payload": "a", "hedaers": {}}', 'unknown field "hedaers"'),
        (b'{"payload": "a", "headers": ["n"]}', '"headers" must be an object'),
        (b'{"payload": "a", "headers": {"n": 1}}', 'header "n" must be a string'),
        (b'{"payload": "a", "type": "a\\u0000b"}', "NUL"),
    ]
    sub = broker.subscribe("sub", "topic:a", "--count", len(cases))
    for line, cause in cases:
        text = b'{"payload": "good"}\n' + line + b'\n{"payload": "never"}\n'
        broker.run("pub", "topic:a", "--json", stdin=text).assert_fails(1, "line 2 ", cause)
    assert (sub.wait(), sub.out) == (0, b"good\n" * len(cases))


PEAK_OF_CHILD = """import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
sys.exit(status)"""


@pytest.mark.parametrize("start, piece, cause", [
    (b"[", b"[[[[]]]],", "more JSON values"), (b"", b"[", "more JSON values"),
    (b'{"payload": "\\"\\\\", "time": [', b"0,", "more JSON values"),
    (b'{"payload": "a", "headers": {"h": [', b'"",', "more JSON values"),
    (b"", b"7", "not JSON"), (b'{"', b"x", "not JSON")], ids=range(6))
def test_a_huge_line_of_junk_is_refused_in_a_few_times_its_size(broker, start, piece, cause):
    size = 12 * MIB
    pub = broker.processes.run(sys.executable, "-c", PEAK_OF_CHILD, BUSKER, "-s", broker.url, "pub",
                               "topic:a", "--json", stdin=start + piece * (size // len(piece)))
    pub.assert_fails(1, "line 1 ", cause)
    assert sanitized() or int(pub.out) < 6 * size


def test_json_may_have_marks_in_its_strings_and_as_many_headers_as_fit(broker):
    message = {"payload": '\\"[{,:' * 50_000, "headers": {"h": [""] * 13_000}}
    sub = broker.subscribe("sub", "topic:a", "--json", "--count", 1)
    assert broker.run("pub", "topic:a", "--json", stdin=json.dumps(message).encode()).status == 0
    assert sub.wait() == 0 and json.loads(sub.out).items() >= message.items()


def test_sub_ends_after_the_idle_time_or_a_count_of_none(broker):
    for options in [["--idle", "100ms"], ["--idle", "100ms", "--count", 5], ["--count", 0]]:
        sub = broker.run("sub", "queue:a", *options)
        assert (sub.status, sub.out, sub.err) == (0, b"", "subscribed to queue:a\n")


def test_sub_fails_if_it_is_stopped_short_of_its_count(broker):
    sub = broker.subscribe("sub", "topic:a", "--count", 2)
    assert sub.stop() == 1
    assert "stopped after 0 of 2" in sub.err


def test_sub_holds_no_more_than_its_count(broker):
    frozen = broker.subscribe("sub", "queue:a", "--count", 2)
    frozen.pause()
    pub = broker.start("pub", "queue:a", stdin=numbered(10))
    rest = broker.run("sub", "queue:a", "--count", 8, "--json")
    assert [json.loads(line)["attempt"] for line in rest.out.splitlines()] == [1] * 8
    frozen.resume()
    assert (frozen.wait(), pub.wait()) == (0, 0)
    assert len(frozen.out.splitlines()) == 2


def test_pub_says_that_it_waits_for_a_consumer(broker):
    pub = broker.start("pub", "queue:a", "job")
    pub.wait_err("waiting for a consumer on queue:a")
    assert broker.run("sub", "queue:a", "--count", 1).out == b"job\n"
    assert pub.wait() == 0


def test_pub_takes_its_messages_back_at_a_timeout_or_a_signal(broker):
    late = broker.run("pub", "queue:a", "late", "--timeout", "300ms")
    assert late.status == 1
    assert "0 of 1 acked: timed out: no consumer for queue:a within 300ms" in late.err
    stopped = broker.start("pub", "queue:a", "stopped")
    stopped.wait_err("waiting for a consumer")
    assert stopped.stop(signal.SIGINT) == 1
    assert "0 of 1 acked: stopped by a signal" in stopped.err
    broker.start("pub", "queue:a", "wanted").wait_err("waiting for a consumer")
    assert broker.run("sub", "queue:a", "--count", 1).out == b"wanted\n"


@pytest.mark.parametrize("args", [["sub", "queue:a"], ["call", "queue:a", "m"]])
def test_closed_standard_output_is_refused_at_the_start(processes, broker, args):
    closed = processes.run("sh", "-c", 'exec "$@" >&-', "-", BUSKER, "-s", broker.url, *args)
    closed.assert_fails(1, "standard output", "closed")


def test_sub_ends_when_its_reader_does(broker):
    sub = broker.subscribe("sub", "topic:a", stdout=subprocess.PIPE)
    sub.popen.stdout.close()
    assert sub.wait() == 1
    assert sub.err.splitlines()[1:] == ["busker: cannot write to standard output: Broken pipe"]


def test_listings_end_quietly_when_their_reader_has_gone(broker):
    assert broker.run("space", "put", "s", "door", "colour=red").status == 0
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as unread:
        listings = [broker.start(*words.split(), stdout=unread) for words in (
            "ls", "actors --json", "projections", "space get s", "space log s")]
    for each in listings:
        assert each.wait() == -signal.SIGPIPE and not each.err, each


def test_what_sub_could_not_write_goes_to_the_next_consumer(broker):
    pub = broker.start("pub", "queue:a", stdin=numbered(3))
    with open("/dev/full", "wb") as full:
        sub = broker.run("sub", "queue:a", stdout=full)
    assert sub.status == 1
    assert sub.err.splitlines()[1:] == [
        "busker: cannot write to standard output: No space left on device"]
    rest = broker.run("sub", "queue:a", "--count", 3)
    assert sorted(rest.out.splitlines()) == numbered(3).splitlines()
    assert pub.wait() == 0


def test_sub_stopped_with_its_pipe_unread_has_acked_nothing(broker):
    sub = broker.subscribe("sub", "queue:a", stdout=subprocess.PIPE)
    pub = broker.start("pub", "queue:a", stdin=numbered(2000))
    wait_until(lambda: select.select([sub.popen.stdout], [], [], 0)[0], "some output")
    assert sub.stop() == 1 and "not acked" in sub.err
    rest = broker.run("sub", "queue:a", "--count", 2000)
    assert sorted(rest.out.splitlines()) == sorted(numbered(2000).splitlines())
    assert pub.wait() == 0


def unix_socket_pair():
    return [end.detach() for end in socket.socketpair()]


def sub_into(broker, reader, *args, connect=os.pipe):
    """Runs `busker sub ARGS | READER`, and gives both when they have ended."""
    reading, writing = connect()
    with open(reading, "rb") as source, open(writing, "wb") as sink:
        both = (broker.start("sub", *args, stdout=sink),
                broker.processes.start(*reader, stdin=source))
    for each in both:
        each.wait()
    return both


@pytest.mark.parametrize("connect", [os.pipe, unix_socket_pair])
@pytest.mark.parametrize("source", [["queue:a"], ["stream:a", "--group", "g"]], ids=str)
@pytest.mark.parametrize("lines, most_repeated", [(1, 0), (10, 0), (1000, 125)])
def test_what_head_did_not_show_goes_to_the_next_consumer(broker, connect, source, lines,
                                                          most_repeated):
    everything = numbered(3000)
    pub = broker.start("pub", source[0], stdin=everything)
    sub, head = sub_into(broker, ["head", "-n", lines], *source, connect=connect)
    assert sub.status == 1 and "cannot write to standard output" in sub.err
    assert head.out == numbered(lines)
    rest = broker.start("sub", *source)
    unseen = set(everything.splitlines()[lines:])
    wait_until(lambda: unseen <= set(rest.out.splitlines()), "all that head did not show")
    assert (pub.wait(), rest.stop()) == (0, 0)
    assert len(rest.out.splitlines()) <= len(unseen) + most_repeated


def test_a_reader_that_takes_everything_has_it_all_acked(broker):
    text = numbered(50_000) + b"\n" * 3
    assert broker.run("pub", "stream:a", stdin=text).status == 0
    for group, form, wanted in ("g", [], text), ("raw", ["--raw"], text.replace(b"\n", b"")):
        sub, cat = sub_into(broker, ["cat"], "stream:a", "-g", group, "--count", 50_003, *form)
        assert (sub.status, cat.out) == (0, wanted)
    assert json.loads(broker.run("info", "stream:a", "--json").out)["backlog"] == 0


def test_a_terminal_gets_a_progress_line(broker):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb"):
        os.set_blocking(screen, False)
        text = bytearray()

        def shows(words):
            text.extend(shown.read() or b"")
            return words in text

        broker.start("sub", "queue:a", stderr=terminal)
        pub = broker.start("pub", "queue:a", stdin=subprocess.PIPE, stderr=terminal, bufsize=0)
        pub.popen.stdin.write(numbered(3))
        wait_until(lambda: shows(b"\r3 acked, ") and shows(b"\r3 received, "), text)
        broker.subscribe("sub", "queue:b").pause()
        broker.start("call", "queue:b", "m", stderr=terminal)
        wait_until(lambda: shows(b"\rwaiting for the reply, "), text)


@pytest.mark.skipif(sanitized(), reason="a sanitizer multiplies the memory used")
def test_a_long_input_is_not_held_in_memory(broker):
    pub = broker.start("pub", "topic:a", stdin=subprocess.PIPE)
    for _ in range(150):
        pub.popen.stdin.write((b"x" * 1023 + b"\n") * 1024)
    assert pub.peak_memory() < 50 * MIB
    pub.popen.stdin.close()
    assert pub.wait() == 0
