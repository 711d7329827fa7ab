"""A stream's ids, delays, expiry, filters and latest values, as protocol.md gives them."""

import secrets

import pytest
from busker.v1.bus_pb2 import (Batch, Deliver, Filter, Meta, Open, Opened, Outcome, Progress, Query,
                               Settled)
from net_peers import (EINVAL, ENOTFOUND, EPROTOCOL, ETOOBIG,  # noqa: F401
                       dial_fixture, patient_broker)
from peer import decode, unbatch
from processes import wait_until
from streams import figures, succeed

STREAM = b"stream:s"
NO_OFFSET = 2**64 - 1
HOUR = 3_600_000
FROM_LATEST = 4


@pytest.fixture
def peer(broker, dial):
    return dial(broker).greet()


def ask(peer, address=STREAM, **fields):
    """The Opened or the Error."""
    return peer.ask(next(peer.ids), peer.find(b"busker.bus"), Open(address=address, **fields))[1]


def query(peer, kind, **fields):
    return ask(peer, inspect=True, query=Query(kind=kind, **fields))


def producer(peer, **fields):
    return peer.open(STREAM, **{"producer_id": secrets.randbits(64) | 1, "wants_results": True,
                                **fields})


def publish(session, *metas, **fields):
    """Gives each message's Result and offset."""
    first, found = session.numbered, {}
    session.publish(*[b"m%d" % (first + i) for i in range(len(metas))], metas=metas,
                    **{"has_options": True, **fields})
    while len(found) < len(metas):
        progress = session.next(Progress, lambda body: body.results)
        assert not progress.acked_ranges
        for number, count, result, offset in zip(*[iter(progress.results)] * 4):
            found |= {number + i: (result, min(offset + i, NO_OFFSET)) for i in range(count)}
    return [found[first + i] for i in range(len(metas))]


def test_each_result_is_given_again_to_a_resend(peer):
    out = producer(peer, producer_id=7)
    assert out.opened.stream_version == 2
    assert publish(out, Meta(key=b"k", expect=1)) == [(Progress.NO_LATEST, NO_OFFSET)]
    assert query(peer, Query.KEEP_LATEST).keeps_latest
    metas = [Meta(id=b"a"), Meta(id=b"a"), Meta(delay_ms=HOUR), Meta(key=b"k", expect=1),
             Meta(key=b"k", expect=1), Meta(key=b"k", expect=1 + 2)]
    results = [(Progress.STORED, 0), (Progress.DUPLICATE, 0), (Progress.DELAYED, NO_OFFSET),
               (Progress.STORED, 1), (Progress.CONFLICT, 1), (Progress.STORED, 2)]
    assert publish(out, *metas, settled_below=1) == results
    again = producer(peer, producer_id=7, resuming=True, resending=True,
                     identity=out.opened.identity, since=out.opened.end)
    again.numbered = 1
    assert publish(again, *metas, settled_below=1) == results
    assert publish(again, Meta(id=b"a"), has_options=False) == [(Progress.STORED, 3)]


def test_a_producer_that_wants_no_results_is_acked_in_ranges_and_has_no_options(peer):
    out = producer(peer, wants_results=False)
    out.publish(b"a")
    assert out.acked() == [0, 1]
    out.publish(b"b", metas=[Meta(id=b"a")], has_options=True)
    assert b"wants results" in out.next(Outcome).data


def test_delayed_messages_are_listed_in_pages_and_cancelled(peer):
    out = producer(peer)
    publish(out, *[Meta(at_ms=2**42 - i, schedule=b"%d" % i) for i in range(1100)])
    first = query(peer, Query.SCHEDULED)
    last = query(peer, Query.SCHEDULED, name=first.next_scheduled)
    assert (first.delayed, last.next_scheduled) == (1100, b"") and last.scheduled
    assert [(each.due_ms, each.name) for each in [*first.scheduled, *last.scheduled]] == [
        (2**42 - i, b"%d" % i) for i in reversed(range(1100))]
    assert query(peer, Query.CANCEL, name=b"5").delayed == 1099
    assert query(peer, Query.CANCEL, name=b"5").code == ENOTFOUND
    publish(out, Meta(schedule=b"6", lifetime_ms=HOUR))
    delivery = peer.open(STREAM, consume=True).next(Deliver)
    assert (delivery.offset, unbatch(delivery.batch)[0][1]) == (0, b"m1100")
    assert 1 < delivery.expires_ms <= HOUR and ask(peer, inspect=True).delayed == 1098


