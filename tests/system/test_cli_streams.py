"""Streams, groups and retention from the command line."""

import datetime
import subprocess
import time

from processes import wait_until
from streams import content, disk_used, info, lines, next_of, objects, succeed, wait_for_start


def test_a_stream_is_read_from_any_place(broker):
    succeed(broker, "pub", "stream:a", stdin=lines(0, 5))
    succeed(broker, "pub", "stream:a", stdin=lines(5, 10))
    stored = objects(content(broker, "stream:a", "--json"))
    assert [(m["offset"], m["payload"]) for m in stored] == [(n, str(n)) for n in range(10)]
    when = datetime.datetime.fromisoformat(stored[5]["time"])
    assert abs(when.timestamp() - time.time()) < 600
    abroad = when.astimezone(datetime.timezone(datetime.timedelta(hours=-9.5))).isoformat()
    places = [("start", 0), (3, 3), (10, 10), ("end", 10), (stored[5]["time"], 5), (abroad, 5),
              ("0001-01-01T00:00:00Z", 0), ("9999-01-01T00:00:00Z", 10)]
    readers = [broker.subscribe("sub", "stream:a", "--from", place, "--count", 11 - first)
               for place, first in places]
    succeed(broker, "pub", "stream:a", "10")
    for reader, (_, first) in zip(readers, places):
        assert (reader.wait(), reader.out) == (0, lines(first, 11)), reader
    broker.run("sub", "stream:a", "--from", 12).assert_fails(2, "offset 12 is past the end, 11")
    broker.run("sub", "stream:a", "--group", "x.y").assert_fails(2, "bad group 'x.y'")


def test_json_copies_one_stream_to_another(broker):
    succeed(broker, "pub", "stream:a", "--key", "k", "--type", "t", "--header", "h=v",
            stdin=b"text\n\xff\0\n\n")
    printed = content(broker, "stream:a", "--json")
    succeed(broker, "pub", "stream:b", "--json", stdin=printed)
    copied = objects(content(broker, "stream:b", "--json"))
    assert len(copied) == 3
    for original, copy in zip(objects(printed), copied):
        assert copy["time"] > original["time"]
        assert copy == {**original, "address": "stream:b", "time": copy["time"]}


def test_a_group_goes_on_from_where_it_stopped_even_after_a_kill(broker):
    succeed(broker, "pub", "stream:a", stdin=lines(0, 100))
    for first in 10, 30, 50:
        got = objects(succeed(broker, "sub", "stream:a", "-g", "g", "--from", 10, "--count", 20,
                              "--json"))
        assert [(m["offset"], m["attempt"]) for m in got] == [(first + n, 1) for n in range(20)]
        broker.restart()
    assert succeed(broker, "sub", "stream:a", "-g", "other", "--count", 1) == b"0\n"
    assert succeed(broker, "sub", "stream:a", "-g", "late", "--from", "end", "--count", 0) == b""
    assert next_of(broker, "stream:a", "late") == b"new\n"


def test_a_count_leaves_the_rest_to_the_groups_others(processes):
    broker = processes.broker("--link-timeout", "5m")
    frozen = broker.subscribe("sub", "stream:a", "--group", "g", "--count", 3)
    frozen.pause()
    succeed(broker, "pub", "stream:a", stdin=lines(0, 50))
    assert succeed(broker, "sub", "stream:a", "--group", "g", "--count", 40) == lines(1, 41)
    frozen.resume()
    assert (frozen.wait(), frozen.out) == (0, b"0\n41\n42\n")  # a new consumer is sent only one
    rest = objects(succeed(broker, "sub", "stream:a", "--group", "g", "--count", 7, "--json"))
    assert [(m["offset"], m["attempt"]) for m in rest] == [(n, 1) for n in range(43, 50)]


def test_a_group_keeps_what_could_not_be_written(broker):
    succeed(broker, "pub", "stream:a", "precious")
    with open("/dev/full", "wb") as full:
        assert broker.run("sub", "stream:a", "--group", "g", stdout=full).status == 1
    assert next_of(broker, "stream:a", "g") == b"precious\n"


def test_work_retries_and_then_makes_a_dead_letter(broker):
    succeed(broker, "pub", "stream:a", "--key", "k", "--header", "h=v", stdin=b"a\nbad\nb\n")
    script = 'm=$(cat); echo "$m"; [ "$m" != bad ] || exit 3'
    began = time.monotonic()
    worker = broker.subscribe("work", "stream:a", "--group", "g", "--attempts", 3,
                              "--backoff", "100ms", "--", "sh", "-c", script)
    [dead] = objects(succeed(broker, "sub", "stream:a.dead.g", "--count", 1, "--json"))
    assert time.monotonic() - began >= 0.3
    assert (dead["payload"], dead["key"]) == ("bad", "k")
    assert int(dead["headers"].pop("busker-identity")) > 0
    assert dead["headers"] == {"h": "v", "busker-origin": "stream:a", "busker-offset": "1",
                               "busker-attempts": "3", "busker-reason": "exit 3"}
    worker.wait_out(r"\bb\n")
    assert worker.stop() == 0
    assert sorted(worker.out.split()) == [b"a", b"b", b"bad", b"bad", b"bad"]
    assert "failed on offset 1, attempt 3: exit 3" in worker.err
    assert next_of(broker, "stream:a", "g") == b"new\n"


