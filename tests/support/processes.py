"""Starts programs for a test, reaps them after it, and fails it if a sanitizer spoke.

Tests get these through the fixtures `processes` and `broker` in tests/conftest.py:

    def test_a_call(broker):
        broker.subscribe("work", "queue:shout", "--", "tr", "a-z", "A-Z")
        assert broker.run("call", "queue:shout", "hello").out == b"HELLO"
"""

import contextlib
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

BUILD = Path(os.environ["BUSKER_BUILD"]).resolve()
BUSKER = BUILD / "bin" / "busker"
BUSKERD = BUILD / "bin" / "buskerd"
DEADLINE = 60  # seconds; only a failing test waits this long
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL|SUMMARY): \w+Sanitizer|: runtime error: ")


def sanitized():
    """Whether this build has a sanitizer, which makes figures for memory meaningless."""
    return re.search(rb"__[at]san_init|__ubsan_", BUSKERD.read_bytes()) is not None


def wait_until(condition, what, timeout=DEADLINE):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.01)
    return value


class Process:
    """A program in a process group of its own. Its output goes to files, so it never blocks.

    `stdin` is bytes, or anything that Popen takes; so are `stdout` and the other arguments.
    """

    def __init__(self, argv, files, stdin=b"", **popen):
        self.argv = [arg if isinstance(arg, bytes) else str(arg) for arg in argv]
        self.out_path = files.with_suffix(".out")
        self.err_path = files.with_suffix(".err")
        with contextlib.ExitStack() as opened:
            if isinstance(stdin, bytes):
                files.with_suffix(".in").write_bytes(stdin)
                stdin = opened.enter_context(files.with_suffix(".in").open("rb"))
            popen.setdefault("stdout", opened.enter_context(self.out_path.open("wb")))
            popen.setdefault("stderr", opened.enter_context(self.err_path.open("wb")))
            self.popen = subprocess.Popen(self.argv, stdin=stdin, start_new_session=True, **popen)
        self.pid = self.popen.pid

    def __repr__(self):
        return f"<{str(self.argv)[:300]} status={self.status} stderr={self.err[-2000:]!r}>"

    @property
    def out(self):
        """Standard output so far, as bytes."""
        return self.out_path.read_bytes()

    @property
    def err(self):
        """Standard error so far, as text."""
        return self.err_path.read_text(errors="replace")

    @property
    def status(self):
        """The exit status, minus the signal that killed it, or None while it runs."""
        if self.popen.returncode is not None:
            return self.popen.returncode
        # Left unreaped, so that its id, which is also its group's, cannot pass to a stranger.
        ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended is None:
            return None
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status

    def wait(self, timeout=DEADLINE):
        wait_until(lambda: self.status is not None, ("the end of", self), timeout)
        return self.status

    def wait_for(self, condition, what):
        """As wait_until, but fails at once if the program ends first."""

        def check():
            ended = self.status is not None
            value = condition()
            assert value or not ended, f"{self} ended before {what}"
            return value

        return wait_until(check, (what, self))

    def wait_out(self, pattern):
        """Waits for a regular expression to match standard output, and returns the match."""
        return self.wait_for(lambda: re.search(pattern, self.out.decode(errors="replace")), pattern)

    def wait_err(self, pattern):
        return self.wait_for(lambda: re.search(pattern, self.err), pattern)

    def send_signal(self, number):
        os.kill(self.pid, number)

    def stop(self, number=signal.SIGTERM):
        """Sends a signal and returns the exit status."""
        self.send_signal(number)
        return self.wait()

    def kill(self):
        return self.stop(signal.SIGKILL)

    def pause(self):
        self.send_signal(signal.SIGSTOP)
        self.wait_for(self.is_paused, "its pause")

    def is_paused(self):
        return proc_status(self.pid, "State") == "T"

    def resume(self):
        self.send_signal(signal.SIGCONT)

    def peak_memory(self):
        """The most that it has had resident, in bytes. It must still be running."""
        return int(proc_status(self.pid, "VmHWM")) * 1024

    def assert_fails(self, status, *causes):
        """It ends with this status, and one line on standard error that holds every cause."""
        assert self.wait() == status, self
        assert len(self.err.splitlines()) == 1, self
        for cause in causes:
            assert cause in self.err, self

    def reap(self):
        """Kills whatever is left of its group."""
        if self.popen.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        with contextlib.suppress(BrokenPipeError), self.popen:
            pass  # leaving the block closes the pipes and waits


