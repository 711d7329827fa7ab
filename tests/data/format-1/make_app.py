"""How app.tar.xz was made. What make.py says of its files, and of running it, holds here too."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from kept_stores import make_bank, make_spaces
from processes import Processes
from teller import Bank


def make(bank):
    make_bank(bank)
    bank.process.kill()
    subprocess.run(["tar", "-cJf", Path(__file__).resolve().with_name("app.tar.xz"), "--owner=0",
                    "--group=0", "-C", bank.store, *sorted(f.name for f in bank.store.iterdir())],
                   check=True)


with tempfile.TemporaryDirectory() as folder:
    with contextlib.closing(Processes(Path(folder), Path(folder))) as processes:
        broker = processes.broker("--data", "data", "--partitions", "2")
        make_spaces(broker)
        assert broker.process.stop() == 0
        make(Bank(processes, Path(folder) / "data"))
