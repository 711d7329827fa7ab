"""busker entity, and busker view."""

import base64
import json
import struct

from lamps import House
from processes import wait_until
from teller import UNLUCKY, Bank

ADA = "bank", "account", "ada"


def cents(amount):
    return struct.pack("=q", amount)


def output(host, *args, **popen):
    process = host.run(*args, **popen)
    assert (process.status, process.err) == (0, ""), process
    return process.out


def objects(host, *args, **popen):
    return [json.loads(line) for line in output(host, *args, **popen).splitlines()]


def test_an_entity_takes_commands_and_shows_its_state_and_events(processes):
    bank = Bank(processes, "data")
    transfer = "entity", "command", *ADA, "transfer"
    for word in "get", "log":
        bank.run("entity", word, *ADA).assert_fails(1, "bank has no account 'ada'")
    for duplicate in False, True:
        [receipt] = objects(bank, *transfer, "--id", "gift", stdin=cents(200))
        assert (receipt["version"], receipt["duplicate"], receipt["offset"]) == (1, duplicate, 1)
    (processes.folder / "rent").write_bytes(cents(-135))
    [receipt] = objects(bank, *transfer, "--file", "rent", "--base", 1)
    after = f"{receipt['partition']}:{receipt['offset']}"
    assert output(bank, "view", "bank", "total", "all", "--after", after) == b"65\n"
    other = (receipt["partition"] + 1) % 4
    assert output(bank, "view", "bank", "total", "--partition", other) == b""

    bank.run(*transfer, "--file", "rent").assert_fails(1, "not enough money")
    bank.run(*transfer, "--base", 1, stdin=cents(1)).assert_fails(1, "is at version 2, not 1")
    bank.run(*transfer, stdin=b"short").assert_fails(1, "wrong size")
    bank.run(*transfer, "--file", "absent").assert_fails(1, "cannot read absent")
    bank.run("entity", "get", *ADA, "--at", 3).assert_fails(1, "only at version 2")
    bank.run("entity", "get", "shop", "a", "b", "--timeout", "50ms").assert_fails(1)

    gift, rent = objects(bank, "entity", "log", *ADA)
    assert gift == {"version": 1, "time": gift["time"], "type": "moved", "command_id": "gift",
                    "payload_base64": base64.b64encode(cents(200)).decode(),
                    "partition": receipt["partition"], "offset": 0}
    assert objects(bank, "entity", "log", *ADA, "--after", 1) == [rent]
    assert objects(bank, "entity", "log", *ADA, "--after", 2) == []
    assert objects(bank, "entity", "get", *ADA) == [
        {"version": 2, "time": rent["time"], "type": "balance", "payload": cents(65).decode()}]
    assert output(bank, "entity", "get", *ADA, "--at", 1, "--raw") == cents(200)
    assert objects(bank, "entity", "get", *ADA, "--at", 0) == [
        {"version": 0, "type": "balance", "payload": cents(0).decode()}]


def test_an_erasure_needs_consent_and_names_the_projector_that_it_waits_for(processes):
    bank = Bank(processes, "data")
    erase = "entity", "erase", *ADA
    bank.run(*erase).assert_fails(1, "bank has no account 'ada'")
    bank.run(*erase, "--yes").assert_fails(1, "ada")
    [receipt] = objects(bank, "entity", "command", *ADA, "transfer", stdin=cents(UNLUCKY))
    bank.run(*erase).assert_fails(1, "needs --yes", "its 1 event")
    assert output(bank, *erase, "--yes", "--dry-run").startswith(b"would erase account 'ada'")
    wait_until(lambda: "fussy" in bank.run(*erase, "--yes", "--timeout", "300ms").err, "its name")
    assert output(bank, "view", "bank", "balances") == b"ada\t%d\n" % UNLUCKY

    bank.ask(f"skip {receipt['partition']} 0")
    for _ in range(2):
        assert output(bank, *erase, "--yes") == b"erased account 'ada'\n"
    bank.run("entity", "get", *ADA).assert_fails(1, "erased")
    assert output(bank, "view", "bank", "balances") == b""


def test_a_command_that_the_entity_calls_invalid_is_not_wrong_usage(broker):
    broker.run("entity", "command", "spaces", "space", "s", "busker.v1.EditSpace").assert_fails(1)


def test_a_view_is_printed_whole_by_range_or_by_key(processes):
    house = House(processes)
    keys = [f"{number:04}" for number in range(2100)]
    lines = [{"key": key, "payload": f"at {key}"} for key in keys]
    lines.append({"key": "odd", "payload_base64": "/wo="})
    output(house, "pub", "stream:lamps", "--json", stdin="\n".join(map(json.dumps, lines)).encode())
    lamps = "view", "house", "lamps"
    assert wait_until(lambda: house.run(*lamps, "odd", "--raw").out, "the last row") == b"\xff\n"

    rows = [f"{key}\tat {key}".encode() for key in keys]
    assert output(house, *lamps, "--to", "odd").splitlines() == rows
    assert output(house, *lamps, "--from", "0005", "--limit", 1002).splitlines() == rows[5:1007]
    assert output(house, *lamps, "0007") == b"at 0007\n"
    last, odd = objects(house, *lamps, "--from", "2099", "--json")
    assert (last["key"], last["value"]) == ("2099", "at 2099")
    assert odd == {"key": "odd", "value_base64": "/wo=", "time": odd["time"]}
    house.run(*lamps, "000").assert_fails(1, "lamps has no row '000'")
    house.run("view", "house", "doors").assert_fails(1, "doors")
