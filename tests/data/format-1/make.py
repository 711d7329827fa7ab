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

from kept_stores import make_orders, make_trimmed
from processes import Processes
from streams import content, succeed

HERE = Path(__file__).parent.resolve()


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
