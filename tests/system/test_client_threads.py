"""The threads that a client starts, as docs/bus.md lists them."""

import subprocess
from pathlib import Path


def added_threads(process):
    """A sanitizer's thread has the program's name, as the main thread does."""
    names = [(task / "comm").read_text().strip()
             for task in Path(f"/proc/{process.pid}/task").iterdir()]
    return sorted(name for name in names if name != "busker")


def test_a_client_adds_four_threads(broker):
    sub = broker.subscribe("sub", "topic:news")
    pub = broker.start("pub", "topic:news", stdin=subprocess.PIPE)
    with pub.popen.stdin as lines:
        lines.write(b"hello\n")
        lines.flush()
        sub.wait_out("hello")
        for client in pub, sub:
            client.wait_for(lambda: len(added_threads(client)) >= 4, "the threads' names")
            assert added_threads(client) == ["ZMQbg/IO/0", "ZMQbg/Reaper", "bsk-watchdog",
                                             "bsk-worker"]
    assert pub.wait() == 0
