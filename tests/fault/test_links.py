"""Links between two nodes, through a relay that misbehaves, over each transport."""

import itertools
import os
import random
import time

import pytest
from net_nodes import NEVER, SHORT, free_url_fixture, new_keys, start_fixture  # noqa: F401
from processes import wait_until
from relay import DOWN, UP, Faults, Relay

BURST = 3


@pytest.fixture
def relay(free_url):
    with Relay(listen=free_url()) as made:
        made.far_url = free_url()
        yield made


def pair(start, relay, dialler=None, listener=None, **both):
    far = start(listen=relay.far_url, **both, **(listener or {}))
    relay.target = far.url
    return start(peer=relay.url, **both, **(dialler or {})), far


def watching_pair(start, relay, **settings):
    near, far = pair(start, relay, **settings)
    near.watch(far)
    near.echo(far, 0)
    far.watch(near)
    return near, far


def burst_in(numbers, first):
    """How many of the burst are among the numbers. They must be a prefix of it."""
    found = [number for number in numbers if first <= number < first + BURST]
    assert found == list(range(first, first + len(found)))
    return len(found)


@pytest.mark.parametrize("way", [UP, DOWN], ids=["up", "down"])
@pytest.mark.parametrize("encrypted", [False, True], ids=["plain", "encrypted"])
def test_a_cut_at_any_byte_leaves_a_prefix_and_both_ends_know(start, relay, way, encrypted):
    keys = new_keys()
    locks = {**keys, "allow": keys["public"], "server_key": keys["public"]} if encrypted else {}
    near, far = pair(start, relay, piece=100, heartbeat=10, **locks)
    firsts = []
    for cut in itertools.count(0, 13 if encrypted else 1):
        firsts.append(cut * BURST)
        relay.faults[way].cut_after = cut
        relay.mute(UP, DOWN)  # so that the whole burst is meant for one link
        near.watch(far)
        near.do("echo", far.pid, firsts[-1], BURST, 0)
        relay.mute()
        near.wait_down(len(firsts))
        far.wait(lambda: far.links_made == len(far.links_ended))
        relay.drop()
        if burst_in(near.got[:near.downs[-1][1]], firsts[-1]) == BURST:
            break

    relay.faults[way] = Faults()
    near.echo(far, 10**9)
    assert far.got == sorted(set(far.got)) and near.got == sorted(set(near.got))
    arrived = {burst_in(far.got, first) for first in firsts}
    assert {0, BURST} <= arrived
    assert len(near.downs) == len(firsts)


def test_a_large_message_on_a_slow_line_outlasts_the_timeout(start, relay):
    relay.faults[UP] = Faults(delay=0.01, chunk=16 << 10)
    near, far = watching_pair(start, relay, timeout=SHORT, piece=32 << 10)
    began = time.monotonic()
    near.echo(far, 1, padding=3 << 20)
    assert time.monotonic() - began > 1.5 * SHORT / 1000
    assert (near.downs, far.downs, near.errors) == ([], [], [])


def test_an_idle_link_lives_at_the_pace_of_the_hastier_end(start, relay):
    relay.faults = [Faults(delay=0.02), Faults(delay=0.02)]
    near, far = watching_pair(start, relay, heartbeat=NEVER, dialler={"timeout": SHORT})
    time.sleep(1.5 * SHORT / 1000)  # the silence under test
    near.echo(far, 1)
    assert (near.downs, far.downs, near.links_made) == ([], [], 1)


@pytest.mark.parametrize("hasty", ["dialler", "listener"])
def test_when_one_end_times_out_both_end_the_link(start, relay, hasty):
    near, far = watching_pair(start, relay, **{hasty: {"timeout": SHORT}})
    deaf, unheard = (near, far) if hasty == "dialler" else (far, near)
    old = relay.connection()
    old.mute(DOWN if deaf is near else UP)
    unheard.send(deaf, 100, 5)
    assert "silent" in deaf.wait_down()
    assert "the peer left" in unheard.wait_down()

    near.echo(far, 1)
    old.mute()
    near.echo(far, 2)
    near.echo(far, 3)
    assert near.got == far.got == [0, 1, 2, 3]
    assert near.links_made == far.links_made == 2


