"""Starts busker-gateway, and makes the plain ZeroMQ sockets that talk to it."""

import os
import re

import zmq
from processes import BUILD, DEADLINE

GATEWAY = BUILD / "bin" / "busker-gateway"
ANY_PORT = "@tcp://127.0.0.1:0"


class Gateway:
    """`urls` has each route's endpoint, in order."""

    def __init__(self, broker, *args, program=GATEWAY, **popen):
        self.process = broker.processes.start(program, "-s", broker.url, *args, **popen)
        self.process.wait_out("^busker-gateway ready\n")
        self.urls = re.findall(r"serving \w+ [@>](\S+)", self.process.err)
        self.url = self.urls[0]

    def totals(self):
        """Stops it, and returns each route's counts by name. It must exit 1 if any lost."""
        status = self.process.stop()
        lines = re.findall(r": (\d+ in, .*)", self.process.err)
        routes = [{name: int(count) for count, name in re.findall(r"(\d+) (\w+)", line)}
                  for line in lines]
        assert status == any(route["lost"] for route in routes), self.process
        return routes

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))


class Outside:
    """Makes sockets whose every wait has a deadline, and closes them all at the end."""

    def __init__(self):
        self.context = zmq.Context()
        self.sockets = []

    def socket(self, kind, url=None, **options):
        made = self.context.socket(kind)
        self.sockets.append(made)
        made.rcvtimeo = made.sndtimeo = DEADLINE * 1000
        made.linger = 0
        for name, value in options.items():
            setattr(made, name, value)
        if url:
            made.connect(url)
        return made

    def bound(self, kind, url="tcp://127.0.0.1:*", **options):
        """Returns the socket and its URL."""
        made = self.socket(kind, **options)
        made.bind(url)
        return made, made.last_endpoint.decode()

    def close(self):
        self.context.destroy(linger=0)
