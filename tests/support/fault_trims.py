"""The part of a fault run's history that has a stream which retention keeps short.

Nobody has the whole log, so all that anybody was told of an offset must agree. `tail` has the
payloads that the stream holds at the end, by offset.
"""

from collections import Counter

from fault_presence import check_presence

TRIMMED = "stream:trimmed"
RETAINED_BYTES = 2000


class TrimHistory:
    def __init__(self):
        self.results = {}  # by payload
        self.places = set()  # (offset, payload), from acks and readers
        self.next = {}  # by client: the offset after the last that its reader got
        self.excused = Counter()  # by client: reported losses that it has yet to pass over
        self.flaws = []

    def add(self, client, verb, words):
        if verb == "sent":
            payload, result, offset = words
            self.results[payload] = result
            if result == "applied":
                self.places.add((int(offset), payload))
        elif verb == "lost":
            self.excused[client] += int(words[0])
        else:
            offset, payload = int(words[0]), words[1]
            skipped = offset - self.next.get(client, offset)
            if not 0 <= skipped <= self.excused[client]:
                self.flaws.append(f"{client} read {offset} in place of {self.next[client]}")
            self.excused[client] = max(self.excused[client] - skipped, 0)
            self.next[client] = offset + 1
            self.places.add((offset, payload))

    def totals(self):
        return Counter(self.results.values())

    def violations(self, tail):
        yield from self.flaws
        places = self.places | set(tail.items())
        yield from check_presence([payload for _, payload in places], self.results, sure="applied")
        yield from (f"offset {offset} had {count} payloads"
                    for offset, count in Counter(offset for offset, _ in places).items()
                    if count > 1)
        yield from (f"{payload} has gone, though retention has not reached it"
                    for offset, payload in places
                    if offset >= min(tail, default=0) and offset not in tail)
        if sum(map(len, tail.values())) > RETAINED_BYTES:
            yield f"it holds {len(tail)} messages, which is past its limit"
