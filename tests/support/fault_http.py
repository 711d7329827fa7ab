"""The HTTP clients of a fault run, and the part of its history that they make.

Every request goes to a node chosen at random. So a publish is repeated at another node under the
same Idempotency-Key, and a lease is settled at a node that does not hold it.
"""

import contextlib
import http.client
import itertools
import json
import math
import random
import threading
import time
import traceback
from collections import Counter, defaultdict
from urllib.parse import urlencode

from fault_presence import check_presence

HTTP = "stream:http"
PUBLISHERS, WORKERS = 2, 3
TIMEOUT = 5  # seconds
NOT_DONE, UNKNOWN, GONE = (502, 503), 504, 410


class Session:
    """One thread's connections."""

    def __init__(self, addresses, dice):
        self.dice = dice
        self.connections = [http.client.HTTPConnection(each, timeout=TIMEOUT) for each in addresses]

    def post(self, route, body=b"", headers=(), **query):
        """Gives the status, which is UNKNOWN if the connection broke, and the answer."""
        connection = self.dice.choice(self.connections)
        try:
            connection.request("POST", f"/v1/{route}?{urlencode(query)}", body, dict(headers))
            response = connection.getresponse()
            return response.status, json.loads(response.read() or "{}")
        except (OSError, http.client.HTTPException):
            connection.close()
            return UNKNOWN, {}

    def close(self):
        for connection in self.connections:
            connection.close()


class HttpClients:
    """Threads that write lines to a file, as the other clients do to their output."""

    def __init__(self, addresses, path, seed, gap):
        self.gap = gap
        self.file = path.open("wb", buffering=0)
        self.publishing = self.working = True
        roles = [self.publish] * PUBLISHERS + [self.work] * WORKERS
        self.threads = [
            threading.Thread(target=self._run, daemon=True,
                             args=[role, f"h{n}", Session(addresses, random.Random(seed + n))])
            for n, role in enumerate(roles)]
        for thread in self.threads:
            thread.start()

    def note(self, *words):
        self.file.write(" ".join(map(str, words)).encode() + b"\n")

    def _run(self, role, name, session):
        try:
            with contextlib.closing(session):
                role(name, session)
        except Exception:
            self.note("error", HTTP, repr(traceback.format_exc()))

    def post(self, session, route, *args, **query):
        status, answer = session.post(route, *args, **query)
        if status not in (200, 204, *NOT_DONE, UNKNOWN, *[GONE] * ("token" in query)):
            self.note("error", HTTP, route, status, answer)
        if status in (*NOT_DONE, UNKNOWN):
            time.sleep(0.05)
        return status, answer

    def publish(self, name, session):
        """Sends each message until it is acked, and some of them once more."""
        for number in itertools.takewhile(lambda _: self.publishing, itertools.count()):
            payload, acks_wanted = f"{name}.{number}", 1 + (number % 5 == 0)
            while acks_wanted and self.working:
                status, answer = self.post(session, "publish", payload.encode(),
                                           {"Idempotency-Key": payload}, address=HTTP, timeout="3s")
                result = "failed" if status in NOT_DONE else "unknown" if status != 200 else (
                    "duplicate" if answer.get("duplicate") else "acked")
                self.note("http sent", payload, result, answer.get("offset", -1))
                acks_wanted -= status == 200
            time.sleep(self.gap)

    def work(self, _, session):
        while self.working:
            began = time.monotonic_ns()
            status, job = self.post(session, "take", address=HTTP, group="g", wait="300ms",
                                    lease="2s", attempts=1000, backoff="20ms")
            if status == 200:
                self.note("http took", job["offset"], job["payload"], began)
                self.settle(session, job["offset"], job["token"])

    def settle(self, session, offset, token):
        """A few jobs are left for their leases to end, given back, or acked twice."""
        choice = session.dice.randrange(50) if self.publishing else None
        if choice == 0:
            return
        if choice in (1, 2):
            self.post(session, ["nack", "extend"][choice - 1], token=token)
        for _ in range(1 + (choice == 3)):
            status, _ = self.post(session, "ack", token=token)
            result = {200: "acked", UNKNOWN: "unknown"}.get(status, "failed")
            self.note("http settled", offset, result, token, time.monotonic_ns())

    def end_publishing(self):
        self.publishing = False

    def are_publishing(self):
        return any(thread.is_alive() for thread in self.threads[:PUBLISHERS])

    def close(self):
        self.publishing = self.working = False
        for thread in self.threads:
            thread.join()
        self.file.close()


class HttpHistory:
    """`log` is the stream's payloads by offset."""

    def __init__(self):
        self.tries = defaultdict(list)  # by payload: (result, offset)
        self.takes = []  # (offset, payload, when the take began)
        self.acked_at = {}  # by offset: when its first ack was answered
        self.settled = set()  # offsets whose ack may have counted
        self.token_acks = Counter()

    def add(self, _, verb, words):
        if verb == "sent":
            self.tries[words[0]].append((words[1], int(words[2])))
        elif verb == "took":
            self.takes.append((int(words[0]), words[1], int(words[2])))
        else:
            offset, result, token = int(words[0]), words[1], words[2]
            if result != "failed":
                self.settled.add(offset)
            if result == "acked":
                self.acked_at.setdefault(offset, int(words[3]))
                self.token_acks[token] += 1

    def totals(self):
        tries = Counter(result for its in self.tries.values() for result, _ in its)
        return tries + Counter(taken=len(self.takes))

    def laggards(self, log):
        if missing := set(range(len(log))) - self.settled:
            yield f"no HTTP worker has acked the offset {min(missing)} of {HTTP}"

    def violations(self, log):
        fates = {}
        for payload, tries in self.tries.items():
            fate = "failed"
            for result, offset in tries:
                stored = result in ("acked", "duplicate")
                if stored and log[offset:offset + 1] != [payload]:
                    yield f"{payload} was told the offset {offset}"
                if (fate, result) in (("failed", "duplicate"), ("acked", "acked")):
                    yield f"{payload} was {result} after it was {fate}"
                if fate != "acked" and result != "failed":
                    fate = "acked" if stored else "unknown"
            fates[payload] = fate
        yield from check_presence(log, fates, sure="acked")
        for offset, payload, began in self.takes:
            if log[offset:offset + 1] != [payload]:
                yield f"a take gave {payload} at offset {offset}, where it is not stored"
            if began > self.acked_at.get(offset, math.inf):
                yield f"offset {offset} was taken again after its ack"
        yield from (f"the lease {token} was acked twice"
                    for token, count in self.token_acks.items() if count > 1)
