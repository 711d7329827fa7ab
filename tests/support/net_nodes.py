"""Drives tests/programs/node.c, whose head lists its commands and events."""

import itertools
import subprocess
import threading

import pytest
import zmq
from processes import BUILD, DEADLINE

FREE_PORT = "tcp://127.0.0.1:0"
NEVER = 3_600_000  # ms
SHORT = 1000  # ms: a link timeout to wait for, yet one that a loaded machine can keep


class Refused(Exception):
    pass


class Node:
    """A setting whose value is a list is given once for each item."""

    def __init__(self, processes, prefix=(), **settings):
        settings = {"listen": FREE_PORT, "heartbeat": 50, "timeout": NEVER, **settings}
        args = [
            f"{name}={item}"
            for name, value in settings.items()
            for item in (value if isinstance(value, list) else [value])
        ]
        self.process = processes.start(
            *prefix, BUILD / "tests/programs/node", *args,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.ended = False
        self.results = []
        self.got = []  # numbers
        self.senders = []  # of those
        self.downs = []  # (the line, how many numbers came before it)
        self.errors = []
        self.links_made = 0
        self.links_ended = []  # the log's lines
        self.changed = threading.Condition()
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def ready(self):
        self.pid, self.url = self._result().split()
        self.id = int(self.pid.split(".")[0], 16)
        return self

    def __repr__(self):
        return (f"<got {self.got[-20:]}, downs {self.downs[-3:]}, errors {self.errors[-3:]}, "
                f"{self.links_made} links, ended {self.links_ended[-3:]}, {self.process}>")

    def _read(self):
        for line in self.process.popen.stdout:
            with self.changed:
                self._note(*line.decode().rstrip("\n").split(" ", 1))
                self.changed.notify_all()
        with self.changed:
            self.ended = True
            self.changed.notify_all()

    def _note(self, kind, text):
        if kind == "got":
            self.got.append(int(text.split()[0]))
            self.senders.append(text.split()[1])
        elif kind == "down":
            self.downs.append((text, len(self.got)))
        elif kind == "error":
            self.errors.append(text)
        elif kind != "log":
            self.results.append((kind, text))
        elif text.startswith("linked to"):
            self.links_made += 1
        elif text.startswith("the link to"):
            self.links_ended.append(text)

    def wait(self, condition):
        with self.changed:
            self.changed.wait_for(lambda: self.ended or condition(), DEADLINE)
            assert condition(), self

    def _result(self):
        self.wait(lambda: self.results)
        kind, text = self.results.pop(0)
        if kind == "failed":
            raise Refused(text)
        return text

    def do(self, *words):
        self.process.popen.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        self.process.popen.stdin.flush()
        return self._result()

    def connect(self, url):
        return int(self.do("connect", url), 16)

    def find(self, name):
        return int(self.do("find", name), 16)

    def watch(self, other):
        self.do("watch", other.pid)

    def send(self, other, first, count=1, padding=0):
        self.do("send", other.pid, first, count, padding)

    def echo(self, other, number, padding=0):
        """A number goes there and comes back."""
        self.do("echo", other.pid, number, 1, padding)
        self.wait(lambda: number in self.got)
        other.wait(lambda: number in other.got)

    def wait_down(self, count=1):
        """Waits for its Down of that ordinal, which must say `unreachable`, and returns it."""
        self.wait(lambda: len(self.downs) >= count)
        text = self.downs[count - 1][0]
        assert text.split()[1] == "unreachable", self
        return text

    def close(self):
        if self.process.status is None:
            self.process.resume()
            self.process.popen.stdin.close()
            assert self.process.wait() == 0, self
        self.reader.join()


@pytest.fixture(name="free_url", params=["tcp", "ipc"])
def free_url_fixture(request, tmp_path_factory):
    """Runs a test over each transport. free_url() gives somewhere to listen."""
    if request.param == "tcp":
        return lambda: FREE_PORT
    folder, names = tmp_path_factory.mktemp("s"), itertools.count()
    return lambda: f"ipc://{folder}/{next(names)}"


@pytest.fixture(name="start")
def start_fixture(processes):
    """start(**settings) gives a Node, which must shut down cleanly after the test."""
    started = []

    def start(**settings):
        started.append(Node(processes, **settings))
        try:
            return started[-1].ready()
        except Refused:
            assert started[-1].process.wait() == 1
            raise

    yield start
    for node in reversed(started):
        node.close()


def new_keys():
    """As the settings of a Node."""
    public, secret = zmq.curve_keypair()
    return {"public": public.decode(), "secret": secret.decode()}
