"""Inspection and repair by the command line."""

import re

import pytest
from clusters import Cluster
from processes import wait_until
from streams import content, lines, next_of, objects, succeed
from teller import PARTITIONS, UNLUCKY, Bank


def shown(broker, *command):
    return objects(succeed(broker, *command, "--json"))


def info(broker, address):
    [channel] = shown(broker, "info", address)
    return channel


def group_of(broker, address, name):
    return next(each for each in info(broker, address)["groups"] if each["name"] == name)


def table(text):
    """Rows as dictionaries. Each cell must begin or end where its title does."""
    head, *rows = text.decode().splitlines()
    titles = list(re.finditer(r"\S+", head))
    parsed = []
    for row in rows:
        cells = list(re.finditer(r"\S+(?: \S+)*", row))
        assert len(cells) == len(titles) and row == row.rstrip(), text
        for title, cell in zip(titles, cells):
            assert title.start() == cell.start() or title.end() == cell.end(), text
        parsed.append({title[0]: cell[0] for title, cell in zip(titles, cells)})
    return parsed


@pytest.fixture
def cluster(processes, database):
    with Cluster(processes, database, lease=60, names="ab") as started:
        yield started
        processes.close()


def go_through_an_incident(broker, orders):
    """A poison message dies, is found and read, and is redriven once the worker is fixed."""
    audit = broker.subscribe("sub", orders, "--group", "audit")
    billed = broker.processes.folder / "billed"
    worker = "work", orders, "--group", "billing", "--attempts", 2, "--backoff", 0, "--", "sh", "-c"
    broken = broker.subscribe(*worker, 'x=$(cat); [ "$x" != poison ] && echo "$x" >> billed')
    succeed(broker, "pub", orders, stdin=b"one\npoison\ntwo\n")

    def troubled():
        return [row for row in table(succeed(broker, "ls"))
                if row["DEAD"] == "1" and row["BACKLOG"] == "0"]

    [row] = wait_until(troubled, "a dead letter")
    groups = info(broker, row["ADDRESS"])["groups"]
    assert [(each["name"], each["dead"]) for each in groups] == [("audit", 0), ("billing", 1)]
    [letter] = shown(broker, "sub", f"{row['ADDRESS']}.dead.billing", "--count", 1)
    assert (letter["payload"], letter["headers"]["busker-reason"]) == ("poison", "exit 1")

    assert broken.stop() == 0
    broker.subscribe(*worker, 'echo "$(cat)" >> billed')
    redrive = "redrive", orders, "--group", "billing"
    assert succeed(broker, *redrive, "--dry-run") == b"would return 1 dead letter to billing\n"
    assert succeed(broker, *redrive) == b"returned 1 dead letter to billing\n"
    assert succeed(broker, *redrive) == b"returned 0 dead letters to billing\n"
    wait_until(lambda: "poison" in billed.read_text(), "the redrive")
    succeed(broker, "pub", orders, "last")
    wait_until(lambda: info(broker, orders)["backlog"] == 0, "every ack")
    assert billed.read_text() == "one\ntwo\npoison\nlast\n"
    assert audit.out == content(broker, orders) == b"one\npoison\ntwo\nlast\n"
    assert info(broker, orders)["dead"] == 0


def go_through_a_stall(broker, stream):
    """A message that waits for a retry blocks its key, until the operator makes it due."""
    group = stream, "--group", "g"
    succeed(broker, "pub", stream, "--key", "a\x1bé", stdin=lines(0, 3))
    worker = broker.subscribe("work", *group, "--ordered", "--backoff", "10h", "--",
                              "test", "-e", "mended")
    wait_until(lambda: group_of(broker, stream, "g")["retrying"], "a failure")
    first, *rest = wait_until(lambda: (found := shown(broker, "pending", *group))[2:] and found,
                              "its rows")
    assert first == {"offset": 0, "state": "retrying", "attempts": 1, "redriven": False,
                     "due": group_of(broker, stream, "g")["next_retry"], "key": "a é",
                     "error": "exit 1"}
    assert [(each["offset"], each["state"]) for each in rest] == [(1, "blocked"), (2, "blocked")]
    [row] = table(succeed(broker, "info", stream).split(b"\n\n")[1])
    assert [row[title] for title in ("HELD", "RETRYING", "BLOCKED", "BLOCKED-BY")] == [
        "0", "1", "2", "a é"]
    assert row["NEXT"] in ("9h", "10h")
    some = broker.run("pending", *group, "--state", "blocked", "--limit", 1)
    assert [each["OFFSET"] for each in table(some.out)] == ["1"] and "there are more" in some.err

    (broker.processes.folder / "mended").touch()
    assert succeed(broker, "retry", *group, "--dry-run") == b"would make 1 message due now\n"
    assert succeed(broker, "retry", *group) == b"made 1 message due now\n"
    wait_until(lambda: info(broker, stream)["backlog"] == 0, "every ack")
    assert shown(broker, "pending", *group, "--limit", 0) == [] and worker.stop() == 0


def test_a_stalled_key_is_explained_and_retried(broker):
    go_through_a_stall(broker, "stream:s")


