"""Spaces in buskerd, through `busker space`."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from processes import BUILD, BUSKERD
from relay import DOWN, UP, Relay

ROOT = Path(__file__).resolve().parents[2]


def space(broker, *args):
    done = broker.run("space", *args)
    assert (done.status, done.err) == (0, ""), done
    return done.out.decode()


def objects(text):
    """Of the lines that are complete."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def wait_for_version(watcher, version):
    watcher.wait_out(rf'"version":{version},.*\n')
    return objects(watcher.out.decode())


def test_put_merges_and_get_prints_each_level(broker):
    assert space(broker, "put", "house", "door", "colour=red", "note=a=\"b\"\n") == "1\n"
    assert space(broker, "put", "house", "door", "colour=grün", "empty=") == "2\n"
    door = {"colour": "grün", "empty": "", "note": 'a="b"\n'}
    assert json.loads(space(broker, "get", "house")) == {"door": door}
    assert json.loads(space(broker, "get", "house", "door")) == door
    assert space(broker, "get", "house", "door", "colour") == "grün\n"
    wrapped = json.loads(space(broker, "get", "house", "door", "--with-version"))
    assert (wrapped["version"], wrapped["properties"]) == (2, door)
    for args, status, cause in [
        (["get", "barn"], 1, "no Space 'barn'"),
        (["log", "barn"], 1, "no Space 'barn'"),
        (["get", "house", "roof"], 1, "no Thing 'roof'"),
        (["get", "house", "door", "size"], 1, "no property 'size'"),
        (["get", "house", "--at", "3"], 1, "version"),
        (["rm", "house", "roof"], 1, "no Thing 'roof'"),
        (["put", "house", "", "a=1"], 2, "Thing's name is empty"),
        (["put", "", "door", "a=1"], 2, "empty"),
    ]:
        failed = broker.run("space", *args)
        failed.assert_fails(status, cause)
        assert failed.out == b""


def test_two_edits_from_one_base(broker):
    assert space(broker, "put", "house", "door", "colour=red") == "1\n"
    rivals = [broker.start("space", "put", "house", "door", f"colour={colour}", "--base", "1")
              for colour in ("blue", "green")]
    winner, loser = sorted(rivals, key=lambda rival: rival.wait())
    assert (winner.status, winner.out) == (0, b"2\n")
    loser.assert_fails(1, "bounced", "'door' changed at version 2")
    for _ in range(2):
        assert space(broker, "put", "house", "wall", "a=1", "--base", "1", "--id", "once") == "3\n"
    broker.run("space", "rm", "house", "wall", "--base", "2").assert_fails(1, "bounced")


def test_create_and_revert(broker):
    assert space(broker, "put", "s", "a", "n=1", "--create") == "1\n"
    broker.run("space", "put", "s", "a", "n=2", "--create").assert_fails(1, "Thing 'a' already")
    space(broker, "put", "s", "a", "n=2", "m=2")
    space(broker, "put", "s", "b", "n=3")
    broker.run("space", "revert", "s", "--to", "1", "--base", "2").assert_fails(1, "version 3")
    broker.run("space", "revert", "s", "--to", "4").assert_fails(1, "only at version 3")
    broker.run("space", "revert", "barn", "--to", "0").assert_fails(1, "no Space 'barn'")
    for _ in range(2):
        assert space(broker, "revert", "s", "--to", "1") == "4\n"
    assert json.loads(space(broker, "get", "s")) == {"a": {"n": "1"}}
    log = objects(space(broker, "log", "s"))
    assert log[0]["changes"][0] == {"op": "create", "thing": "a"}
    assert [change["op"] for change in log[3]["changes"]] == ["delete", "remove", "put"]
    assert space(broker, "revert", "s", "--to", log[2]["time"], "--base", "4") == "5\n"
    assert space(broker, "get", "s") == space(broker, "get", "s", "--at", "3")


def test_the_past_outlives_a_crash(broker):
    for thing in "abc":
        space(broker, "put", "s", thing, f"name={thing}")
    for thing in "abc":
        space(broker, "rm", "s", thing)
    broker.process.kill()
    broker.start_again()
    log = objects(space(broker, "log", "s"))
    assert [edit["version"] for edit in log] == [1, 2, 3, 4, 5, 6]
    assert log[0]["changes"] == [{"op": "put", "thing": "a", "name": "name", "value": "a"}]
    assert log[5]["changes"] == [{"op": "delete", "thing": "c"}]
    assert objects(space(broker, "log", "s", "--after", "4")) == log[4:]
    times = ["1970-01-01T00:00:00Z"] + [edit["time"] for edit in log]
    for version, things in enumerate(["", "a", "ab", "abc", "bc", "c", ""]):
        for moment in version, times[version]:
            shown = json.loads(space(broker, "get", "s", "--at", moment))
            assert shown == {thing: {"name": thing} for thing in things}


