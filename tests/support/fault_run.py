"""Puts brokers under load and seeded faults, and checks the history that their clients record.

The seed fixes the faults and their lengths. Their timing against the load is the machine's.
"""

import argparse
import contextlib
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from clusters import Cluster
from fault_footprints import growth, sample, table
from fault_history import History
from fault_http import HTTP, HttpClients
from fault_side_tables import SIDE
from fault_trims import RETAINED_BYTES, TRIMMED
from job_history import JobHistory
from job_run import JobClient, finish_jobs, job_run
from postgres import Postgres
from processes import BUILD, DEADLINE, NewLines, Processes, wait_until
from relay import DOWN, UP, Relay
from streams import content, info, objects, succeed

CLIENT = BUILD / "tests/programs/fault_client"
BROKER = BUILD / "tests/programs/fault_broker"
LEASE = 1  # seconds
LINK_TIMEOUT_MS = 2500
RATE = 1000  # messages a second, from all clients
LONG_RUN = 600  # seconds; in a shorter one, caches are still filling
LONGEST_JOB = 4  # seconds, which is more than the grace and the link timeout
WRITERS, READERS, WORKERS = 11, 2, 7  # in each client; workers, and HTTP, count once for all


@contextlib.contextmanager
def ended(node, number):
    status = node.process.stop(number)
    assert status == (0 if number == signal.SIGTERM else -number), node.process
    node.process.reap()
    yield
    node.start_again()


@contextlib.contextmanager
def paused(node):
    node.process.pause()
    yield
    node.process.resume()


@contextlib.contextmanager
def muted(dice, *relays):
    """What was held back arrives late, or never."""
    ways, lost = dice.choice([[UP], [DOWN], [UP, DOWN]]), dice.random() < 0.5
    for relay in relays:
        relay.mute(*ways)
    yield
    for relay in relays:
        if lost:
            relay.drop()
        relay.mute()


@contextlib.contextmanager
def deposed(dice, node):
    """The others take over while it believes that its lease holds. It mostly goes on reading and
    writing beside them, which only the epochs make safe."""
    node.depose(writes_wait=dice.random() < 0.25)
    yield
    node.to_database.mute()


@contextlib.contextmanager
def database_down(dice, server):
    dice.choice([server.stop, server.crash])()
    yield
    server.start()


# Each is a function of the run and a broker, which gives a context in which the fault holds.
BROKER_FAULTS = {
    "kill": lambda run, node: ended(node, signal.SIGKILL),
    "stop": lambda run, node: ended(node, signal.SIGTERM),
    "pause": lambda run, node: paused(node),
    "cut-clients": lambda run, node: muted(run.dice, *run.from_clients[node]),
}
FAULTS = BROKER_FAULTS | {
    "cut-database": lambda run, node: muted(run.dice, node.to_database),
    "cut-peers": lambda run, node: muted(run.dice, *[
        each.from_peers for each in run.nodes if each is node or run.dice.random() < 0.5]),
    "expire": lambda run, node: deposed(run.dice, node),
    "restart-database": lambda run, node: database_down(run.dice, node.database.server),
}


class Stuck(AssertionError):
    pass


class Client:
    def __init__(self, processes, index, urls, rate):
        self.name = f"c{index}"
        self.process = processes.start(CLIENT, ",".join(urls), self.name, index, LINK_TIMEOUT_MS,
                                       max(rate, 1), stdin=subprocess.PIPE)
        self.lines = NewLines(self.process.out_path)

    def tell(self, history):
        assert self.process.status is None, self.process
        for line in self.lines:
            history.add(self.name, line)


