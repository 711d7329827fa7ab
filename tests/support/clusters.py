"""Brokers on one database, each of which reaches it, and is reached by its peers, through a relay.

    with Cluster(processes, database, lease=0.5) as cluster:
        cluster.nodes[0].to_database.mute(UP, DOWN)
"""

import contextlib
import itertools

from processes import BUSKERD, Broker
from relay import UP, Relay
from streams import succeed


class Node(Broker):
    def __init__(self, cluster, name, options):
        self.name = name
        self.database = cluster.database
        self.to_database = cluster.relays.enter_context(Relay(self.database.server.address))
        self.from_peers = cluster.relays.enter_context(Relay("tcp://127.0.0.1:0"))
        self.relays = self.to_database, self.from_peers
        super().__init__(cluster.processes, [
            "--store", self.database.url_at(self.to_database.url), "--name", name,
            "--advertise", self.from_peers.url, *options, *cluster.options_of(name)],
            f"tcp://{cluster.processes.free_address()}", cluster.program)
        self.from_peers.target = self.url

    def depose(self, writes_wait=False):
        """Ends its lease in the database, as a step of that one's clock would, and keeps it from
        finding out until `to_database` is unmuted. Its other connections go on, unless told."""
        with self.database.session() as sql:
            renewing = sql("select client_port from pg_stat_activity"
                           " where datname = current_database() and query like '%attend(%'").split()
            for each in list(self.to_database.connections):
                if writes_wait or str(each.sockets[1].getsockname()[1]) in renewing:
                    each.mute(UP)
            sql("update busker.members set expires = clock_timestamp()"
                f" where position('{self.from_peers.url}'::bytea in card) > 0")

    def own_stream(self):
        """A stream that it owns, as its first message went over this node's connections."""
        for number in itertools.count():
            before = self.to_database.carried
            succeed(self, "pub", stream := f"stream:{self.name}{number}", "x" * 50000)
            if self.to_database.carried - before > 50000:
                return stream


class Cluster:
    def __init__(self, processes, database, *options, lease, names="abc", program=BUSKERD,
                 options_of=lambda name: ()):
        self.program, self.options_of = program, options_of
        self.processes = processes
        self.database = database
        self.relays = contextlib.ExitStack()
        with self.relays as relays:
            self.options = "--lease", f"{lease * 1000:.0f}ms", "--spin", "0", *options
            self.nodes = [Node(self, name, self.options) for name in names]
            self.relays = relays.pop_all()

    def add(self, name):
        self.nodes.append(Node(self, name, self.options))
        return self.nodes[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.relays.close()
