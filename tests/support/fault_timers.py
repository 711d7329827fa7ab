"""The part of a fault run's history that has entities' timers. Each client has one entity."""

from collections import Counter, defaultdict, namedtuple

from fault_presence import check_presence

Event = namedtuple("Event", "kind slot number due time")
SET, CANCELLED, RANG = range(3)


class TimerHistory:
    def __init__(self):
        self.results = defaultdict(dict)  # by client, and the command's number
        self.events = defaultdict(list)  # by client

    def add(self, client, verb, words):
        if verb == "command":
            self.results[client][int(words[0])] = words[1]
        else:
            self.events[client].append(Event(*map(int, words)))

    def totals(self):
        return Counter(["set", "cancelled", "rang"][event.kind]
                       for events in self.events.values() for event in events)

    def violations(self):
        for client, results in self.results.items():
            events = self.events[client]
            commands = [event.number for event in events if event.kind != RANG]
            for flaw in *check_presence(commands, results, sure="applied"), *replay(events):
                yield f"{client}'s timers: {flaw}"


def replay(events):
    armed = {}
    for event in events:
        before = armed.pop(event.slot, None)
        if event.kind == SET:
            armed[event.slot] = event.number
        elif event.kind == RANG and before != event.number:
            yield f"{event.number} rang again, or after it was replaced or cancelled"
        elif event.kind == RANG and event.time < event.due:
            yield f"{event.number} rang early"
    yield from (f"{number} never rang" for number in armed.values())
