"""What a broker tells systemd. The tests listen on a socket of their own, as systemd does."""
import os
import signal
import socket
import time
from pathlib import Path

import pytest

from processes import BUSKER, BUSKERD, DEADLINE

UNIT = Path(__file__).resolve().parents[2] / "brokers/buskerd/system/buskerd.service"


@pytest.fixture(params=["path", "abstract"])
def manager(request, processes):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(processes.logs / "notify") if request.param == "path" else "")
        listener.settimeout(DEADLINE)
        yield listener


def start(processes, address, *options):
    return processes.start(BUSKERD, "--listen", "tcp://127.0.0.1:0", "--data", "data", *options,
                           env={"NOTIFY_SOCKET": os.fsdecode(address).replace("\0", "@")})


def next_state(manager):
    return dict(line.split("=") for line in manager.recv(4096).decode().splitlines())


def test_a_broker_tells_when_it_is_ready_reloading_and_stopping(processes, manager):
    assert "\nType=notify\n" in UNIT.read_text()
    config = processes.folder / "b.ini"
    config.write_text("drain = 10m\n")
    broker = start(processes, manager.getsockname(), "--config", config)
    assert next_state(manager) == {"READY": "1"}
    url = broker.out.decode().split()[3]  # printed already
    assert processes.run(BUSKER, "-s", url, "pub", "stream:s", "m").status == 0

    for logged in "info: reloaded", "error: not reloaded":
        before_us = time.monotonic_ns() // 1000
        broker.send_signal(signal.SIGHUP)
        state = next_state(manager)
        assert state["RELOADING"] == "1"
        assert before_us <= int(state["MONOTONIC_USEC"]) <= time.monotonic_ns() // 1000
        assert next_state(manager) == {"READY": "1"} and logged in broker.err
        config.write_text("broken")

    assert broker.stop() == 0
    state = next_state(manager)
    assert state["STOPPING"] == "1" and int(state["EXTEND_TIMEOUT_USEC"]) > 600e6


def test_a_broker_whose_store_does_not_open_never_says_that_it_is_ready(processes, manager):
    (processes.folder / "data").write_text("a file")
    assert start(processes, manager.getsockname()).wait() != 0
    manager.setblocking(False)
    with pytest.raises(BlockingIOError):
        manager.recv(4096)


@pytest.mark.parametrize("name, cause", [("{}/absent", "No such file"), ("word", "not the address"),
                                         ("{}/" + "x" * 108, "not the address")])
def test_a_broker_that_cannot_notify_says_why_and_serves(processes, name, cause):
    broker = start(processes, name.format(processes.logs))
    broker.wait_err(f"warning: cannot notify systemd.*{cause}")
    url = broker.wait_out(r"ready on (\S+)\n")[1]
    assert processes.run(BUSKER, "-s", url, "pub", "stream:s", "m").status == 0
