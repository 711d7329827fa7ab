"""What the clients of a run of jobs recorded, and whether each job ran once, and in its turn.

The lines come from tests/programs/job_client.c. Times are microseconds on the monotonic clock.
"""

import dataclasses
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

QUEUE, GROUP, ORDERED = ADDRESSES = "queue:jobs", "stream:jobs", "stream:keyed"
KEYS = 8


@dataclasses.dataclass
class Attempt:
    number: int
    worker: str
    start: int
    end: float = math.inf
    done: bool = False


class JobHistory:
    def __init__(self) -> None:
        self.published: set[tuple[str, int]] = set()
        self.outcomes: dict[tuple[str, int], list[str]] = defaultdict(list)
        self.attempts: dict[tuple[str, int], list[Attempt]] = defaultdict(list)
        self.deaths: dict[str, int] = {}  # by worker, when it was killed
        self.kills: list[int] = []  # when brokers were
        self.latest: dict[tuple[str, str], int] = Counter()  # by client and address: a start or ack

    def add(self, client: str, line: str) -> None:
        verb, address, *rest = line.split()
        number, time = map(int, rest)
        job = address, number
        if verb == "published":
            self.published.add(job)
        elif verb == "start":
            self.attempts[job].append(Attempt(number, client, time))
        elif verb in ("done", "again"):
            attempt = next(each for each in self.attempts[job]
                           if each.worker == client and each.end == math.inf)
            attempt.end, attempt.done = time, verb == "done"
        else:
            self.outcomes[job].append(verb)
        if verb in ("start", "acked"):
            self.latest[client, address] = time

    def unfinished(self) -> list[str]:
        return [f"{address} {number} was never done" for address, number in sorted(self.published)
                if not any(each.done for each in self.attempts[address, number])]

    def violations(self) -> Iterator[str]:
        yield from self.losses()
        by_key = defaultdict(list)
        for job in sorted(self.published):
            address, number = job
            for before, after in in_pairs(self.attempts[job]):
                if not self._may_follow(address, before, after):
                    yield f"{address} {number} ran twice: {before}, {after}"
            if address == ORDERED:
                by_key[number % KEYS] += self.attempts[job]
        for before, after in itertools.chain(*map(in_pairs, by_key.values())):
            if after.start < min(before.end, self.deaths.get(before.worker, math.inf)):
                yield f"a key had two at once: {before}, {after}"
            if after.number not in (before.number, before.number + KEYS * before.done):
                yield f"a key ran out of order: {before}, {after}"

    def losses(self) -> Iterator[str]:
        """What must hold even under faults that outlast the grace, so that jobs may run again."""
        yield from self.unfinished()
        for job in sorted(self.published):
            address, number = job
            if self.outcomes[job] != ["acked"]:
                yield f"{address} {number} had the outcomes {self.outcomes[job]}"
            if address == ORDERED and number >= KEYS:
                turn = min((each.end for each in self.attempts[address, number - KEYS]
                            if each.done), default=math.inf)
                if any(each.start < turn for each in self.attempts[job]):
                    yield f"{address} {number} began before its key's last job was done"

    def repeats(self) -> int:
        return sum(sum(each.done for each in its) > 1 for its in self.attempts.values())

    def _may_follow(self, address: str, before: Attempt, after: Attempt) -> bool:
        """A queue is in memory, so its job may repeat after a broker's kill."""
        return (before.end <= after.start and not before.done
                or self.deaths.get(before.worker, math.inf) < after.start
                or address == QUEUE and any(before.start < at < after.start for at in self.kills))


def in_pairs(attempts: list[Attempt]) -> Iterator[tuple[Attempt, Attempt]]:
    return itertools.pairwise(sorted(attempts, key=lambda each: each.start))
