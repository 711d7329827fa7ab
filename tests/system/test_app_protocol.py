"""Applications and Spaces, used from docs/reference/protocol.md and the schemas alone."""

import struct

from busker.v1.app_pb2 import Reply, Request
from busker.v1.bus_pb2 import Meta
from busker.v1.mail_pb2 import Mail
from busker.v1.space_pb2 import EditSpace, Space, SpaceChange, SpaceEdited
from net_peers import EBADMSG, ENOTFOUND, EPROTOCOL, dial_fixture, patient_broker  # noqa: F401
from processes import DEADLINE, wait_until
from streams import succeed
from teller import UNLUCKY, Bank

ENOACTOR, ECLOSED, ECONFLICT = 5, 10, 22
RED = [SpaceChange(thing=b"door", name=b"colour", value=b"red")]


class Caller:
    def __init__(self, peer, app):
        self.peer = peer.greet()
        self.app = app
        self.actor = next(peer.ids)
        self.lobby = peer.find(b"busker.apps")

    def request(self, kind, subject, **fields):
        return Request(kind=kind, app=self.app, subject=subject, timeout_ms=DEADLINE * 1000,
                       **fields)

    def ask(self, kind, subject, **fields):
        def attempt():
            self.peer.send_frame()  # a heartbeat
            _, answer = self.peer.ask(self.actor, self.lobby, self.request(kind, subject, **fields))
            assert isinstance(answer, Reply) or answer.code in (ECLOSED, ENOACTOR), answer
            return isinstance(answer, Reply) and [answer]
        return wait_until(attempt, "a final answer")[0]


def test_a_space_is_edited_read_and_followed(broker, dial):
    spaces, house = Caller(dial(broker), b"spaces"), b"space/house"
    edit = {"type": b"busker.v1.EditSpace", "payload": EditSpace(changes=RED).SerializeToString()}
    for duplicate in False, True:
        done = spaces.ask(Request.COMMAND, house, command_id=b"paint", **edit)
        assert (done.code, done.version, done.offset, done.duplicate) == (0, 1, 1, duplicate)
    bounce = spaces.ask(Request.COMMAND, house, has_version=True, version=0, **edit)
    assert (bounce.code, bounce.version, bounce.decided) == (ECONFLICT, 1, True)
    assert spaces.ask(Request.COMMAND, house, type=edit["type"], payload=b"\xff").code == EBADMSG
    assert spaces.ask(Request.READ, b"castle/house").code == ENOTFOUND

    waiting = spaces.request(Request.HISTORY, house, version=1, wait_ms=DEADLINE * 1000)
    spaces.peer.tell(spaces.actor, spaces.lobby, waiting, kind=Mail.ASK, ask=1)
    assert spaces.ask(Request.READ, house).version == 1
    succeed(broker, "space", "rm", "house", "door")
    [event] = spaces.peer.take(lambda mail, _: mail.ask == 1)[1].events
    meta = Meta.FromString(event.meta)
    assert (meta.key, meta.type) == (b"house", b"busker.v1.SpaceEdited")
    headers = {header.name: header.value for header in meta.headers}
    assert (headers[b"entity"], headers[b"version"]) == (b"space", b"2")
    assert SpaceEdited.FromString(event.payload) == SpaceEdited(
        changes=[SpaceChange(kind=SpaceChange.DELETE, thing=b"door")])

    before = spaces.ask(Request.READ, house, has_version=True, version=1)
    assert before.type == b"busker.v1.Space"
    [door] = Space.FromString(before.payload).things
    assert (door.name, door.properties[0].value) == (b"door", b"red")


def test_a_value_that_is_not_utf_8_is_base64_in_the_command_lines_json(broker, dial):
    edit = EditSpace(changes=[SpaceChange(thing=b"door", name=b"code", value=b"\xff\xfe")])
    done = Caller(dial(broker), b"spaces").ask(
        Request.COMMAND, b"space/house", type=b"busker.v1.EditSpace",
        payload=edit.SerializeToString())
    assert done.code == 0
    assert succeed(broker, "space", "get", "house", "door") == b'{"code":{"base64":"//4="}}\n'
    assert b'{"base64":"//4="}' in succeed(broker, "space", "log", "house")
    assert succeed(broker, "space", "get", "house", "door", "code") == b"\xff\xfe\n"


def test_a_request_of_an_unknown_kind_is_refused(broker, dial):
    refusal = Caller(dial(broker), b"spaces").ask(99, b"space/house")
    assert refusal.code == EPROTOCOL and b"no request of kind 99" in refusal.text


def test_a_view_is_read_and_its_projector_is_looked_after(processes, dial):
    bank = Caller(dial(Bank(processes, "data")), b"bank")

    def deposit(account, cents):
        return bank.ask(Request.COMMAND, b"account/" + account, type=b"transfer",
                        payload=struct.pack("=q", cents))

    def rows(view, **fields):
        return [(row.key, row.value) for row in bank.ask(Request.VIEW, view, **fields).rows]

    deposit(b"ada", 1)
    deposit(b"adam", 2)
    assert rows(b"balances", **{"from": b"ada", "to": b"ada\0"}) == [(b"ada", b"1")]
    assert bank.ask(Request.VIEW, b"balances", limit=1).next == b"adam"

    unlucky = deposit(b"ada", UNLUCKY)
    where = {"partition": unlucky.partition}
    wait_until(lambda: bank.ask(Request.STATUS, b"fussy", **where).status.error, "it to be stuck")
    assert bank.ask(Request.SKIP, b"fussy", offset=unlucky.offset - 1, **where).code == 0
    for _ in range(2):
        assert rows(b"moves", offset=unlucky.offset, limit=1, **where) == [(b"ada", b"1")]
        assert bank.ask(Request.REBUILD, b"fussy", **where).code == 0
