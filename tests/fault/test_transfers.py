"""Random transfers from other nodes, while their links are cut and the bank is killed."""

import collections
import os
import random
import subprocess

import pytest
from processes import wait_until
from relay import DOWN, Relay
from teller import TELLER, Bank

ACCOUNTS = "abcdefgh"
CLIENTS, ROUNDS, TRANSFERS, OPENING = 3, 6, 12, 100


def as_rows(counter):
    return " ".join(f"{key}={counter[key]}" for key in sorted(counter))


def audit(bank, answers):
    events = bank.events()
    confirmed = {words[0]: int(words[1]) for words in answers if words[1] != "refused"}
    assert sorted((e.command, e.version) for e in events) == sorted(confirmed.items())
    balances, moves = collections.Counter(), collections.Counter()
    for event in events:
        balances[event.account] += event.cents
        moves[event.account] += 1
        assert balances[event.account] >= 0 and moves[event.account] == event.version
    assert bank.ask(*(f"balance {name}" for name in ACCOUNTS)) == [
        f"{balances[name]} at {moves[name]}" for name in ACCOUNTS]
    assert bank.ask("view balances", "view moves", "view events", "view total") == [
        as_rows(balances), as_rows(moves), f"all={len(events)}", f"all={OPENING * len(ACCOUNTS)}"]


def answered(clients):
    return sum(client.out.count(b"\n") for client in clients)


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_no_transfer_is_lost_or_doubled(processes, request, engine):
    seed = int(os.environ.get("BUSKER_SEED", random.getrandbits(32)))
    print(f"BUSKER_SEED={seed}")
    dice = random.Random(seed)
    store = "data" if engine == "sqlite" else request.getfixturevalue("database").url
    bank = Bank(processes, store)
    answers = bank.ask(*(f"transfer open-{name} - {name} {OPENING}" for name in ACCOUNTS))
    with Relay(bank.url) as relay:
        clients = [processes.start(TELLER, relay.url, stdin=subprocess.PIPE)
                   for _ in range(CLIENTS)]
        for turn in range(ROUNDS):
            goal = answered(clients) + dice.randrange(1, CLIENTS * TRANSFERS)
            for number, client in enumerate(clients):
                for n in range(TRANSFERS):
                    line = "transfer {}.{}.{} {} {} {}\n".format(
                        turn, number, n, *dice.sample(ACCOUNTS, 2), dice.randint(1, OPENING))
                    client.popen.stdin.write(line.encode())
                client.popen.stdin.flush()
            wait_until(lambda: answered(clients) >= goal, "more answers")
            if turn % 3 == 2:
                relay.drop()
            else:
                bank.process.kill()
                bank.start()
        for client in clients:
            client.popen.stdin.close()
            assert client.wait() == 0, client
            answers += client.out.decode().splitlines()
    audit(bank, [line.split() for line in answers])


def test_a_retry_after_a_lost_reply_and_a_restart_gets_the_same_version(processes):
    bank = Bank(processes, "data")
    with Relay(bank.url) as relay:
        client = processes.start(TELLER, relay.url, stdin=subprocess.PIPE, bufsize=0)
        client.popen.stdin.write(b"transfer first - a 1\n")
        client.wait_out("first-in 1\n")
        relay.connection().mute(DOWN)
        client.popen.stdin.write(b"transfer lost - a 10\n")
        wait_until(lambda: bank.ask("balance a") == ["11 at 2"], "the command's effect")
        assert bank.ask("transfer later - a 100") == ["later-in 3"]
        bank.process.kill()
        bank.start()
        relay.drop()
        client.wait_out("lost-in 2 again\n")
    assert bank.ask("balance a") == ["111 at 3"]
