"""How app.tar.xz was made. What make.py says of its files, and of running it, holds here too."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from processes import Processes
from streams import succeed
from teller import UNLUCKY, Bank


def make_spaces(broker):
    """A snapshot that holds properties and a tombstone, and edits from after it."""
    succeed(broker, "space", "put", "house", "door", "colour=red", "lock=")
    succeed(broker, "space", "put", "house", "shed", "colour=green")
    succeed(broker, "space", "rm", "house", "shed")
    for reading in range(4, 103):
        succeed(broker, "space", "put", "house", "meter", f"reading={reading}")
    succeed(broker, "space", "put", "家", "窓", "色=青")
    assert broker.process.stop() == 0


def make(bank):
    """Every table: an index past its first row, a snapshot, ids, records, offsets and a skip."""
    bank.ask(*(f"transfer pay{n} - ada 2" for n in range(75)), "transfer rent ada bob 40",
             f"transfer prize - 日本 {UNLUCKY}", "transfer tip 日本 cy 13")
    unlucky, = (event for event in bank.events() if event.cents == UNLUCKY)
    bank.ask(f"skip {unlucky.partition} {unlucky.offset}", "view moves", "view total")
    bank.process.kill()
    subprocess.run(["tar", "-cJf", Path(__file__).resolve().with_name("app.tar.xz"), "--owner=0",
                    "--group=0", "-C", bank.store, *sorted(f.name for f in bank.store.iterdir())],
                   check=True)


with tempfile.TemporaryDirectory() as folder:
    with contextlib.closing(Processes(Path(folder), Path(folder))) as processes:
        make_spaces(processes.broker("--data", "data", "--partitions", "2"))
        make(Bank(processes, Path(folder) / "data"))
