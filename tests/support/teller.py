"""The bank of tests/programs/teller.c."""

import base64
import collections
import json

from processes import BUILD

TELLER = BUILD / "tests" / "programs" / "teller"
PARTITIONS = 4
UNLUCKY = 1313  # an amount that its projector "fussy" always fails on

Event = collections.namedtuple("Event", "partition offset account version command cents")


class Bank:
    def __init__(self, processes, store, build=BUILD):
        self.teller, self.client = build / "tests/programs/teller", build / "bin/busker"
        self.processes = processes
        self.store = store
        self.url = "tcp://127.0.0.1:0"
        self.start()

    def start(self):
        self.process = self.processes.start(self.teller, self.url, self.store)
        self.url = self.process.wait_out(r"ready on (\S+)\n")[1]

    def run(self, *args, **popen):
        """A `busker` command aimed at it."""
        return self.processes.run(self.client, "-s", self.url, *args, **popen)

    def ask(self, *lines):
        return self._lines_of(self.teller, self.url, stdin="\n".join(lines).encode())

    def events(self):
        """Every partition's log, read as a stream."""
        found = []
        for partition in range(PARTITIONS):
            busker, log = (self.client, "-s", self.url), f"stream:@bank.{partition}"
            facts = dict(line.split(None, 1) for line in self._lines_of(*busker, "retain", log))
            if end := int(facts["end"]):
                lines = self._lines_of(*busker, "sub", log, "--json", "--count", end)
                found += [_event(partition, json.loads(line)) for line in lines]
        return found

    def _lines_of(self, *argv, **popen):
        process = self.processes.run(*argv, **popen)
        assert process.status == 0, process
        return process.out.decode().splitlines()


def _event(partition, message):
    payload = (message["payload"].encode() if "payload" in message
               else base64.b64decode(message["payload_base64"]))
    headers = dict(message["headers"])
    return Event(partition, message["offset"], message["key"], int(headers["version"]),
                 headers["command"], int.from_bytes(payload, "little", signed=True))
