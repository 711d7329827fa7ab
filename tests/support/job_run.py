"""Runs jobs, from instant to minutes long, under the faults that must not make one run twice.

One fault holds at a time, and none keeps a client from its broker for as long as the grace.
"""

import contextlib
import itertools
import random
import signal
import subprocess
import time
from collections.abc import Callable

from clusters import Cluster
from job_history import ADDRESSES, JobHistory
from postgres import Database
from processes import BUILD, DEADLINE, Broker, NewLines, Processes, wait_until
from relay import DOWN, UP, Relay

CLIENT = BUILD / "tests/programs/job_client"
GAP_MS = 25
LONGEST_CUT = 0.5  # seconds
SHORTEST_LONG_JOB, LONGEST_JOB = 2.5, 180  # seconds; the first outlasts the grace


def now() -> int:
    return time.monotonic_ns() // 1000


class JobClient:
    """It reaches each broker through one of the relays."""

    def __init__(self, processes: Processes, relays: list[Relay], name: str,
                 *arguments: object) -> None:
        self.name, self.relays = name, relays
        urls = ",".join(relay.url for relay in relays)
        self.process = processes.start(CLIENT, urls, *arguments, stdin=subprocess.PIPE)
        self.lines = NewLines(self.process.out_path)

    def tell(self, history: JobHistory) -> None:
        assert self.process.status in (None, 0, -signal.SIGKILL), self.process
        for line in self.lines:
            history.add(self.name, line)

    def finish(self, timeout: float) -> None:
        self.process.popen.stdin.close()
        assert self.process.wait(timeout) == 0, self.process


def finish_jobs(producer: JobClient, workers: list[JobClient], history: JobHistory,
                patience: float) -> None:
    def all_done() -> bool:
        for client in producer, *workers:
            client.tell(history)
        return not history.unfinished()

    producer.finish(patience)
    with contextlib.suppress(AssertionError):
        wait_until(all_done, "the last jobs", patience)
    for worker in workers:
        worker.finish(patience)
        worker.tell(history)


class JobRun:
    def __init__(self, processes: Processes, stack: contextlib.ExitStack, nodes: list[Broker],
                 seed: int, seconds: float) -> None:
        self.processes, self.stack, self.nodes, self.seconds = processes, stack, nodes, seconds
        self.dice = random.Random(seed)
        self.history = JobHistory()
        self.longest = min(max(seconds / 4, SHORTEST_LONG_JOB), LONGEST_JOB)
        self.names = (f"w{number}" for number in itertools.count())
        self.workers = [self.start(next(self.names), "work") for _ in range(2)]
        self.producer = self.start("producer", "publish", int(self.longest * 1000), GAP_MS)

    def start(self, name: str, *arguments: object) -> JobClient:
        """Each has relays of its own, so that it can be cut off alone."""
        relays = [self.stack.enter_context(Relay(node.url))
                  for node in self.dice.sample(self.nodes, len(self.nodes))]
        return JobClient(self.processes, relays, name, *arguments)

    def listen(self) -> JobHistory:
        for client in self.producer, *self.workers:
            client.tell(self.history)
        return self.history

    def await_progress(self) -> None:
        """Every client is then back at every channel."""
        since = now()
        for client, address in itertools.product([self.producer, *self.workers], ADDRESSES):
            wait_until(lambda key=(client.name, address): self.listen().latest[key] > since,
                       f"{client.name} to go on with {address}", DEADLINE + self.longest)

    def cut(self, client: JobClient) -> None:
        """What is on its way is lost, in one direction or both."""
        ways = self.dice.choice([[UP], [DOWN], [UP, DOWN]])
        for relay in client.relays:
            relay.mute(*ways)
        time.sleep(self.dice.random() * LONGEST_CUT)
        for relay in client.relays:
            relay.drop()
            relay.mute()

    def restart(self, node: Broker, number: int) -> None:
        """In a cluster, its channels are handed over, and then handed back."""
        assert node.process.stop(number) == (0 if number == signal.SIGTERM else -number)
        node.process.reap()
        if number == signal.SIGKILL:
            self.history.kills.append(now())
        if len(self.nodes) > 1:
            self.await_progress()
        node.start_again()

    def kill_worker(self) -> None:
        """Seldom enough for the longest job to end, or that would run out of attempts."""
        if any(now() - at < 3e6 * self.longest for at in self.history.deaths.values()):
            return
        worker = self.workers.pop(self.dice.randrange(len(self.workers)))
        worker.process.kill()
        self.history.deaths[worker.name] = now()
        worker.tell(self.history)
        self.workers.append(self.start(next(self.names), "work"))

    def faults(self) -> list[tuple[str, Callable[[], None]]]:
        """Each broker is stopped, so whichever owns a channel hands it over."""
        return [("cut a worker", lambda: self.cut(self.dice.choice(self.workers))),
                ("cut the producer", lambda: self.cut(self.producer)),
                ("kill a worker", self.kill_worker),
                ("kill a broker", lambda: self.restart(self.dice.choice(self.nodes),
                                                       signal.SIGKILL)),
                *((f"stop broker {index}", lambda node=node: self.restart(node, signal.SIGTERM))
                  for index, node in enumerate(self.nodes))]

    def go(self, say: Callable[[str], None]) -> list[str]:
        """Brings about every fault at least once."""
        began, faults = time.monotonic(), self.faults()
        self.await_progress()
        while True:
            for name, fault in self.dice.sample(faults, len(faults)):
                say(f"{time.monotonic() - began:7.1f}s  at {now()}: {name}")
                fault()
                self.await_progress()
            if time.monotonic() - began >= self.seconds:
                break
        finish_jobs(self.producer, self.workers, self.history, DEADLINE + 2 * self.longest)
        say(f"jobs: {len(self.listen().published)}, of up to {self.longest:g}s")
        return list(self.history.violations())


def job_run(processes: Processes, database: Database | None, seed: int, seconds: float,
            say: Callable[[str], None] = print) -> list[str]:
    """Returns the violations. It runs two brokers on the database, or one on SQLite."""
    say(f"seed {seed}")
    options = "--drain", "200ms"
    with contextlib.ExitStack() as stack:
        if database:
            cluster = Cluster(processes, database, *options, lease=1.5, names="ab")
            nodes = stack.enter_context(cluster).nodes
        else:
            nodes = [processes.broker(*options)]
        run = JobRun(processes, stack, nodes, seed, seconds)
        try:
            return run.go(say)
        finally:
            for client in run.producer, *run.workers:
                client.process.reap()
            for node in nodes:
                if node.process.status is None:
                    node.process.stop()
