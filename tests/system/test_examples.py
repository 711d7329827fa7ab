"""Runs every example as its reader would."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from processes import BUILD, wait_until

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = BUILD / "examples"
FREE_PORT = "tcp://127.0.0.1:0"


def output_of(process):
    assert process.wait() == 0, process
    return process.out.decode()


def test_first_actor(processes):
    assert output_of(processes.run(EXAMPLES / "first_actor")) == "120 cents\n"


def test_the_manual_opens_with_the_first_actor_in_30_lines():
    source = (ROOT / "examples" / "first_actor.c").read_text()
    assert len(source.splitlines()) <= 30
    manual = (ROOT / "docs/guide/actors.md").read_text()
    assert re.search(r"```c\n(.*?)```", manual, re.S)[1] == source


def test_the_fleet(processes, tmp_path):
    fleet = processes.run(ROOT / "examples/fleet/fleet.sh",
                          env={"PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}", "TMPDIR": tmp_path})
    assert [line.strip() for line in output_of(fleet).splitlines() if line.startswith(" ")] == [
        "fan.speed: 900 rpm", "pump.pressure: 3.9 bar", "pump.alarm: too high",
        "open the valve",
        "fan.speed: 900 rpm", "pump.pressure: 2.0 bar", "pump.alarm: none",
    ]
    assert "fan may use only its own name" in fleet.err
    assert "fan lacks the right 'consume' for stream:commands.pump" in fleet.err
    assert not list(tmp_path.iterdir())


def test_local_bus(processes):
    assert output_of(processes.run(EXAMPLES / "local_bus")).splitlines() == [
        "cat.png: acked, 64x64",
        "notes.txt: failed, not an image",
    ]


def test_first_stream_is_the_manuals_and_goes_on_where_it_stopped(processes):
    manual = (ROOT / "docs/guide/streams.md").read_text()
    source = (ROOT / "examples" / "first_stream.c").read_text()
    assert re.search(r"```c\n(.*?)```", manual, re.S)[1] == source
    for offset in range(2):
        assert output_of(processes.run(EXAMPLES / "first_stream")) == f"billed order {offset}\n"


@pytest.mark.parametrize("page, example, second_run", [
    ("entities.md", "first_entity", "version 2: 100 cents\nrefused: not enough money\n"),
    ("projections.md", "first_projection", "back: 1\nfront: 4\n"),
])
def test_a_page_opens_with_an_application_that_goes_on(processes, page, example, second_run):
    manual = (ROOT / "docs/guide" / page).read_text()
    program, output = re.findall(r"```\w+\n(.*?)```", manual, re.S)[:2]
    assert program == (ROOT / "examples" / f"{example}.c").read_text()
    for expected in output, second_run:
        assert output_of(processes.run(EXAMPLES / example)) == expected


def test_the_worker_pool_survives_its_workers(processes):
    pool = processes.run(EXAMPLES / "worker_pool")
    assert output_of(pool) == "78498 primes, after 15 failures\n"
    failed = re.findall(r"attempt \d failed: job (\d+) blew a fuse", pool.err)
    assert sorted(map(int, failed)) == [*range(0, 100, 7)]


def test_ping_pong_in_one_process(processes):
    assert output_of(processes.run(EXAMPLES / "ping_pong")) == "1000 hits\n"


def test_ping_pong_in_two_processes(processes):
    pong = processes.start(EXAMPLES / "ping_pong", "pong", FREE_PORT)
    ping = processes.run(EXAMPLES / "ping_pong", "ping", pong.wait_err(r"waits on (\S+)\n")[1])
    assert output_of(ping) == "1000 hits\n"
    assert ping.err == ""
    assert pong.wait() == 0


def test_statistics_through_a_broker(processes, broker):
    def client(*numbers):
        return processes.run(EXAMPLES / "statistics_client", broker.url, *numbers)

    client(1).assert_fails(1, "no consumer")
    processes.start(EXAMPLES / "statistics_worker", broker.url).wait_err("subscribed")
    client().assert_fails(1, "the sample is empty")
    client(1, "two").assert_fails(1, "'two' is not a number")
    broker.run("call", "queue:statistics", "plain text").assert_fails(1, "no stats.Sample")
    assert output_of(client(3, -4, 8.5)) == "count 3, min -4, mean 2.5, max 8.5\n"


@pytest.fixture
def texts():
    """Real files. What a word is outside ASCII depends on the version of wc."""
    paths = [*sorted(ROOT.glob("src/*/*.[ch]")), *sorted(ROOT.glob("docs/**/*.md"))]
    return [path for path in paths if path.read_bytes().isascii()]


def wc(*paths):
    lines = subprocess.check_output(["wc", "-lwc", *paths], text=True).splitlines()
    return lines[-1].split()[:3]


def start_nodes(processes, count):
    nodes = [processes.start(EXAMPLES / "word_count_node", FREE_PORT) for _ in range(count)]
    return nodes, [node.wait_err(r"ready on (\S+)\n")[1] for node in nodes]


def open_once_read(fifo):
    """Opens a FIFO for writing as soon as it has a reader."""

    def attempt():
        try:
            return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return None

    descriptor = wait_until(attempt, f"a reader of {fifo}")
    os.set_blocking(descriptor, True)
    return os.fdopen(descriptor, "wb")


def test_word_count_agrees_with_wc(processes, texts, tmp_path):
    _, urls = start_nodes(processes, 3)
    awkward = {"empty": b"", "unended": b"no line end", "long": b"x" * 50000 + b" y"}
    for name, content in awkward.items():
        (tmp_path / name).write_bytes(content)
    paths = [tmp_path / name for name in awkward] + texts
    count = processes.run(EXAMPLES / "word_count", ",".join(urls), *paths)
    assert output_of(count).split() == wc(*paths)
    processes.run(EXAMPLES / "word_count", urls[0], "absent").assert_fails(1, "absent")


def test_word_count_agrees_with_wc_when_a_node_is_killed_holding_work(processes, texts, tmp_path):
    nodes, urls = start_nodes(processes, 3)
    book, fifo = tmp_path / "book", tmp_path / "fifo"
    book.write_bytes(b"".join(path.read_bytes() for path in texts) * 8)
    os.mkfifo(fifo)
    count = processes.start(EXAMPLES / "word_count", ",".join(urls), fifo, *texts)
    # It opens its first file once every node has a counter. A frozen node then keeps its piece.
    with open_once_read(fifo) as feed:
        nodes[1].pause()
        feed.write(book.read_bytes())
    assert count.status is None
    nodes[1].kill()
    assert output_of(count).split() == wc(book, *texts)
    assert f"taking a piece back from {urls[1]}" in count.err


def test_word_count_gives_no_total_when_every_node_is_lost(processes, tmp_path):
    (node,), (url,) = start_nodes(processes, 1)
    os.mkfifo(tmp_path / "fifo")
    count = processes.start(EXAMPLES / "word_count", url, "fifo")
    with open_once_read(tmp_path / "fifo") as feed:
        node.pause()
        feed.write(b"some words")
    node.kill()
    assert count.wait() == 1
    assert count.out == b""
    assert "no node is left" in count.err


def test_first_publish_is_the_manuals_and_uses_the_broker_of_the_environment(processes, broker):
    manual = (ROOT / "docs/guide/bus.md").read_text()
    source = (ROOT / "examples" / "first_publish.c").read_text()
    assert re.search(r"```c\n(.*?)```", manual, re.S)[1] == source
    assert output_of(processes.run("env", f"BUSKER_URL={broker.url}",
                                   EXAMPLES / "first_publish")) == ""
    assert output_of(broker.run("sub", "stream:orders", "--count", "1")) == "2 lamps\n"