def test_dead_letters_are_redriven_between_two_places(broker):
    broker.subscribe("work", "stream:s", "--group", "g", "--attempts", 1, "--", "false")
    for dead in 1, 2, 3:
        succeed(broker, "pub", "stream:s", "m")
        wait_until(lambda n=dead: info(broker, "stream:s")["dead"] == n, "a dead letter")
    succeed(broker, "pause", "stream:s")
    time = shown(broker, "sub", "stream:s.dead.g", "--count", 3)[2]["time"]
    redrive = "redrive", "stream:s", "--group", "g"
    assert b"returned 0" in succeed(broker, *redrive, "--to", "start")
    broker.run(*redrive, "--from", 2, "--to", 1).assert_fails(2, "is after")
    assert b"returned 1" in succeed(broker, *redrive, "--from", 1, "--to", time)
    group = group_of(broker, "stream:s", "g")
    assert (group["dead"], group["redriven"]) == (2, [{"from": 1, "to": 2}])


def test_a_poison_message_is_found_and_redriven_to_its_group_alone(broker):
    go_through_an_incident(broker, "stream:orders")


def test_a_cluster_is_seen_and_mended_through_a_node_that_does_not_own_the_stream(cluster):
    a, b = cluster.nodes
    stream = b.own_stream()
    succeed(a, "rm", stream, "--yes")
    go_through_a_stall(a, stream)
    succeed(a, "rm", stream, "--yes")
    go_through_an_incident(a, stream)
    assert info(a, stream)["owner"] == "b"
    assert succeed(a, "trim", stream, "--to", 3, "--yes") == b"deleted 3 messages\n"
    assert content(b, stream) == b"last\n"
    nodes = shown(b, "nodes")
    assert [(each["name"], each["asked"]) for each in nodes] == [("a", False), ("b", True)]
    routers = [each["pid"] for each in shown(a, "actors") if each.get("name") == "busker.bus"]
    assert {pid.split(".")[0] for pid in routers} == {each["id"] for each in nodes}

    b.process.pause()
    nodes, listed = a.start("nodes", "--json"), a.start("ls")
    assert nodes.wait() == listed.wait() == 0
    assert ["error" in each for each in objects(nodes.out)] == [False, True]
    assert "node b holds in memory is missing" in listed.err and stream.encode() in listed.out
    b.process.resume()


def test_ls_and_info_show_backlogs_groups_and_clients(broker):
    assert table(succeed(broker, "ls")) == shown(broker, "ls") == []
    broker.run("info", "stream:é").assert_fails(1, "there is no stream:é")
    succeed(broker, "pub", "stream:é", stdin=lines(0, 5))
    succeed(broker, "sub", "stream:é", "--group", "g", "--count", 2)
    broker.subscribe("sub", "topic:t.>")
    broker.start("pub", "queue:q", stdin=lines(0, 4))
    wait_until(lambda: [each["backlog"] for each in shown(broker, "ls")] == [4, 3, 0], "the jobs")

    queue, stream, topic = table(succeed(broker, "ls"))
    assert [queue[title] for title in ("ADDRESS", "PUBS", "STORED")] == ["queue:q", "1", "-"]
    assert [stream[title] for title in ("GROUPS", "BACKLOG", "STORED")] == ["1", "3", "5"]
    assert re.fullmatch(r"\d+[sm]", stream["OLDEST"]) and topic["OLDEST"] == "-"
    assert any(each["address"] == "stream:@spaces.0" for each in shown(broker, "ls", "--all"))

    [oldest] = shown(broker, "sub", "stream:é", "--from", 2, "--count", 1)
    stream = info(broker, "stream:é")
    assert stream["oldest"] == oldest["time"] and stream["totals"]["published"] == 5
    facts, groups, *_ = succeed(broker, "info", "stream:é").split(b"\n\n")
    assert re.search(rb"^backlog +3$", facts, re.M)
    assert [(each["GROUP"], each["OFFSET"]) for each in table(groups)] == [("g", "2")]
    _, clients = succeed(broker, "info", "topic:t.>").split(b"\n\n")
    assert [each["ROLE"] for each in table(clients)] == ["consumer"]


def test_info_shows_the_rules_of_retention(broker):
    succeed(broker, "retain", "stream:s", "--age", "2h", "--bytes", "1MB")
    stream = info(broker, "stream:s")
    assert (stream["retain_age_ms"], stream["retain_bytes"]) == (7_200_000, 1_000_000)


def test_actors_and_nodes_of_a_lone_broker(broker):
    [node] = table(succeed(broker, "nodes"))
    actors = table(succeed(broker, "actors"))
    [router] = [each for each in actors if each["NAME"] == "busker.bus"]
    assert router["PID"].startswith(node["ID"])
    assert router["PARENT"] in {each["PID"] for each in actors}
    ids = [int(each["PID"].split(".")[1], 16) for each in actors]
    assert ids == sorted(ids)


