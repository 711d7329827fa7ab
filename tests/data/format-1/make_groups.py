"""How groups.tar.xz was made, by the first release: see make.py."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from kept_stores import make_groups
from processes import Processes

HERE = Path(__file__).parent.resolve()


def make(processes: Processes) -> None:
    broker = processes.broker("--data", "store")
    make_groups(broker, 200)
    broker.process.kill()
    subprocess.run(["tar", "-cJf", HERE / "groups.tar.xz", "--owner=0", "--group=0", "store"],
                   cwd=processes.folder, check=True)


with tempfile.TemporaryDirectory() as folder:
    with contextlib.closing(Processes(Path(folder), Path(folder))) as started:
        make(started)
