"""The broker as a program: where it listens, what it refuses, and how it ends."""

import contextlib
import random
import re
import resource
import signal
import socket
from pathlib import Path

import pytest
from processes import BUSKERD, sanitized

GATED = ["sh", "-c", "echo started >&2; until [ -e go ]; do sleep 0.02; done; cat"]


def has_ipv6_loopback():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


def assert_serves(broker):
    sub = broker.subscribe("sub", "topic:check", "--count", 1)
    assert broker.run("pub", "topic:check", "hello").status == 0
    assert (sub.wait(), sub.out) == (0, b"hello\n")


@pytest.mark.parametrize("listen, announced", [
    ("tcp://127.0.0.1:0", r"tcp://127\.0\.0\.1:[1-9]\d*"),
    ("tcp://localhost:0", r"tcp://\S+:[1-9]\d*"),
    pytest.param("tcp://[::1]:0", r"tcp://\[::1\]:[1-9]\d*",
                 marks=pytest.mark.skipif(not has_ipv6_loopback(), reason="no IPv6 loopback")),
    ("ipc://broker.sock", r"ipc://\S*broker\.sock"),
])
def test_it_serves_at_the_url_that_it_prints(processes, listen, announced):
    broker = processes.broker(listen=listen)
    assert_serves(broker)
    assert broker.process.stop() == 0
    assert re.fullmatch(f"buskerd ready on {announced}\n", broker.process.out.decode())


def test_a_client_may_use_a_host_name(broker):
    broker.url = broker.url.replace("127.0.0.1", "localhost")
    assert_serves(broker)


@pytest.mark.parametrize("args, cause", [
    (["--listen", "7460"], "7460"),
    (["--listen", "tcp://127.0.0.1:99999"], "99999"),
    (["--listen", "tcp://*:0"], "--insecure"),
    (["--listen", "ipc://" + "x" * 200], "107"),
    (["--heartbeat", "fast"], "--heartbeat: 'fast' is not a duration"),
    (["--max-payload", "16M"], "--max-payload: '16M' is not a size"),
    (["--max-payload", "2GiB"], "at most 1023MiB"),
    (["--workers", "0"], "--workers: must be more than 0"),
    (["--data", ""], "--data: the name is empty"),
    (["--max-store", "0"], "--max-store: must be more than 0"),
    (["--port", "1"], "unknown option '--port'"),
    (["start"], "unexpected argument 'start'"),
    (["--key", "k"], "--key needs --allow"),
    (["--allow", "k"], "--allow needs --key"),
    (["--key", "k", "--allow", "k", "--insecure"], "--insecure cannot"),
])
def test_wrong_usage_gets_one_line(processes, args, cause):
    processes.run(BUSKERD, "--listen", "ipc://unused", *args).assert_fails(2, "buskerd: ", cause)


@pytest.mark.parametrize("listen", ["tcp://127.0.0.1:0", "ipc://broker.sock"])
def test_an_address_in_use_is_refused_and_its_owner_unharmed(processes, listen, tmp_path):
    broker = processes.broker(listen=listen)
    second = processes.run(BUSKERD, "--listen", broker.url)
    second.assert_fails(1, broker.url.split("://")[1], "in use")
    assert second.out == b""
    assert not (tmp_path / "busker-data").exists()
    assert_serves(broker)


def test_it_fails_if_it_cannot_say_that_it_is_ready(processes):
    with open("/dev/full", "wb") as full:
        buskerd = processes.run(BUSKERD, "--listen", "ipc://broker", stdout=full)
    buskerd.assert_fails(1, "standard output", "No space left")


def test_settings_reach_the_bus(processes):
    broker = processes.broker(*"--name hub --max-payload 20MiB --heartbeat 200ms --workers 1 "
                               "--link-timeout 20s --spin 0 --drain 0 --max-window 1MiB "
                               "--max-channels 1".split())
    payload = bytes(20 << 20)
    sub = broker.subscribe("sub", "queue:a", "--count", 1, "--raw")
    broker.run("sub", "queue:b").assert_fails(1, "queue:b")
    assert broker.run("pub", "queue:a", "--file", "-", stdin=payload).status == 0
    assert sub.wait() == 0
    assert sub.out == payload


