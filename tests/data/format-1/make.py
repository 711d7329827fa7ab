"""How store.tar.xz and messages.jsonl were made. tests/system/test_format.py reads them.

They stand for the stores that users have, so never make them again once format 1 is released.
A new format gets a folder of its own.

    BUSKER_BUILD=build/release PYTHONPATH=tests/support:build/release/python \\
        /usr/bin/python3 tests/data/format-1/make.py
"""

import contextlib
import subprocess
import tempfile
from pathlib import Path

import zmq
from peer import Peer
from processes import Processes
from streams import content, lines, succeed, wait_for_start

HERE = Path(__file__).parent.resolve()


def make_orders(broker):
    """Every part of a message; a group with a dead letter, and one with a hole in its acks."""
    succeed(broker, "retain", "stream:orders", "--age", "36500d", "--bytes", "1GB")
    succeed(broker, "pub", "stream:orders", "2 lamps", "--key", "o-17", "--type", "Ordered",
            "--header", "via=web", "--header", "via=eu")
    succeed(broker, "pub", "stream:orders", "--key", b"\xfe", stdin=b"bad\n\n\xff\0\n")
    succeed(broker, "pub", "stream:orders", "spans pages " * 1500)
    worker = broker.subscribe("work", "stream:orders", "--group", "mail", "--attempts", 1,
                              "--", "sh", "-c", "! grep -q bad && echo done")
    worker.wait_out("(done\n){4}")
    succeed(broker, "sub", "stream:orders.dead.mail", "--count", 1)
    assert worker.stop() == 0
    succeed(broker, "sub", "stream:orders", "--group", "billing", "--count", 1)
    stuck = broker.subscribe("work", "stream:orders", "--group", "billing",
                             "--", "sh", "-c", "echo started; sleep 60")
    stuck.wait_out("started")
    succeed(broker, "sub", "stream:orders", "--group", "billing", "--count", 2)
    stuck.reap()


def make_trimmed(broker):
    """A log that has lost a prefix, and with it a named producer's records; and an emptied one."""
    with zmq.Context() as context:
        peer = Peer(context, broker.url).greet()
        named = peer.open(b"stream:trimmed", producer_id=7, name=b"importer", holder=1)
        named.publish(b"0", b"1", position=b"line 2")
        named.acked()
        peer.socket.close()
    succeed(broker, "pub", "stream:trimmed", stdin=lines(2, 20))
    succeed(broker, "pub", "stream:emptied", stdin=lines(0, 5))
    for address, count in ("stream:trimmed", 12), ("stream:emptied", 5):
        succeed(broker, "retain", address, "--acked")
        succeed(broker, "sub", address, "--group", "g", "--count", count)
        wait_for_start(broker, address, count)


def make(broker):
    make_orders(broker)
    make_trimmed(broker)
    assert broker.process.stop() == 0
    broker.start_again()
    succeed(broker, "pub", "stream:日志", "only in the write-ahead log")
    (HERE / "messages.jsonl").write_bytes(b"".join(
        content(broker, f"stream:{name}", "--json")
        for name in ("orders", "orders.dead.mail", "trimmed", "日志")))
    broker.process.kill()
    subprocess.run(["tar", "-cJf", HERE / "store.tar.xz", "--owner=0", "--group=0", "-C",
                    broker.data, *sorted(file.name for file in broker.data.iterdir())], check=True)


with tempfile.TemporaryDirectory() as folder:
    with contextlib.closing(Processes(Path(folder), Path(folder))) as processes:
        make(processes.broker())
