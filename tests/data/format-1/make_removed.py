"""How removed.tar.xz was made, by the first release: see make.py. It has a backup, and a store
whose broker was killed. Both still hold the payloads of a stream that was removed."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from processes import BUSKERD, Processes
from streams import succeed

HERE = Path(__file__).parent.resolve()


def make(processes: Processes) -> None:
    broker = processes.broker("--data", "store")
    for n in range(40):
        for name in "kept", "removed", "later":
            succeed(broker, "pub", f"stream:{name}",
                    f"{name} payload {n}, " * (1 if n % 8 else 500))
    succeed(broker, "rm", "stream:removed", "--yes")
    assert processes.run(BUSKERD, "backup", "--data", "store", "backup").status == 0
    succeed(broker, "pub", "stream:kept", "after the backup")
    broker.process.kill()
    subprocess.run(["tar", "-cJf", HERE / "removed.tar.xz", "--owner=0", "--group=0",
                    "store", "backup"], cwd=processes.folder, check=True)


with tempfile.TemporaryDirectory() as folder:
    with contextlib.closing(Processes(Path(folder), Path(folder))) as started:
        make(started)