def test_erase_and_trim_leave_nothing_in_the_files(broker):
    for n in range(5):
        space(broker, "put", "kept", "t", f"n=kept-value-{n}")
    space(broker, "put", "gone", "t", "n=gone-value")
    log = objects(space(broker, "log", "kept"))
    watcher = broker.subscribe("space", "watch", "gone")
    broker.run("space", "erase", "gone").assert_fails(1, "needs --yes", "its 1 version")
    broker.run("space", "trim", "kept", "--before", "3").assert_fails(1, "needs --yes")
    broker.run("space", "trim", "kept", "--before", "6", "--yes").assert_fails(1, "version")
    broker.run("space", "erase", "barn", "--yes").assert_fails(1, "barn")
    assert "version 0" in space(broker, "trim", "kept", "--before", "0", "--yes")
    assert objects(space(broker, "log", "kept")) == log
    assert "version 3" in space(broker, "trim", "kept", "--before", log[2]["time"], "--yes")
    assert space(broker, "erase", "gone", "--yes") == "erased 'gone'\n"
    assert watcher.wait() == 1 and "erased" in watcher.err
    assert broker.process.stop() == 0
    stored = b"".join(path.read_bytes() for path in Path(broker.data).rglob("*") if path.is_file())
    assert set(re.findall(rb"gone-value|kept-value-\d", stored)) == {
        b"kept-value-2", b"kept-value-3", b"kept-value-4"}
    broker.start_again()
    assert objects(space(broker, "log", "kept")) == log[3:]
    assert space(broker, "get", "kept", "t", "n", "--at", "3") == "kept-value-2\n"
    for args in ["get", "kept", "--at", "2"], ["log", "kept", "--after", "2"]:
        broker.run("space", *args).assert_fails(1, "dropped")
    for args in ["get", "gone"], ["log", "gone"], ["watch", "gone"], ["put", "gone", "t", "n=1"]:
        broker.run("space", *args).assert_fails(1, "erased")


def test_the_brokers_settings(processes):
    broker = processes.broker("--max-space", "1KiB", "--partitions", "2")
    assert space(broker, "put", "s", "t", "a=" + "x" * 900) == "1\n"
    broker.run("space", "put", "s", "t", "b=" + "x" * 100).assert_fails(1, "the limit is 1024")
    assert broker.process.stop() == 0
    other = processes.run(
        BUSKERD, "--listen", "tcp://127.0.0.1:0", "--data", broker.data, "--partitions", "3")
    assert other.wait() != 0 and "partitions" in other.err
    broker.options = ()
    broker.start_again()
    assert space(broker, "rm", "s", "t") == "2\n"


def test_watch_says_when_it_is_cut_off_and_catches_up(broker):
    with Relay(broker.url) as relay:
        watcher = broker.subscribe("space", "watch", "s", "-s", relay.url)
        space(broker, "put", "s", "t", "a=1", "b=1")
        wait_for_version(watcher, 1)
        relay.mute(UP, DOWN)
        for n in 2, 3:
            space(broker, "put", "s", "t", f"a={n}", f"b={n}")
        watcher.wait_err("cut off from s")
        relay.drop()
        relay.mute()
        watcher.wait_err("subscribed again")
        lines = wait_for_version(watcher, 3)
        assert watcher.stop() == 0
    assert [(line["version"], line["things"]) for line in lines] == [
        (0, {}), (1, {"t": {"a": "1", "b": "1"}}), (3, {"t": {"a": "3", "b": "3"}})]


def test_watch_does_not_go_back_with_a_replaced_store(broker):
    for n in range(2):
        space(broker, "put", "s", "old", f"n={n}")
    watcher = broker.subscribe("space", "watch", "s", "--count", "2")
    watcher.pause()
    broker.process.kill()
    shutil.rmtree(broker.data)
    broker.start_again()
    space(broker, "put", "s", "new", "n=1")
    watcher.resume()
    watcher.wait_err("cut off")
    assert len(watcher.out.splitlines()) == 1
    for n in 2, 3:
        space(broker, "put", "s", "new", f"n={n}")
    assert watcher.wait() == 0
    assert objects(watcher.out.decode())[1]["things"] == {"new": {"n": "3"}}


def test_watch_ends_when_its_reader_does(broker):
    watcher = broker.subscribe("space", "watch", "s", stdout=subprocess.PIPE)
    watcher.popen.stdout.close()
    assert watcher.wait() == 1


def test_the_manual_opens_with_a_program_that_runs(processes):
    manual = (ROOT / "docs/guide/spaces.md").read_text()
    program, output = re.findall(r"```\w+\n(.*?)```", manual, re.S)[:2]
    assert program == (ROOT / "examples/shared_space.c").read_text()
    example = processes.run(BUILD / "examples" / "shared_space", "data")
    assert (example.status, example.out.decode()) == (0, output)