class Run:
    """One client keeps to each broker, over its Unix socket, and one more may move between them
    over TCP. So may the clients of the slow jobs, with a worker on each transport."""

    def __init__(self, processes, from_clients, seed, seconds, rate, say):
        """`from_clients` has the relays to each broker: for tcp://, and for ipc://."""
        self.from_clients, self.seconds, self.say = from_clients, seconds, say
        self.nodes = list(from_clients)
        self.dice = random.Random(seed)
        self.history, self.jobs = History(), JobHistory()
        self.footprints = defaultdict(list)
        succeed(self.nodes[0], "retain", TRIMMED, "--bytes", RETAINED_BYTES)
        self.began = time.monotonic()
        tcp, ipc = map(list, zip(*from_clients.values()))
        self.clients = [Client(processes, index, [relay.url for relay in relays],
                               rate // (len(ipc) + 1))
                        for index, relays in enumerate([*([relay] for relay in ipc), tcp])]
        self.workers = [JobClient(processes, tcp[::-1], "w0", "work"),
                        JobClient(processes, ipc, "w1", "work")]
        self.producer = JobClient(processes, tcp, "producer", "publish",
                                  int(min(LONGEST_JOB, seconds / 8) * 1000), 50000 // rate + 1)
        self.http_lines = NewLines(processes.logs / "http.out")
        apis = [node.process.wait_out(r"api on http://(\S+)\n")[1] for node in self.nodes]
        self.http = HttpClients(apis, self.http_lines.path, seed, gap=40 / rate)

    def elapsed(self):
        return time.monotonic() - self.began

    def listen(self):
        for client in self.clients:
            client.tell(self.history)
        for client in self.producer, *self.workers:
            client.tell(self.jobs)
        for line in self.http_lines:
            self.history.add("http", line)
        return self.history

    def await_progress(self):
        before = self.listen().successes.copy()
        wanted = (WRITERS + READERS) * len(self.clients) + WORKERS
        try:
            wait_until(lambda: len(self.listen().successes - before) == wanted, "work to go on")
        except AssertionError:
            if any(client.process.status is not None for client in self.clients):
                raise
            stuck = sorted(set(before) - set(self.history.successes - before))
            raise Stuck(f"work did not go on once the faults had healed: {stuck}") from None
        for each in *self.nodes, *self.clients:
            self.footprints[each.name].append(sample(self.elapsed(), each.process.pid))

    def must_last(self, node):
        """A leak shows only in a process that lasts. So a long run never ends its last broker or,
        if that is the only one, ends it only in the first half."""
        return self.seconds >= LONG_RUN and node is self.nodes[-1] and (
            len(self.nodes) > 1 or self.elapsed() > self.seconds / 2)

    def strike(self, names):
        """Faults that overlap, each on a broker of its own. The database goes last and returns
        first, since the others need it."""
        names = sorted(set(names), key=list(FAULTS).index)
        victims = self.dice.sample(self.nodes, len(names))
        names = ["pause" if name in ("kill", "stop") and self.must_last(node) else name
                 for name, node in zip(names, victims)]
        hold = LEASE * self.dice.choice([0.3, 0.7] if "expire" in names else [0.3, 1.5, 1.5, 3])
        self.say(f"{self.elapsed():7.1f}s  for {hold:.1f}s: " + ", ".join(
            name if name == "restart-database" else f"{name} {node.name}"
            for name, node in zip(names, victims)))
        with contextlib.ExitStack() as faults:
            for name, node in zip(names, victims):
                faults.enter_context(FAULTS[name](self, node))
            time.sleep(hold)
        for node in self.nodes:
            for relay in *self.from_clients[node], *getattr(node, "relays", []):
                relay.tidy()

    def go(self, names):
        """Each round has one fault from a shuffled deck, and perhaps another."""
        self.await_progress()
        deck = []
        while self.elapsed() < self.seconds:
            deck = deck or self.dice.sample(names, len(names))
            overlap = deck and len(self.nodes) > 1 and self.dice.random() < 0.4
            if deck:
                self.strike([deck.pop(), *([self.dice.choice(names)] if overlap else [])])
            time.sleep(self.dice.random() * LEASE / 2)
            if self.dice.random() < 0.6:
                self.await_progress()
        self.await_progress()

    def stored(self):
        node, found = self.nodes[0], {}
        streams = [each for each in self.history.addresses() if each.startswith("stream:")]
        for stream in *streams, SIDE, HTTP:
            end = info(node, stream)["end"]
            messages = objects(succeed(node, "sub", stream, "--json", "--count", end))
            assert [m["offset"] for m in messages] == list(range(end)), f"{stream} has a gap"
            found[stream] = [message["payload"] for message in messages]
        found[TRIMMED] = self.trimmed_tail()
        for space in self.history.edits:
            edits = objects(succeed(node, "space", "log", space))
            assert [e["version"] - 1 for e in edits] == list(range(len(edits))), f"{space}: a gap"
            found[space] = [edit["changes"][0]["value"] for edit in edits]
        return found

    def trimmed_tail(self):
        """What the stream holds once retention has caught up."""
        node = self.nodes[0]
        with contextlib.suppress(AssertionError):
            wait_until(lambda: info(node, TRIMMED)["stored"] <= RETAINED_BYTES, "retention")
        messages = objects(content(node, TRIMMED, "--json"))
        return {message["offset"]: message["payload"] for message in messages}

    def violations(self):
        """Ends the writing, lets the readers catch up, and checks all that happened."""
        for client in self.clients:
            client.process.popen.stdin.close()
        self.http.end_publishing()
        finish_jobs(self.producer, self.workers, self.jobs, 3 * DEADLINE)
        wait_until(lambda: len(self.listen().done) == len(self.clients), "the last outcomes")
        wait_until(lambda: not self.http.are_publishing(), "the last publishes over HTTP")
        stored = self.stored()
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not any(self.listen().laggards(stored)), "the readers")
        return [*self.listen().violations(stored), *self.history.laggards(stored),
                *self.history.refusals(), *self.jobs.losses(),
                *(growth(self.footprints) if self.seconds >= LONG_RUN else [])]

    def report(self):
        self.say("\n".join(["", *table(self.footprints)]))
        history = self.history
        totals = dict(zip(["messages", "edits"], history.totals())) | {
            "with ids, delays or expectations": history.side.totals(),
            "under retention": history.trims.totals(), "timers": history.timers.totals(),
            "over HTTP": history.http.totals(),
            "jobs": {"done": len(self.jobs.published), "repeated": self.jobs.repeats()}}
        for what, counts in totals.items():
            self.say(f"{what}: " + ", ".join(f"{n} {kind}" for kind, n in sorted(counts.items())))


def start_brokers(processes, stack, database):
    """Gives the relays to each broker, as Run takes them."""
    def socket_of(name):
        return f"ipc://{processes.logs}/{name}.socket"

    def options_of(name):
        return ("--link-timeout", f"{LINK_TIMEOUT_MS}ms", "--http", "off",
                "--listen", socket_of(name), "--api", processes.free_address())

    if database:
        nodes = stack.enter_context(Cluster(processes, database, lease=LEASE, program=BROKER,
                                            options_of=options_of)).nodes
    else:
        nodes = [processes.broker("--spin", "0", *options_of("a"), program=BROKER)]
        nodes[0].name = "a"
    return {node: [stack.enter_context(Relay(node.url)),
                   stack.enter_context(Relay(socket_of(node.name), socket_of(f"to-{node.name}")))]
            for node in nodes}


def fault_run(processes, database, seed, seconds, faults=None, rate=RATE, say=print):
    """Returns the violations. With no database, it runs one broker on SQLite."""
    say(f"seed {seed}")
    with contextlib.ExitStack() as stack:
        run = Run(processes, start_brokers(processes, stack, database), seed, seconds, rate, say)
        violations = []
        try:
            try:
                run.go(list(FAULTS if database else BROKER_FAULTS) if faults is None else faults)
            except Stuck as stuck:
                violations.append(str(stuck))
            violations += run.violations()
        except AssertionError as error:
            for client in *run.clients, run.producer, *run.workers:
                client.process.reap()  # it would wait for its outcomes
            return [*violations, str(error)]
        finally:
            run.http.close()
        run.report()
        for each in *run.clients, *run.nodes:
            assert each.process.stop() == 0, each.process
        return violations


def duration(text):
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)(ms|s|m|h|d)", text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a duration such as 90s or 10m")
    return float(match[1]) * {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="./dev faults", description=__doc__)
    parser.error = lambda message: parser.exit(2, f"{parser.prog}: {message}\n")
    parser.add_argument("--seed", type=int, metavar="N", default=random.randrange(2**32))
    parser.add_argument("--for", dest="seconds", type=duration, default=60, metavar="DURATION",
                        help="default 1m; from 10m, memory and descriptors must stay flat")
    parser.add_argument("--store", choices=["postgres", "sqlite"], default="postgres",
                        help="three brokers on PostgreSQL, the default, or one on SQLite")
    parser.add_argument("--rate", type=int, metavar="N", default=RATE,
                        help=f"messages a second in all; default {RATE}")
    parser.add_argument("--only", metavar="FAULT,...", help=f"of {', '.join(FAULTS)}; or none")
    parser.add_argument("--jobs", action="store_true",
                        help="instead, check that jobs of up to 3m run once, under lesser faults")
    given = parser.parse_args()
    if given.jobs and (given.only is not None or given.rate != RATE):
        parser.error("--jobs takes neither --only nor --rate")
    given.sqlite = given.store == "sqlite"
    if given.rate < 1:
        parser.error("--rate must be 1 or more")
    if given.only is not None:
        given.only = [] if given.only == "none" else given.only.split(",")
    for name in set(given.only or []) - set(BROKER_FAULTS if given.sqlite else FAULTS):
        parser.error(f"there is no fault '{name}'" + " on SQLite" * given.sqlite)
    return given


def main():
    given = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    folder = Path(tempfile.mkdtemp(prefix="busker-faults-"))
    processes = Processes(folder, folder)
    violations = []
    try:
        with contextlib.nullcontext() if given.sqlite else Postgres() as server:
            common = processes, server and server.new_database(), given.seed, given.seconds
            violations = (job_run(*common) if given.jobs
                          else fault_run(*common, given.only, given.rate))
        processes.close()
    except (AssertionError, subprocess.TimeoutExpired) as error:
        violations.append(str(error))
    finally:
        for process in processes.started:
            process.reap()
        if not violations:
            shutil.rmtree(folder)
    if violations:
        print(*violations[:20], sep="\n")
        sys.exit(f"FAILED with seed {given.seed}: {len(violations)} violations;"
                 f" the logs and the history are in {folder}")
    print("the history is correct" + ", and memory and descriptors are flat"
          * (given.seconds >= LONG_RUN and not given.jobs))


if __name__ == "__main__":
    main()