def test_latest_values_come_before_the_log_and_can_be_resumed(peer):
    def keys_until_the_log(reader):
        keys = []
        while (delivery := reader.next(Deliver)).is_latest:
            keys += [meta.key for meta, _ in unbatch(delivery.batch)]
        assert delivery.offset == 5
        return keys

    query(peer, Query.KEEP_LATEST)
    out = producer(peer)
    publish(out, *[Meta(key=key) for key in (b"a", b"b", b"c", b"a")], Meta(key=b"c", deletes=True))
    value = query(peer, Query.GET, name=b"a").latest
    assert (value.offset, unbatch(decode(Batch, value.batch))) == (3, [(Meta(key=b"a"), b"m3")])
    assert not query(peer, Query.GET, name=b"c").HasField("latest")
    latest = {"consume": True, "from": FROM_LATEST}
    reader = peer.open(STREAM, **latest)
    publish(out, Meta())
    keys = keys_until_the_log(reader)
    assert (sorted(keys), reader.opened.offset) == ([b"a", b"b"], 5)
    latest |= {"resuming": True, "identity": reader.opened.identity, "from_offset": 5}
    assert keys_until_the_log(peer.open(STREAM, after_key=keys[0], **latest)) == keys[1:]
    assert keys_until_the_log(peer.open(STREAM, has_had_latest=True, **latest)) == []


def test_a_filtered_reader_is_told_how_far_it_has_come(peer):
    publish(producer(peer), Meta(key=b"us.1"), Meta(key=b"eu.1"), Meta(), Meta(key=b"eu"))
    reader = peer.open(STREAM, consume=True, filter=Filter(keys=[b"eu.*"]))
    delivery = reader.next(Deliver)
    assert (delivery.offset, delivery.first_tag, len(delivery.batch.lengths)) == (1, 0, 1)
    assert reader.next(Settled) == Settled(position=4)


def test_a_malformed_option_fails_its_whole_batch(peer):
    for meta, cause in [
        (Meta(id=b"x" * 256), b"at most 255"),
        (Meta(delay_ms=1, at_ms=1), b"not both"),
        (Meta(key=b"k", expect=1, schedule=b"n"), b"cannot expect"),
        (Meta(expect=1), b"needs a key"),
        (Meta(deletes=True), b"needs a key"),
        (Meta(schedule=b"x" * 256), b"the limit is 255"),
        (Meta(schedule=b"a\0b"), b"control character"),
        (Meta(schedule=b"\xff"), b"not UTF-8"),
    ]:
        out = producer(peer)
        out.publish(b"good", b"bad", metas=[Meta(id=b"a"), meta], has_options=True)
        outcome = out.next(Outcome)
        assert (outcome.kind, outcome.first, outcome.count) == (Outcome.FAILED, 0, 2)
        assert cause in outcome.data
    huge = [Meta(delay_ms=2**64 - 1, lifetime_ms=2**64 - 1), Meta(at_ms=2**64 - 1)]
    assert publish(producer(peer), *huge) == [(Progress.DELAYED, NO_OFFSET)] * 2
    assert [each.due_ms >= 2**48 for each in query(peer, Query.SCHEDULED).scheduled] == [True] * 2
    assert ask(peer, inspect=True).end == 0


@pytest.mark.parametrize("group", [b"", b"g"])
def test_a_malformed_filter_is_refused_and_makes_nothing(peer, group):
    for patterns in [b""], [b"a*"], [b">.a"], [b"\xff"], [b"a\0"], [b"x" * 256], [b"a"] * 65:
        for wanted in Filter(keys=patterns), Filter(types=patterns):
            answer = ask(peer, consume=True, group=group, filter=wanted)
            assert answer.code == (ETOOBIG if len(patterns) > 64 else EINVAL)
            assert b"pattern" in answer.text
    assert ask(peer, b"queue:q", consume=True, filter=Filter(keys=[b"a"])).code == EINVAL
    assert ask(peer, consume=True, group=b"g", **{"from": FROM_LATEST}).code == EINVAL
    assert ask(peer, inspect=True).identity == 0


