"""The processes of one measurement, which share a temporary folder and end with it."""
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

LIMIT_S = 120

Command = Sequence[str | Path]


class Failure(Exception):
    """A measurement that gave no result."""


@dataclass
class Process:
    child: subprocess.Popen[bytes]
    log: Path
    ending: int = signal.SIGKILL  # the signal that ends it with the group
    may_die: bool = False

    def output(self) -> str:
        return self.log.read_text(errors="replace")


class Group:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started: list[Process] = []
        self.deadline = time.monotonic() + LIMIT_S

    def start(self, command: Command, stdin: IO[bytes] | int | None = subprocess.DEVNULL,
              stdout: int | None = None, variables: dict[str, str] | None = None) -> Process:
        log = self.folder / f"{len(self.started)}.log"
        environment = {**os.environ, "HOME": str(self.folder), "ERL_CRASH_DUMP_SECONDS": "0",
                       **(variables or {})}
        with log.open("wb") as file:
            child = subprocess.Popen(command, cwd=self.folder, env=environment, stdin=stdin,
                                     stdout=stdout or file, stderr=file)
        self.started.append(Process(child, log))
        return self.started[-1]

    def check(self) -> None:
        """Fails if any process has, or if time is up."""
        failed = [f"{p.child.args!r} exited {p.child.returncode}"
                  for p in self.started if p.child.poll() and not p.may_die]
        if failed or time.monotonic() > self.deadline:
            logs = "".join(process.output()[-2000:] for process in self.started)
            raise Failure(logs + (failed[0] if failed else f"no result in {LIMIT_S} s"))

    def wait_for(self, condition: Callable[[], object], pause_s: float = 0.05) -> None:
        while not condition():
            self.check()
            time.sleep(pause_s)

    def wait_for_text(self, process: Process, pattern: str) -> str:
        """Returns the first match in the process's output."""
        self.wait_for(lambda: re.search(pattern, process.output()), pause_s=0.002)
        return str(re.findall(pattern, process.output())[0])


@contextlib.contextmanager
def process_group() -> Iterator[Group]:
    with tempfile.TemporaryDirectory(prefix="busker-bench-") as folder:
        group = Group(Path(folder))
        try:
            yield group
        finally:
            for process in group.started:
                process.child.send_signal(process.ending)
                process.child.wait()


def run_main(main: Callable[[], None]) -> None:
    """Runs a script so that neither a failure nor a signal leaves a process or a traceback."""
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        main()
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
