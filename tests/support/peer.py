"""A client of buskerd made from proto/ and protocol.md alone, free to break their rules."""

import itertools
import secrets
import struct
import time

import zmq
from busker.v1 import app_pb2, bus_pb2, directory_pb2, link_pb2, mail_pb2
from busker.v1.link_pb2 import Frame, Hello
from busker.v1.mail_pb2 import Mail, MailStream
from processes import DEADLINE

SYSTEM = 1  # the actor that answers Find
PIECE_MAX = 1 << 20
TYPES = {
    descriptor.full_name.encode(): getattr(module, name)
    for module in (app_pb2, bus_pb2, directory_pb2, mail_pb2)
    for name, descriptor in module.DESCRIPTOR.message_types_by_name.items()
}


def decode(kind, data):
    """Any field that the schema lacks is a fault of the encoder."""
    message = kind.FromString(data)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    assert message.ByteSize() == size
    return message


def batch(payloads, metas=()):
    metas = [meta.SerializeToString() for meta in metas]
    data = b"".join(m + p for m, p in itertools.zip_longest(metas, payloads, fillvalue=b""))
    return bus_pb2.Batch(lengths=map(len, payloads), meta_lengths=map(len, metas), data=data)


def unbatch(columns):
    """Pairs of a Meta and a payload."""
    messages, at = [], 0
    for meta, length in itertools.zip_longest(columns.meta_lengths, columns.lengths, fillvalue=0):
        messages.append((decode(bus_pb2.Meta, columns.data[at:at + meta]),
                         columns.data[at + meta:at + meta + length]))
        at += meta + length
    assert at == len(columns.data)
    return messages


def end_of_first_mail(stream):
    """Or None, if it is not all there."""
    length = 0
    for i, byte in enumerate(stream[1:11]):
        length |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return 2 + i + length if 2 + i + length <= len(stream) else None
    return None


class LinkEnded(Exception):
    def __init__(self, bye):
        super().__init__(bye.text.decode())
        self.code = bye.code


class Peer:
    """One connection. `keys` and `server_key` are as net_nodes.new_keys gives them."""

    def __init__(self, context, url, node=None, keys=None, server_key=None):
        self.node = node or secrets.randbits(64) | 1
        self.socket = context.socket(zmq.DEALER)
        self.socket.linger = 0
        self.socket.rcvtimeo = DEADLINE * 1000
        self.socket.reconnect_ivl = -1
        if keys:
            self.socket.curve_publickey = keys["public"].encode()
            self.socket.curve_secretkey = keys["secret"].encode()
            self.socket.curve_serverkey = server_key.encode()
        self.socket.connect(url)
        self.frames_out = itertools.count()
        self.frames_in = itertools.count()
        self.ids = itertools.count(2)
        self.deadline = time.monotonic() + DEADLINE  # heartbeats keep a read from timing out
        self.stream = bytearray()
        self.inbox = []  # (Mail, one of its bodies, decoded)

    def send_frame(self, **fields):
        self.socket.send(Frame(number=next(self.frames_out), **fields).SerializeToString())

    def read_frame(self):
        assert time.monotonic() < self.deadline, f"gave up, holding {str(self.inbox)[:2000]}"
        frame = decode(link_pb2.Frame, self.socket.recv())
        if frame.HasField("bye"):
            raise LinkEnded(frame.bye)
        assert frame.number == next(self.frames_in)
        return frame

    def greet(self, **hello):
        self.send_frame(hello=Hello(**{"version": 1, "node": self.node, **hello}))
        self.hello = self.read_frame().hello
        return self

    def post(self, mail, piece=PIECE_MAX):
        data = MailStream(mail=[mail]).SerializeToString()
        for at in range(0, len(data), piece):
            self.send_frame(piece=data[at:at + piece])

    def tell(self, sender, to, message, **fields):
        self.post(mail(sender, to, message, **fields))

    def _read_mail(self):
        while not (end := end_of_first_mail(self.stream)):
            self.stream += self.read_frame().piece
        [mail] = decode(MailStream, bytes(self.stream[:end])).mail
        del self.stream[:end]
        if mail.kind == Mail.DOWN:
            self.inbox.append((mail, decode(mail_pb2.Down, mail.bodies[0])))
        elif mail.kind <= Mail.ANSWER:
            self.inbox += [(mail, decode(TYPES[mail.type], body)) for body in mail.bodies]
        else:
            self.inbox.append((mail, None))

    def take(self, wanted):
        """Waits for the first (Mail, body) that is wanted."""
        for i in itertools.count():
            while i == len(self.inbox):
                self._read_mail()
            if wanted(*self.inbox[i]):
                return self.inbox.pop(i)

    def ask(self, sender, to, message):
        """Gives the id of whoever answered, and the answer."""
        ask = next(self.ids)
        self.tell(sender, to, message, kind=Mail.ASK, ask=ask)
        answer, body = self.take(lambda mail, _: mail.kind == Mail.ANSWER and mail.ask == ask)
        return getattr(answer, "from"), body

    def find(self, name):
        _, found = self.ask(next(self.ids), SYSTEM, mail_pb2.Find(name=name))
        node, actor = struct.unpack("<QQ", found.pid)
        assert node == self.hello.node
        return actor

    def open(self, address, **fields):
        return Session(self, bus_pb2.Open(address=address, **fields))

    def bye(self):
        """Reads on to the end of the link, and says why it ended."""
        try:
            while True:
                self.read_frame()
        except LinkEnded as ended:
            return ended


def mail(sender, to, message=None, **fields):
    if message is not None:
        fields = {"type": message.DESCRIPTOR.full_name.encode(),
                  "bodies": [message.SerializeToString()], **fields}
    return Mail(to=to, **{"from": sender}, **fields)


class Session:
    """A producer or a consumer."""

    def __init__(self, peer, request):
        self.peer = peer
        self.actor = next(peer.ids)
        self.channel, self.opened = peer.ask(self.actor, peer.find(b"busker.bus"), request)
        assert isinstance(self.opened, bus_pb2.Opened), self.opened
        self.numbered = 0

    def tell(self, message, **fields):
        self.peer.tell(self.actor, self.channel, message, **fields)

    def next(self, kind, wanted=lambda body: True):
        return self.peer.take(
            lambda mail, body: mail.to == self.actor and isinstance(body, kind) and wanted(body))[1]

    def publish(self, *payloads, metas=(), **fields):
        self.tell(bus_pb2.Publish(batch=batch(payloads, metas), first=self.numbered, **fields))
        self.numbered += len(payloads)

    def acked(self):
        """The next plain acks."""
        return list(self.next(bus_pb2.Progress, lambda body: body.acked_ranges).acked_ranges)

    def payloads(self):
        """Of the next delivery."""
        return [payload for _, payload in unbatch(self.next(bus_pb2.Deliver).batch)]

    def settle(self, **fields):
        """Waits until the channel has applied it."""
        self.tell(bus_pb2.Settle(serial=1, **fields))
        self.next(bus_pb2.Settled)
