"""How groups.tar.xz was made, by the first release: see make.py. stream:jobs has the lines 0 to
199, and a group in each state that a broker could be killed in."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from processes import Broker, Processes
from streams import lines, succeed

HERE = Path(__file__).parent.resolve()


def work(broker: Broker, group: str, count: int, succeeds: str, *options: object) -> None:
    """Runs that many jobs, and acks those whose number `n` meets the condition."""
    worker = broker.subscribe("work", "stream:jobs", "--group", group, *options, "--",
                              "sh", "-c", f"n=$(cat); echo ran >&2; [ $(({succeeds})) = 1 ]")
    worker.wait_for(lambda: worker.err.count("ran\n") == count, "its jobs")
    assert worker.stop() == 0


def make(processes: Processes) -> None:
    broker = processes.broker("--data", "store")
    succeed(broker, "pub", "stream:jobs", stdin=lines(0, 200))
    work(broker, "gaps", 200, "n % 2 == 0", "--backoff", "1m")
    succeed(broker, "sub", "stream:jobs", "--group", "paused", "--count", 190)
    succeed(broker, "pause", "stream:jobs", "--group", "paused")
    for group in "dead", "redriven":
        work(broker, group, 200, "n % 20 != 0", "--attempts", 1)
        succeed(broker, "sub", f"stream:jobs.dead.{group}", "--count", 10)
    succeed(broker, "redrive", "stream:jobs", "--group", "redriven")
    work(broker, "redriven", 10, "n % 40 == 0", "--backoff", "1m")
    broker.process.kill()
    subprocess.run(["tar", "-cJf", HERE / "groups.tar.xz", "--owner=0", "--group=0", "store"],
                   cwd=processes.folder, check=True)


with tempfile.TemporaryDirectory() as folder:
    with contextlib.closing(Processes(Path(folder), Path(folder))) as started:
        make(started)
