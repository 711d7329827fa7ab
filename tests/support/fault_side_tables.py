"""The part of a fault run's history that has ids, delays, filters and latest values.

`log` is the stream's payloads by offset. An offset of -1 is none.
"""

import bisect
import itertools
from collections import Counter, defaultdict, namedtuple

SIDE = "stream:side"
NO_EXPECTATION = -2

Sent = namedtuple("Sent", "name result offset key id expected deletes due schedule ended")


class SideHistory:
    def __init__(self):
        self.sent = {}  # by payload
        self.scheduled = defaultdict(list)  # by the schedule's name
        self.cancelled = {}  # likewise: done, late or unknown
        self.got = []  # (key, offset, when it began)
        self.read = defaultdict(list)  # (client, role): offsets
        self.times = {}  # by offset

    def add(self, client, verb, words):
        words = [int(word) if word.lstrip("-").isdigit() else word for word in words]
        if verb == "sent":
            sent = self.sent[words[0]] = Sent(*words)
            if sent.schedule != "-":
                self.scheduled[sent.schedule].append(sent)
        elif verb == "cancel":
            self.cancelled[words[0]] = words[1]
        elif verb == "got":
            self.got.append(words)
        elif verb == "opened":
            self.read.setdefault((client, words[0]), [])
        else:
            self.read[client, words[0]].append(words[1])
            self.times[words[1]] = words[2]

    def totals(self):
        return Counter(sent.result for sent in self.sent.values())

    def _passing(self, log):
        return [n for n, name in enumerate(log) if self.sent[name].key.startswith("some.")]

    def _by_key(self, log, offsets):
        found = defaultdict(list)
        for offset in offsets:
            found[self.sent[log[offset]].key].append(offset)
        return found

    def _worked(self):
        return {n for (_, role), seen in self.read.items() if role == "group" for n in seen}

    def laggards(self, log):
        passing, every = self._passing(log), self._by_key(log, range(len(log)))
        if missing := set(passing) - self._worked():
            yield f"the group has yet to get the offset {min(missing)} of {SIDE}"
        for (client, role), seen in self.read.items():
            if role == "filtered" and len(seen) < len(passing):
                yield f"{client}'s filtered reader is behind"
            if role in ("latest", "latecomer"):
                had = self._by_key(log, (n for n in seen if n < len(log)))
                for key, offsets in every.items():
                    if offsets[-1] not in had[key] and (
                            had[key] or not self.sent[log[offsets[-1]]].deletes):
                        yield f"{client}'s {role} reader is behind on {key}"

    def violations(self, log):
        yield from self._check_replay(log)
        copies = Counter(log)
        for sent in self.sent.values():
            if copies[sent.name] not in self._allowed_copies(sent):
                yield f"{sent.name} is stored {copies[sent.name]} times: {sent}"
            if not self._has_true_offset(sent, log):
                yield f"{sent.name} was told the offset {sent.offset}"
            if sent.result == "failed":
                yield f"{sent.name} was refused with no cause"
        yield from self._check_gets(log)
        yield from self._check_readers(log)

    def _check_replay(self, log):
        ids, latest = set(), {}
        for offset, sent in enumerate(self.sent[name] for name in log):
            if sent.id != "-" and sent.id in ids:
                yield f"the id {sent.id} is stored twice"
            ids.add(sent.id)
            if sent.expected not in (NO_EXPECTATION, before := latest.get(sent.key, -1)):
                yield f"{sent.name} expected {sent.expected}, and overwrote {before}"
            latest[sent.key] = -1 if sent.deletes else offset
            if self.times.get(offset, sent.due) < sent.due:
                yield f"{sent.name} came early"

    def _allowed_copies(self, sent):
        if sent.result != "applied":
            return [0, 1] if sent.result == "unknown" else [0]
        last = self.scheduled.get(sent.schedule, [sent])[-1]
        if last is not sent:
            return [0] if last.result == "applied" and last.ended < sent.due else [0, 1]
        return {"done": [0], "unknown": [0, 1], "late": [1]}[
            self.cancelled.get(sent.schedule, "late")]

    def _has_true_offset(self, sent, log):
        there = self.sent[log[sent.offset]] if 0 <= sent.offset < len(log) else None
        if sent.result == "applied":
            return sent.offset == -1 if sent.due else there is sent
        if sent.result == "bounced" and sent.offset == sent.expected:
            return False
        field = "id" if sent.result == "duplicate" else "key"
        return sent.offset == -1 or there and getattr(there, field) == getattr(sent, field)

    def _check_gets(self, log):
        for key in {key for key, _, _ in self.got}:
            acks = sorted((sent.ended, sent.offset) for sent in self.sent.values()
                          if sent.key == key and sent.result == "applied")
            floors = [-1, *itertools.accumulate((offset for _, offset in acks), max)]
            its = self._by_key(log, range(len(log)))[key]
            values = {n for n in its if not self.sent[log[n]].deletes}
            deleted = max(set(its) - values, default=-1)
            for _, offset, began in (each for each in self.got if each[0] == key):
                floor = floors[bisect.bisect(acks, (began, -1))]
                if (deleted if offset == -1 else offset) < floor:
                    yield f"a stale get gave {offset} after {floor} was acked"
                if offset != -1 and offset not in values:
                    yield f"a get gave {offset}, which is no value of {key}"

    def _check_readers(self, log):
        passing, every = self._passing(log), self._by_key(log, range(len(log)))
        if self._worked() - set(passing):
            yield "the group got what its filter leaves out"
        for (client, role), seen in self.read.items():
            if role == "filtered" and seen != passing[:len(seen)]:
                yield f"{client}'s filtered reader differs from a replay"
            if role in ("latest", "latecomer"):
                for key, had in self._by_key(log, seen).items():
                    if had != every[key][every[key].index(had[0]):][:len(had)]:
                        yield f"{client}'s {role} reader missed or repeated a value of {key}"