def proc_status(pid, field):
    return re.search(rf"{field}:\s*(\S+)", Path(f"/proc/{pid}/status").read_text())[1]


def own_memory(pid):
    """Resident bytes without mapped files, whose pages come and go with the machine's load."""
    return int(proc_status(pid, "RssAnon")) * 1024


class NewLines:
    """Each pass over it gives the whole lines that the file has gained."""

    def __init__(self, path):
        self.path, self.position = path, 0

    def __iter__(self):
        with self.path.open("rb") as file:
            file.seek(self.position)
            lines = file.read().split(b"\n")[:-1]
        self.position += sum(map(len, lines)) + len(lines)
        return map(bytes.decode, lines)


def reserve_port():
    """Bound but not listening, this socket keeps a port for a server, also while that is down."""
    reservation = socket.socket()
    reservation.bind(("127.0.0.1", 0))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return reservation


class Broker:
    """A running buskerd or other service, and `busker` commands aimed at it."""

    client = BUSKER

    def __init__(self, processes, options, listen, program=BUSKERD):
        self.program = program
        self.processes = processes
        self.options = options
        self.url = listen
        self.data = Path(tempfile.mkdtemp(prefix="data-", dir=processes.logs))
        self.start_again()

    def start_again(self):
        """Starts it at the same address, after `process` has ended."""
        data = [] if "--store" in self.options else ["--data", self.data]
        self.process = self.processes.start(self.program, "--listen", self.url, *data,
                                            *self.options)
        self.url = self.process.wait_out(rf"{self.program.name} ready on (\S+)\n")[1]

    @property
    def console(self):
        """Its console's URL, if it was started with --http."""
        return self.process.wait_out(r"console on (\S+)\n")[1]

    def restart(self, number=signal.SIGKILL):
        self.process.stop(number)
        self.start_again()

    def start(self, *args, **popen):
        return self.processes.start(self.client, "-s", self.url, *args, **popen)

    def run(self, *args, **popen):
        return self.processes.run(self.client, "-s", self.url, *args, **popen)

    def subscribe(self, *args, **popen):
        """Starts `sub` or `work`, and waits until it has subscribed."""
        process = self.start(*args, **popen)
        process.wait_err("subscribed")
        return process


def without_console(argv):
    """Turns off the console of a broker that names no port for it, or it would take the default."""
    serves = argv[0] == BUSKERD and all(str(first).startswith("-") for first in argv[1:2])
    return (BUSKERD, "--http", "off", *argv[1:]) if serves and "--http" not in argv else argv


class Processes:
    """Every program of one test. They run in `folder`."""

    def __init__(self, folder, logs):
        self.folder = folder
        self.logs = logs
        self.started = []
        self.reservations = []

    def start(self, *argv, env=None, **popen):
        """`env` adds to the environment."""
        # No test may reach a real broker through the user's setting or the default port.
        env = {**os.environ, "BUSKER_URL": f"ipc://{self.logs}/nobody", **(env or {})}
        popen.setdefault("cwd", self.folder)
        argv = without_console(argv)
        self.started.append(Process(argv, self.logs / str(len(self.started)), env=env, **popen))
        return self.started[-1]

    def run(self, *argv, **popen):
        """Starts a program and waits for its end, whatever the status."""
        process = self.start(*argv, **popen)
        process.wait()
        return process

    def free_address(self):
        """HOST:PORT, which nobody else is given during the test."""
        self.reservations.append(reserve_port())
        return f"127.0.0.1:{self.reservations[-1].getsockname()[1]}"

    def broker(self, *options, listen=None, program=BUSKERD):
        return Broker(self, options, listen or f"tcp://{self.free_address()}", program)

    def close(self):
        """Ends the newest first, gently, so that leaks are reported too."""
        try:
            for process in reversed(self.started):
                if process.status is None:
                    # A needless SIGCONT can cancel the stop that LeakSanitizer awaits at exit.
                    if process.is_paused():
                        process.resume()
                    os.killpg(process.pid, signal.SIGTERM)
                    process.wait()
        finally:
            for process in self.started:
                process.reap()
            for reservation in self.reservations:
                reservation.close()
        for process in self.started:
            assert not SANITIZER_REPORT.search(process.err), f"{process.argv}:\n{process.err}"
            assert process.status not in (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS), process