def test_a_silent_worker_loses_its_message_at_the_link_timeout(processes):
    broker = processes.broker("--link-timeout", "2s")
    worker = broker.subscribe("work", "queue:a", "--deadline", "1h", "--", "sh", "-c",
                              "echo started >&2; exec sleep 60")
    call = broker.start("call", "queue:a", "m", "--timeout", "9s")
    worker.wait_err("started")
    worker.pause()
    call.assert_fails(1, "unknown")


def test_garbage_on_the_port_harms_no_other_client(broker):
    print("seed", seed := random.randrange(1 << 32))
    noise = random.Random(seed)
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x00NULL" + bytes(48)
    sub = broker.subscribe("sub", "topic:>", "--count", 1)
    address = ("127.0.0.1", int(broker.url.rsplit(":", 1)[1]))
    with contextlib.ExitStack() as open_sockets:
        for garbage in [b"", b"GET / HTTP/1.1\r\nHost: x\r\n\r\n", bytes(4096), b"\xff" * 4096,
                        greeting[:11], greeting + noise.randbytes(4096), noise.randbytes(1 << 20)]:
            stranger = open_sockets.enter_context(socket.create_connection(address, timeout=5))
            with contextlib.suppress(ConnectionError, TimeoutError):
                stranger.sendall(garbage)
        assert broker.run("pub", "topic:a", "real").status == 0
    assert (sub.wait(), sub.out) == (0, b"real\n")
    assert_serves(broker)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_even_in_the_background_of_a_script(processes, number):
    script = '"$0" --listen ipc://broker --http off & echo "pid $!" >&2; wait $!'
    shell = processes.start("sh", "-c", script, BUSKERD)
    shell.wait_out("buskerd ready")
    pid = shell.wait_err(r"pid (\d+)\n")[1]
    assert processes.run("sh", "-c", f"kill -{int(number)} {pid}").status == 0
    assert shell.wait() == 0


def test_draining_lets_a_call_in_flight_finish(processes, tmp_path):
    broker = processes.broker("--drain", "1h")
    worker = broker.subscribe("work", "queue:a", "--", *GATED)
    call = broker.start("call", "queue:a", "reply")
    worker.wait_err("started")
    broker.process.send_signal(signal.SIGTERM)
    broker.process.wait_err("draining")
    (tmp_path / "go").touch()
    assert (call.wait(), call.out) == (0, b"reply")
    assert broker.process.wait() == 0


@pytest.mark.parametrize("drain, signals", [("200ms", 1), ("1h", 2)])
def test_draining_ends_at_its_limit_or_a_second_signal(processes, drain, signals):
    broker = processes.broker("--drain", drain)
    worker = broker.subscribe("work", "queue:a", "--", *GATED)
    call = broker.start("call", "queue:a", "m")
    worker.wait_err("started")
    for _ in range(signals):
        broker.process.send_signal(signal.SIGTERM)
        broker.process.wait_err("draining")
    assert broker.process.wait() == 0
    assert "work unfinished" in broker.process.err
    call.assert_fails(1, "unknown")
    worker.kill()


def test_it_raises_its_descriptor_limit(processes):
    script = 'ulimit -Sn 64; exec "$0" --listen ipc://broker --http off'
    buskerd = processes.start("sh", "-c", script, BUSKERD)
    buskerd.wait_out("buskerd ready")
    soft, hard = resource.prlimit(buskerd.pid, resource.RLIMIT_NOFILE)
    assert soft == hard > 64


@pytest.mark.skipif(sanitized(), reason="a sanitizer multiplies the memory used")
def test_an_idle_broker_is_small_and_still(processes):
    broker = processes.broker("--http", "127.0.0.1:0")

    def ticks():
        fields = Path(f"/proc/{broker.process.pid}/stat").read_text().split()
        return int(fields[13]) + int(fields[14])

    before = ticks()
    assert broker.run("sub", "topic:a", "--idle", "2s").status == 0
    assert ticks() - before <= 10  # a thread that spun would take about 200
    assert broker.process.peak_memory() < 18e6