def test_seek_needs_yes_only_to_skip(broker):
    succeed(broker, "pub", "stream:s", stdin=lines(0, 3))
    succeed(broker, "pub", "stream:s", stdin=lines(3, 6))
    time = shown(broker, "sub", "stream:s", "--group", "g", "--count", 4)[3]["time"]
    seek = "seek", "stream:s", "--group", "g", "--to"
    broker.run(*seek, "end").assert_fails(1, "--yes", "skip 2 unacked messages")
    assert b"repeat 4" in succeed(broker, *seek, "start", "--dry-run", "--yes")
    assert group_of(broker, "stream:s", "g")["offset"] == 4
    for place, offset in ([time], 3), (["start"], 0), ([5, "--yes"], 5), (["end", "--yes"], 6):
        succeed(broker, *seek, *place)
        assert group_of(broker, "stream:s", "g")["offset"] == offset
    assert next_of(broker, "stream:s", "g") == b"new\n"
    broker.run("seek", "stream:s", "-g", "h", "--to", "start").assert_fails(1, "no group 'h'")


@pytest.mark.parametrize("target", [["stream:s", "--group", "g"], ["queue:q"]],
                         ids=["group", "queue"])
def test_a_pause_holds_messages_back_until_the_resume(broker, target):
    consumer = broker.subscribe("sub", *target, "--count", 1)
    succeed(broker, "pause", *target)
    broker.start("pub", target[0], "m")
    wait_until(lambda: info(broker, target[0])["backlog"] == 1, "the message")
    paused = info(broker, target[0])
    assert paused["paused"] and paused["totals"]["delivered"] == 0
    succeed(broker, "resume", *target)
    assert consumer.wait() == 0 and consumer.out == b"m\n"


def test_what_destroys_says_how_much_and_needs_yes(broker):
    succeed(broker, "pub", "stream:s", stdin=lines(0, 9))
    succeed(broker, "sub", "stream:s", "--group", "g", "--count", 5)
    jobs = broker.start("pub", "queue:q", stdin=lines(0, 2))
    wait_until(lambda: [each["backlog"] for each in shown(broker, "ls")] == [2, 4], "the jobs")
    for command, what in [
        (["trim", "queue:q"], "2 messages"),
        (["trim", "stream:s", "--to", 3], "3 messages"),
        (["rm", "stream:s", "--group", "g"], "the group g with 4 unacked messages"),
        (["rm", "stream:s"], "stream:s with 6 messages"),
    ]:
        broker.run(*command).assert_fails(1, "--yes", f"delete {what}")
        assert succeed(broker, *command, "--dry-run").decode() == f"would delete {what}\n"
        assert succeed(broker, *command, "--yes").decode() == f"deleted {what}\n"
    assert jobs.wait() == 1 and "an operator removed it" in jobs.err
    succeed(broker, "rm", "queue:q", "--yes")
    assert shown(broker, "ls") == []
    broker.run("rm", "stream:s", "--yes").assert_fails(1, "no such stream")


def test_a_stuck_projection_is_listed_skipped_and_rebuilt(processes, tmp_path):
    bank = Bank(processes, tmp_path / "store")
    bank.ask("transfer a - ada 5", f"transfer b - ada {UNLUCKY}", "transfer c - ada 7")

    def stuck():
        return [each for each in shown(bank, "projections") if each["state"] == "stuck"]

    [row] = wait_until(stuck, "the projector to fail")
    assert (row["name"], row["error"], row["error_offset"]) == ("fussy", "unlucky", 1)
    assert len(table(succeed(bank, "projections", "bank"))) == 2 * PARTITIONS
    bank.run("projections", "shop").assert_fails(1, "no node hosts 'shop'")

    skip = "projection", "skip", "bank", "fussy"
    bank.run(*skip).assert_fails(1, "--yes", f"offset 1 of partition {row['partition']}: unlucky")
    bank.run(*skip, "--offset", 2, "--yes").assert_fails(1, "not stuck there")
    assert stuck()
    succeed(bank, *skip, "--yes")
    assert bank.ask("view moves") == ["ada=2"]

    rebuild = "projection", "rebuild", "bank", "fussy"
    bank.run(*rebuild).assert_fails(1, "--yes", "3 events")
    assert succeed(bank, *rebuild, "--yes") == b"rebuilding fussy from 3 events\n"
    assert bank.ask("view moves") == ["ada=2"]
    assert sum(each["skipped"] for each in shown(bank, "projections")) == 1
    bank.run("projection", "rebuild", "bank", "nobody", "--yes").assert_fails(1, "no projector")


def test_of_several_stuck_partitions_one_must_be_chosen(processes, tmp_path):
    bank = Bank(processes, tmp_path / "store")
    bank.ask(*(f"transfer {who} - {who} {UNLUCKY}" for who in ("ada", "bob")))

    def stuck():
        return [each["partition"] for each in shown(bank, "projections")
                if each["state"] == "stuck"]

    wait_until(lambda: len(stuck()) == 2, "the projector to fail twice")
    first, second = stuck()
    skip = "projection", "skip", "bank", "fussy", "--yes"
    bank.run(*skip).assert_fails(2, "stuck in 2 partitions; choose one with --partition")
    assert f"of partition {second}" in succeed(bank, *skip, "--partition", second).decode()
    wait_until(lambda: stuck() == [first], "the skip")
