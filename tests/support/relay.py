"""A relay, on loopback or a Unix socket, that cuts, delays, slows or mutes what it carries."""

import contextlib
import dataclasses
import math
import socket
import threading
import time

from processes import DEADLINE

UP, DOWN = 0, 1  # from the dialler, and to it


@dataclasses.dataclass
class Faults:
    """Of one direction of a connection."""

    cut_after: float = math.inf  # bytes; the cut ends both directions
    delay: float = 0  # seconds for each chunk
    chunk: int = 65536
    muted: bool = False  # bytes, and the end of the connection, wait until it is unmuted
    rewrites: tuple = ()  # pairs of bytes: the second replaces the first, within a chunk


def address_of(url):
    """A family and an address in it."""
    if url.startswith("ipc://"):
        return socket.AF_UNIX, url.removeprefix("ipc://")
    return socket.AF_INET, ("127.0.0.1", int(url.rsplit(":", 1)[1]))


class Connection:
    def __init__(self, near, target, faults):
        self.faults = [dataclasses.replace(each) for each in faults]
        self.changed = threading.Condition()
        self.is_cut = False
        self.carried = self.returned = 0  # bytes from the dialler, and to it
        self.divert = None  # a function that gets what the dialler sends, in the target's place
        family, address = address_of(target)
        self.sockets = [near, socket.socket(family)]
        self.pumps = [threading.Thread(target=self._pump, args=[way]) for way in (UP, DOWN)]
        for each in self.sockets:
            if each.family == socket.AF_INET:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.sockets[1].connect_ex(address):
            self.cut()
        for pump in self.pumps:
            pump.start()

    def _pump(self, way):
        source, sink, faults = self.sockets[way], self.sockets[1 - way], self.faults[way]
        left = faults.cut_after
        while True:
            try:
                data = source.recv(min(faults.chunk, left)) if left else b""
            except OSError:
                data = b""
            with self.changed:
                self.changed.wait_for(lambda: self.is_cut or not faults.muted)
            if not data or self.is_cut:
                return self._pass_on_end(sink, left)
            if way == UP and self.divert:
                self.divert(data)
                continue
            if way == UP:
                self.carried += len(data)
            else:
                self.returned += len(data)
            if faults.delay:
                time.sleep(faults.delay)
            for old, new in faults.rewrites:
                data = data.replace(old, new)
            with contextlib.suppress(OSError):
                sink.sendall(data)
            left -= len(data)

    def _pass_on_end(self, sink, left):
        if not left:
            self.cut()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def mute(self, *ways):
        """Mutes these directions, and unmutes any other."""
        with self.changed:
            for way in UP, DOWN:
                self.faults[way].muted = way in ways
            self.changed.notify_all()

    def cut(self):
        with self.changed:
            self.is_cut = True
            self.changed.notify_all()
        for each in self.sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def is_over(self):
        return not any(pump.is_alive() for pump in self.pumps)

    def close(self):
        self.cut()
        for pump in self.pumps:
            pump.join()
        for each in self.sockets:
            each.close()


class Relay:
    """Each new connection goes to the URL `target`, with a copy of `faults`."""

    def __init__(self, target=None, listen="tcp://127.0.0.1:0"):
        self.target = target
        self.faults = [Faults(), Faults()]
        self.connections = []
        self.changed = threading.Condition()
        family, address = address_of(listen)
        self.listener = socket.create_server(address, family=family)
        bound = self.listener.getsockname()
        self.url = listen if family == socket.AF_UNIX else f"tcp://127.0.0.1:{bound[1]}"
        self.acceptor = threading.Thread(target=self._accept)
        self.acceptor.start()

    def _accept(self):
        while True:
            try:
                near, _ = self.listener.accept()
            except OSError:
                return
            with self.changed:
                self.connections.append(Connection(near, self.target, self.faults))
                self.changed.notify_all()

    @property
    def carried(self):
        return sum(each.carried for each in self.connections)

    def connection(self, index=0):
        """Waits for it to be made."""
        with self.changed:
            assert self.changed.wait_for(lambda: len(self.connections) > index, DEADLINE)
            return self.connections[index]

    def mute(self, *ways):
        """As Connection.mute, for present and future connections."""
        with self.changed:
            for way in UP, DOWN:
                self.faults[way].muted = way in ways
            for each in self.connections:
                each.mute(*ways)

    def tidy(self):
        """Forgets the connections that have ended, so that a long run keeps its descriptors."""
        with self.changed:
            for each in [each for each in self.connections if each.is_over()]:
                self.connections.remove(each)
                each.close()

    def drop(self):
        """Cuts and forgets the present connections."""
        with self.changed:
            while self.connections:
                self.connections.pop().close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.acceptor.join()
        self.listener.close()
        self.drop()