def test_order_by_key_holds_across_workers_and_retries(broker, tmp_path):
    text = "".join(f'{{"key":"{key}","payload":"{key}{n}"}}\n' for n in range(8) for key in "abc")
    fails_once = 'm=$(cat); case $m in ?2|?5) mkdir $m && exit 1;; esac; echo $m >> done'
    for order in ["--ordered"], []:  # the group stores it
        broker.subscribe("work", "stream:a", "--group", "g", *order, "--jobs", 3,
                         "--backoff", "50ms", "--", "sh", "-c", fails_once)
    broker.subscribe("sub", "stream:a", "--group", "h")
    broker.run("sub", "stream:a", "--group", "h", "--ordered").assert_fails(2, "order by key")
    (tmp_path / "done").touch()
    succeed(broker, "pub", "stream:a", "--json", stdin=text.encode())
    wait_until(lambda: (tmp_path / "done").read_text().count("\n") == 24, "every job")
    done = (tmp_path / "done").read_text().split()
    for key in "abc":
        assert [m for m in done if m[0] == key] == [f"{key}{n}" for n in range(8)]


def test_retain_replaces_shows_and_clears_the_rules(broker):
    def rules():
        return [info(broker, "stream:a")[name] for name in ("age", "bytes", "acked")]

    assert succeed(broker, "retain", "stream:a") == (
        b"age none\nbytes none\nacked no\nstart 0\nend 0\nstored 0\nlatest no\nid-window 1d\n"
        b"delayed 0\n")
    assert succeed(broker, "retain", "stream:a", "--age", "168h", "--bytes", "10GB") == b""
    broker.restart()
    assert rules() == ["7d", "10GB", "no"]
    succeed(broker, "retain", "stream:a", "--acked")
    assert rules() == ["none", "none", "yes"]
    succeed(broker, "retain", "stream:a", "--clear")
    assert rules() == ["none", "none", "no"]


def test_retention_by_age_empties_the_log_and_offsets_go_on(broker):
    succeed(broker, "retain", "stream:kept", "--age", "1h")
    for address in "stream:kept", "stream:a":
        succeed(broker, "pub", address, stdin=lines(0, 10))
    succeed(broker, "retain", "stream:a", "--age", "100ms")
    assert wait_for_start(broker, "stream:a", 10) == 10
    succeed(broker, "retain", "stream:a", "--clear")
    broker.restart()
    succeed(broker, "pub", "stream:a", "later")
    [only] = objects(content(broker, "stream:a", "--json"))
    assert (only["offset"], only["payload"]) == (10, "later")
    assert content(broker, "stream:kept") == lines(0, 10)


def test_retention_by_acks_waits_for_every_group(broker):
    succeed(broker, "pub", "stream:a", stdin=lines(0, 100))
    succeed(broker, "sub", "stream:a", "--group", "slow", "--count", 30)
    succeed(broker, "sub", "stream:a", "--group", "quick", "--count", 100)
    succeed(broker, "retain", "stream:a", "--acked")
    assert wait_for_start(broker, "stream:a", 30) == 30
    assert succeed(broker, "sub", "stream:a", "--group", "slow", "--count", 70) == lines(30, 100)
    assert wait_for_start(broker, "stream:a", 100) == 100


def test_retention_by_bytes_frees_the_disk_and_tells_those_it_overtakes(broker):
    total = 30_000
    succeed(broker, "sub", "stream:a", "--group", "g", "--count", 0)
    succeed(broker, "pub", "stream:a", stdin=lines(0, total, width=999))
    assert disk_used(broker) > 30e6
    slow = broker.subscribe("sub", "stream:a", "--idle", "1h", stdout=subprocess.PIPE)
    first = slow.popen.stdout.readline()
    succeed(broker, "retain", "stream:a", "--bytes", "2MB")
    start = wait_for_start(broker, "stream:a", total - 2000)
    assert start < total and info(broker, "stream:a")["stored"] <= 2e6
    wait_until(lambda: disk_used(broker) < 8e6, "the disk space to come back")

    for options in ["--group", "g"], ["--from", 0]:
        late = broker.run("sub", "stream:a", *options, "--count", total - start)
        assert (late.status, late.out) == (1, lines(start, total, width=999))
        assert f"lost {start} of the messages, which retention removed" in late.err
    got = [int(first)]
    while got[-1] < total - 1:
        got.append(int(slow.popen.stdout.readline()))
    assert got == sorted(set(got))
    assert slow.stop() == 1
    assert f"lost {total - len(got)} of" in slow.err


def test_a_trim_inside_a_batch_leaves_the_trimmed_messages_in_no_file(processes):
    broker = processes.broker()
    succeed(broker, "pub", "stream:s", stdin=lines(0, 500, "secret") + lines(0, 500, "kept"))
    succeed(broker, "trim", "stream:s", "--to", 500, "--yes")
    wait_until(lambda: not any(b"secret" in file.read_bytes() for file in broker.data.iterdir()),
               "the files to be rid of them")
    assert content(broker, "stream:s") == lines(0, 500, "kept")