def test_a_malformed_query_is_refused_and_makes_nothing(peer):
    for kind in Query.GET, Query.CANCEL, Query.SCHEDULED:
        assert query(peer, kind, name=b"n").code == ENOTFOUND
    for kind in 99, -1:
        assert query(peer, kind).code == EINVAL
    assert ask(peer, query=Query()).code == EPROTOCOL
    assert ask(peer, b"topic:t", inspect=True, query=Query()).code == EINVAL
    assert ask(peer, inspect=True).identity == 0
    assert query(peer, Query.SET_ID_WINDOW, id_window_ms=-5).id_window_ms == 24 * HOUR
    assert query(peer, Query.GET, name=b"k").code == EINVAL  # it keeps no latest values
    long = b"x" * 999
    for fields in {}, {"name": long}, {"name": b"n", "has_sender": True, "sender": long}:
        assert query(peer, Query.CANCEL, **fields).code == EINVAL
    query(peer, Query.KEEP_LATEST)
    for kind in Query.GET, Query.SCHEDULED:
        for name in b"", b"\xff" * 3, b"\xff" * 100_000:
            answer = query(peer, kind, name=name)
            assert isinstance(answer, Opened) and not (answer.scheduled or answer.latest.batch)


def test_ls_and_info_show_rules_delays_filters_and_expiry(broker, peer):
    def first_row(*command, part=0):
        titles, row, *_ = succeed(broker, *command).decode().split("\n\n")[part].splitlines()
        return dict(zip(titles.split(), row.split()))

    query(peer, Query.KEEP_LATEST)
    publish(producer(peer), Meta(key=b"eu.1", type=b"t", at_ms=1, lifetime_ms=1))
    wait_until(lambda: ask(peer, inspect=True).end == 1, "the message that has expired")
    publish(producer(peer), *[Meta(key=b"eu.1", type=b"t", id=b"a")] * 2, Meta(delay_ms=HOUR))
    wanted = Filter(keys=[b"eu.*"], types=[b"t"])
    assert peer.open(STREAM, consume=True, group=b"g", filter=wanted).payloads() == [b"m0"]
    wait_until(lambda: figures(broker, "stream:s")["groups"][0]["expired"] == 1, "the count")
    stream = figures(broker, "stream:s")
    assert stream.items() >= {"delayed": 1, "keeps_latest": True, "id_window_ms": 24 * HOUR}.items()
    assert (stream["totals"]["duplicates"], stream["backlog"]) == (1, 1)
    [group] = stream["groups"]
    assert (group["match_keys"], group["match_types"]) == (["eu.*"], ["t"])
    assert group["backlog_is_bound"] and stream["backlog_is_bound"]
    assert first_row("ls").items() >= {"DELAYED": "1", "LATEST": "yes", "BACKLOG": "<=1"}.items()
    assert first_row("info", "stream:s", part=1).items() >= {
        "BACKLOG": "<=1", "EXPIRED": "1", "MATCH-KEY": "eu.*", "MATCH-TYPE": "t"}.items()
    peer.open(STREAM, consume=True, group=b"all", from_offset=1, **{"from": 2})
    assert first_row("ls")["BACKLOG"] == "1"


def test_the_largest_filters_cannot_overflow_a_survey(broker, peer):
    patterns = [b"%0255d" % i for i in range(64)]
    for group in range(140):
        ask(peer, consume=True, group=b"%d" % group, filter=Filter(keys=patterns, types=patterns))
    groups = figures(broker, "stream:s")["groups"]
    assert [group["filtered"] for group in groups] == [True] * 140
    assert groups[0]["match_types"] == [each.decode() for each in patterns]
    assert "match_types" not in groups[-1]
    assert patterns[0] + b" and 63 more" in succeed(broker, "info", "stream:s")
