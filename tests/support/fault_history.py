"""What the clients of a fault run recorded, and whether that could have happened on a correct bus.

The lines come from tests/programs/fault_client.c. `stored` gives, for each stream, its payloads by
offset, and for each Space the names of its edits by version, less one.
"""

import bisect
import itertools
from collections import Counter, defaultdict, namedtuple

from fault_http import HTTP, HttpHistory
from fault_presence import check_presence
from fault_side_tables import SIDE, SideHistory
from fault_timers import TimerHistory
from fault_trims import TRIMMED, TrimHistory

Edit = namedtuple("Edit", "name result base version ended")
Look = namedtuple("Look", "version value began")


class History:
    def __init__(self):
        self.outcomes = defaultdict(list)  # (client, address): (kind, first, count)
        self.published = {}  # (client, address): how many
        self.read = defaultdict(list)  # (client, stream): (offset, payload)
        self.worked = defaultdict(set)  # address: (offset, payload)
        self.edits = defaultdict(list)  # by Space
        self.got = defaultdict(list)  # Space: its reads
        self.saw = defaultdict(list)  # (client, Space): what its proxy showed
        self.side = SideHistory()
        self.timers = TimerHistory()
        self.trims = TrimHistory()
        self.http = HttpHistory()
        self.errors = []
        self.done = set()
        self.successes = Counter()  # for each thing that must go on once faults heal

    def add(self, client, line):
        verb, subject, *rest = line.split() if line != "done" else (line, None)
        if verb == "outcome":
            self.outcomes[client, subject].append((rest[0], int(rest[1]), int(rest[2])))
        elif verb == "published":
            self.published[client, subject] = int(rest[0])
        elif verb == "read":
            self.read[client, subject].append((int(rest[0]), rest[1]))
        elif verb == "worked":
            self.worked[subject].add((int(rest[0]), rest[1]))
        elif verb == "edit":
            self.edits[subject].append(Edit(rest[0], rest[1], *map(int, rest[2:])))
        elif verb in ("got", "saw"):
            looks = self.got[subject] if verb == "got" else self.saw[client, subject]
            looks.append(Look(int(rest[0]), rest[1], int(rest[2])))
        elif verb in ("side", "timers", "trims", "http"):
            getattr(self, verb).add(client, subject, rest)
        elif verb == "done":
            self.done.add(client)
        else:
            self.errors.append(f"{client}: {line}")
        if verb == "worked":
            self.successes[f"work on {subject}"] += 1
        elif verb in ("read", "saw") or "acked" in rest or "applied" in rest:
            self.successes[f"{client}: {verb} {subject}"] += 1

    def fates(self, address):
        """Each payload, with each outcome that it was given."""
        for (client, its_address), outcomes in self.outcomes.items():
            for kind, first, count in outcomes if its_address == address else ():
                yield from ((f"{client}.{n}", kind) for n in range(first, first + count))

    def addresses(self):
        return sorted({address for _, address in self.outcomes})

    def totals(self):
        messages = Counter()
        for kind, _, count in itertools.chain(*self.outcomes.values()):
            messages[kind] += count
        return messages, Counter(edit.result for edit in itertools.chain(*self.edits.values()))

    def laggards(self, stored):
        """Those who have yet to see all that was stored, or acked."""
        yield from self.side.laggards(stored.get(SIDE, []))
        yield from self.http.laggards(stored.get(HTTP, []))
        for (client, stream), seen in self.read.items():
            if len(seen) < len(stored[stream]):
                yield f"{client} has read {len(seen)} of {stream}'s {len(stored[stream])}"
        for (client, space), looks in self.saw.items():
            if looks[-1].version < len(stored[space]):
                yield f"{client}'s proxy of {space} is at version {looks[-1].version}"
        for address in self.addresses():
            due = stored.get(address) or [p for p, kind in self.fates(address) if kind == "acked"]
            for payload in set(due) - {payload for _, payload in self.worked[address]}:
                yield f"{payload} of {address} reached no consumer"

    def refusals(self):
        """No fault of a run gives a stream cause to refuse, but a second writer on its log does."""
        for (client, address), outcomes in self.outcomes.items():
            failed = sum(count for kind, _, count in outcomes if kind == "failed")
            if failed and address.startswith("stream:"):
                yield f"{address} refused {failed} of {client}'s messages with no cause"

    def violations(self, stored):
        yield from self.errors
        yield from (f"{SIDE}: {flaw}" for flaw in self.side.violations(stored.get(SIDE, [])))
        yield from (f"{TRIMMED}: {flaw}" for flaw in self.trims.violations(stored.get(TRIMMED, {})))
        yield from self.timers.violations()
        yield from (f"{HTTP}: {flaw}" for flaw in self.http.violations(stored.get(HTTP, [])))
        for address in self.addresses():
            yield from (f"{address}: {flaw}" for flaw in self._check_outcomes(address))
            if address in stored:
                yield from (f"{address}: {flaw}" for flaw in self._check_stream(address, stored))
        for space in self.edits:
            yield from (f"Space {space}: {flaw}" for flaw in self._check_edits(space, stored))
            yield from (f"Space {space}: {flaw}" for flaw in self._check_looks(space, stored))

    def _check_outcomes(self, address):
        counts = Counter(payload for payload, _ in self.fates(address))
        for (client, its_address), count in self.published.items():
            for n in range(count if its_address == address else 0):
                if (had := counts.pop(f"{client}.{n}", 0)) != 1:
                    yield f"{client}.{n} had {had} outcomes"
        yield from (f"{payload} had an outcome but was never published" for payload in counts)

    def _check_stream(self, stream, stored):
        log, fates = stored[stream], dict(self.fates(stream))
        yield from check_presence(log, fates, sure="acked")
        latest = {}
        for payload in log:
            client, number = payload.split(".")
            if int(number) < latest.get(client, -1):
                yield f"{payload} is stored out of its producer's order"
            latest[client] = int(number)
        for offset, payload in self.worked[stream]:
            if log[offset:offset + 1] != [payload]:
                yield f"the group got {payload} at offset {offset}, where it is not stored"
        for (client, its_stream), seen in self.read.items():
            if its_stream == stream and seen != list(enumerate(log))[:len(seen)]:
                yield f"{client} read a gap, a repeat or what is not stored"

    def _check_edits(self, space, stored):
        log, edits = stored[space], self.edits[space]
        yield from check_presence(log, {edit.name: edit.result for edit in edits}, sure="applied")
        versions = {name: n + 1 for n, name in enumerate(log)}
        winners = {}
        for edit in edits:
            if edit.result == "applied":
                if winners.setdefault(edit.version, edit.name) != edit.name:
                    yield f"{edit.name} and {winners[edit.version]} both won {edit.version}"
                if versions.get(edit.name, edit.version) != edit.version:
                    yield f"{edit.name} was told {edit.version} but is {versions[edit.name]}"
            if edit.base >= 0 and versions.get(edit.name, edit.base + 1) != edit.base + 1:
                yield f"{edit.name} overwrote a change made after its base"
            if edit.result == "bounced" and not 0 <= edit.base < edit.version <= len(log):
                yield f"{edit.name} was bounced with no cause"

    def _check_looks(self, space, stored):
        values = ["-", *stored[space]]
        proxies = [looks for (_, its_space), looks in self.saw.items() if its_space == space]
        for look in itertools.chain(self.got[space], *proxies):
            if values[look.version:look.version + 1] != [look.value]:
                yield f"version {look.version} was shown with {look.value}"
        for looks in proxies:
            for before, after in itertools.pairwise(looks):
                if after.version < before.version:
                    yield f"a proxy went back from {before.version} to {after.version}"
        wins = sorted((e.ended, e.version) for e in self.edits[space] if e.result == "applied")
        floors = [0, *itertools.accumulate((version for _, version in wins), max)]
        for look in self.got[space]:
            if look.version < (floor := floors[bisect.bisect(wins, (look.began, 0))]):
                yield f"a stale read gave {look.version} after {floor} was confirmed"