def test_a_new_link_ends_one_that_the_listener_still_believes_in(start, relay):
    near, far = watching_pair(start, relay, dialler={"timeout": SHORT})
    old = relay.connection()
    old.mute(UP, DOWN)
    near.send(far, 100, 5)
    near.wait_down()
    near.echo(far, 1)
    assert "dialled anew" in far.wait_down()
    assert far.downs[0][1] == 1  # the Down came before the new link's mail

    far.watch(near)
    old.mute()
    wait_until(old.is_over, "the old connection's last bytes")
    near.echo(far, 2)
    assert far.got == [0, 1, 2] and len(far.downs) == 1


@pytest.mark.parametrize("paused", ["dialler", "listener"])
def test_a_node_that_wakes_after_the_timeout_starts_clean(start, relay, paused):
    near, far = watching_pair(start, relay, timeout=SHORT)
    sleeper, other = (near, far) if paused == "dialler" else (far, near)
    sleeper.process.pause()
    asleep = time.monotonic()
    other.send(sleeper, 100, 5)
    other.wait_down()
    time.sleep(max(0, asleep + SHORT / 1000 - time.monotonic()))  # its own timeout passes too
    sleeper.process.resume()
    sleeper.wait_down()
    near.echo(far, 1)
    assert sleeper.got[sleeper.downs[0][1]:] == [1]


def test_a_dial_that_gets_no_answer_returns_its_mail(start, relay):
    relay.mute(DOWN)
    near, far = pair(start, relay, dialler={"timeout": 200})
    near.send(far, 0, BURST)
    near.wait(lambda: len(near.errors) == BURST)
    assert all("no answer for 200 ms" in error and far.pid in error for error in near.errors)
    assert far.got == []


@pytest.mark.parametrize("client, server, cause", [
    ("none", "right", "the port is encrypted, and no key was given"),
    ("right", "none", "the port is not encrypted"),
    ("other server", "right", "wrong server key"),
    ("stranger", "right", "our key was refused"),
])
def test_keys_that_do_not_agree_say_how_over_a_long_line(start, relay, client, server, cause):
    keys, other = new_keys(), new_keys()
    right = {**keys, "allow": keys["public"], "server_key": keys["public"]}
    locks = {"none": {}, "right": right, "stranger": {**right, **other},
             "other server": {**right, "server_key": other["public"]}}
    relay.faults = [Faults(delay=0.003), Faults(delay=0.003)]
    near, far = pair(start, relay, dialler=locks[client], listener=locks[server])
    for attempt in range(5):
        near.send(far, attempt)  # unlike connect, this dials once
        near.wait(lambda: len(near.errors) > attempt)
        assert cause in near.errors[attempt]


def test_a_proxy_with_nobody_behind_it_is_not_taken_for_a_wrong_key(start, relay):
    keys = new_keys()
    near, far = pair(start, relay, allow=keys["public"], server_key=keys["public"], **keys)
    relay.faults[UP].cut_after = 0
    near.send(far, 0)
    near.wait(lambda: near.errors)
    assert "key" not in near.errors[0]


def test_when_both_dial_at_once_one_link_carries_everything(start, free_url):
    seed = int(os.environ.get("BUSKER_SEED", random.randrange(2**32)))
    print(f"BUSKER_SEED={seed}")
    dice = random.Random(seed)
    with Relay(listen=free_url()) as to_a, Relay(listen=free_url()) as to_b:
        a, b = start(listen=free_url(), peer=to_b.url), start(listen=free_url(), peer=to_a.url)
        to_a.target, to_b.target = a.url, b.url
        for turn in range(1, 31):
            for relay in to_a, to_b:
                relay.faults = [Faults(delay=dice.choice([0, 0, 0.001, 0.003]), muted=True)
                                for _ in (UP, DOWN)]
            for node, other in (a, b), (b, a):
                node.watch(other)
                node.send(other, 20 * (turn - 1), 10)
            for connection in [relay.connection() for relay in dice.sample([to_a, to_b], 2)]:
                connection.mute()
            for node, other in (a, b), (b, a):
                node.send(other, 20 * turn - 10, 10)
            for node in a, b:
                node.wait(lambda: len(node.got) == 20 * turn)
                assert node.links_made == turn and len(node.downs) == turn - 1
            # The loser's dial must be over, or its failure would fall on the next turn's mail.
            wait_until(lambda: sum(relay.connection().is_over() for relay in (to_a, to_b)) == 1,
                       "one connection to go")
            for relay in to_a, to_b:
                relay.drop()
            for node in a, b:
                node.wait_down(turn)
        assert a.got == b.got == list(range(600))
        assert a.errors == b.errors == []
