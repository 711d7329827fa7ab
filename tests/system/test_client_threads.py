"""The threads that a client starts, as docs/guide/bus.md lists them."""

import subprocess
from pathlib import Path

import pytest


def added_threads(process):
    """A sanitizer's thread has the program's name, as the main thread does."""
    names = [(task / "comm").read_text().strip()
             for task in Path(f"/proc/{process.pid}/task").iterdir()]
    return sorted(name for name in names if name != "busker")


@pytest.mark.parametrize("listen, libzmqs", [(None, ["ZMQbg/IO/0", "ZMQbg/Reaper"]),
                                             ("ipc://b", [])])
def test_a_client_adds_only_the_threads_that_it_needs(processes, listen, libzmqs):
    broker = processes.broker(listen=listen)
    wanted = [*libzmqs, "bsk-watchdog", "bsk-worker"]
    sub = broker.subscribe("sub", "topic:news")
    pub = broker.start("pub", "topic:news", stdin=subprocess.PIPE)
    with pub.popen.stdin as lines:
        lines.write(b"hello\n")
        lines.flush()
        sub.wait_out("hello")
        for client in pub, sub:
            client.wait_for(lambda: len(added_threads(client)) >= len(wanted), "the threads' names")
            assert added_threads(client) == wanted
    assert pub.wait() == 0
