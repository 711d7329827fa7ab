"""Help, wrong usage, and finding the broker."""

import re
import socket

import pytest
from processes import BUSKER, BUSKERD

COMMANDS = ["pub", "sub", "call", "work", "retain", "keygen", "space", "space put", "space rm",
            "space revert", "space trim", "space erase",
            "space get", "space log", "space watch", "ls", "info", "actors", "nodes", "projections",
            "seek", "pause", "resume", "redrive", "trim", "rm", "projection", "projection rebuild",
            "pending", "retry", "entity", "entity get", "entity log", "entity command", "view",
            "entity erase",
            "projection skip", "projection dead", "projection redrive", "projection discard"]
PROGRAMS = [[BUSKERD], [BUSKER]] + [[BUSKER, *command.split()] for command in COMMANDS]


@pytest.mark.parametrize("argv", PROGRAMS, ids=["buskerd", "busker"] + COMMANDS)
def test_help_has_examples_and_fits_a_terminal(processes, argv):
    shown = processes.run(*argv, "--help")
    assert (shown.status, shown.err) == (0, "")
    text = shown.out.decode()
    name = " ".join([argv[0].name] + argv[1:])
    assert text.startswith(f"Usage: {name} ")
    assert name in text.split("Examples:")[1]
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("command, words", [("pub", "or acked"), ("work", "a call ends unknown")])
def test_help_names_the_rare_outcomes(processes, command, words):
    assert words in " ".join(processes.run(BUSKER, command, "--help").out.decode().split())


@pytest.mark.parametrize("program", [BUSKER, BUSKERD], ids=["busker", "buskerd"])
def test_version(processes, program):
    shown = processes.run(program, "--version")
    assert shown.status == 0
    assert re.fullmatch(rf"{program.name} \d+\.\d+\.\d+\n", shown.out.decode())


def test_help_to_a_full_device_fails(processes):
    with open("/dev/full", "wb") as full:
        processes.run(BUSKER, "--help", stdout=full).assert_fails(1, "No space left")


WRONG = [
    ([], "missing COMMAND"),
    (["publish"], "unknown command 'publish'"),
    (["two\nlines"], "'two lines'"),
    (["--loud", "pub"], "unknown option '--loud'"),
    (["pub"], "missing ADDRESS"),
    (["pub", "news", "m"], "news"),
    (["pub", "topic:", "m"], "topic:"),
    (["pub", "topic:a..b", "m"], "topic:a..b"),
    (["pub", "topic:a.*", "m"], "topic:a.*"),
    (["pub", "topic:" + "a" * 300, "m"], "255"),
    (["pub", b"topic:\xff", "m"], "UTF-8"),
    (["pub", "topic:a", "two", "words"], "unexpected argument 'words'"),
    (["pub", "topic:a", "m", "--file", "f"], "not both"),
    (["pub", "topic:a", "m", "--header", "plain"], "'plain' is not NAME=VALUE"),
    (["pub", "topic:a", "m", "--header", "=v"], "'=v' is not NAME=VALUE"),
    (["pub", "topic:a", "m", "--header", b"n=\xff"], "--header: the value is not UTF-8"),
    (["pub", "topic:a", "m", "--timeout", "5"], "--timeout: '5' is not a duration"),
    (["sub", "topic:a.>.b"], "topic:a.>.b"),
    (["sub", "queue:a.*"], "queue:a.*"),
    (["sub", "topic:a", "--count", "-1"], "--count: '-1'"),
    (["sub", "topic:a", "--count"], "--count needs a value"),
    (["sub", "topic:a", "--idle", "soon"], "--idle: 'soon' is not a duration"),
    (["sub", "topic:a", "--json", "--raw"], "not both"),
    (["sub", "queue:a", "--patience", "0"], "--patience is for topics"),
    (["sub", "topic:a", "--group", "g"], "--group is for streams"),
    (["sub", "queue:a", "--from", "start"], "--from is for streams"),
    (["sub", "stream:a", "--from", "2024-06-01"], "--from: '2024-06-01' is not start, end"),
    (["sub", "stream:a", "--group", ""], "--group: the name is empty"),
    (["sub", "stream:a", "--ordered"], "--ordered needs --group"),
    (["sub", "stream:a", "--backoff", "0"], "--backoff needs --group"),
    (["sub", "stream:a", "-g", "g", "--attempts", "0"], "--attempts: must be more than 0"),
    (["work", "stream:a", "--", "cat"], "a stream needs --group"),
    (["info", "orders"], "orders"),
    (["pause", "topic:a"], "a topic keeps nothing"),
    (["redrive", "stream:a"], "missing --group"),
    (["redrive", "stream:a", "-g", "g", "--from", "soon"], "--from: 'soon' is not"),
    (["retry", "stream:a"], "missing --group"),
    (["pending", "stream:a"], "missing --group"),
    (["pending", "queue:a", "-g", "g"], "only a stream"),
    (["redrive", "queue:a"], "a queue has no"),
    (["seek", "stream:a", "--group", "g"], "missing --to"),
    (["seek", "stream:a", "--group", "g", "--to", "soon"], "--to: 'soon' is not"),
    (["trim", "stream:a", "--yes"], "missing --to"),
    (["trim", "queue:a", "--to", "5", "--yes"], "a queue has no"),
    (["projection", "skip", "shop"], "missing NAME"),
    (["retain", "queue:a", "--acked"], "only a stream"),
    (["retain", "stream:a", "--age", "0"], "--age: must be more than 0"),
    (["retain", "stream:a", "--acked", "--clear"], "--clear or rules, not both"),
    (["call", "queue:a"], "missing MESSAGE"),
    (["call", "topic:a", "m"], "only a queue"),
    (["work", "queue:a", "--give-up-on", "0", "--", "cat"], "from 1 to 255"),
    (["work", "queue:a", "--give-up-on", "256", "--", "cat"], "from 1 to 255"),
    (["work", "topic:a", "--give-up-on", "1", "--", "cat"], "a topic has no retries"),
    (["work", "queue:a", "--timeout", "0", "--", "cat"], "--timeout"),
    (["work", "queue:a"], "missing COMMAND"),
    (["work", "queue:a", "--"], "missing COMMAND"),
    (["work", "queue:a", "--jobs", "0", "--", "cat"], "--jobs: must be more than 0"),
    (["space"], "see busker space --help"),
    (["space", "set"], "unknown command 'set'"),
    (["space", "put", "s", "t"], "missing NAME=VALUE"),
    (["space", "put", "s", "t", "a=1", "b"], "'b' is not NAME=VALUE"),
    (["space", "put", "s", "t", b"a=\xff"], "the value of 'a' is not UTF-8"),
    (["space", "rm", "s", "t", "--base", "x"], "--base: 'x'"),
    (["space", "trim", "s", "--yes"], "missing --before"),
    (["space", "revert", "s"], "missing --to"),
    (["space", "revert", "s", "--to", "noon"], "--to: 'noon' is neither"),
    (["space", "get", "s", "--at", "noon"], "'noon' is neither a version nor a time"),
    (["space", "get", "s", "t", "n", "more"], "unexpected argument 'more'"),
    (["entity", "command", "a", "t", "i"], "missing COMMAND; usage"),
    (["entity", "command", "a", "t", "", "c"], "the entity's id is empty"),
    (["entity", "command", "a", "t", "i", "c", "--id", ""], "the command's id is empty"),
    (["view", "a", "v", "k", "--to", "z"], "a KEY or a range"),
    (["view", "a", "v", "--raw"], "--raw needs a KEY"),
    (["view", "a", "v", "--after", "7"], "'7' is not PARTITION:OFFSET"),
    (["keygen"], "missing FILE"),
    (["-s", "localhost", "pub", "topic:a", "m"], "localhost"),
    (["-s", "tcp://127.0.0.1", "sub", "topic:a"], "port"),
    (["-s", "tcp://127.0.0.1:99999", "call", "queue:a", "m"], "99999"),
    (["-s", "ipc://nobody,nonsense", "pub", "topic:a", "m"], "nonsense"),
    (["-s", "", "pub", "topic:a", "m"], "URL"),
]


@pytest.mark.parametrize("args, cause", WRONG, ids=[cause for _, cause in WRONG])
def test_wrong_usage_gets_one_line(processes, args, cause):
    wrong = processes.run(BUSKER, *args)
    wrong.assert_fails(2, "busker: ", cause)
    assert wrong.out == b""


def test_every_command_says_when_there_is_no_broker(processes):
    with socket.socket() as deaf:  # holds a port on which nobody listens
        deaf.bind(("127.0.0.1", 0))
        url = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        commands = ["pub topic:a m", "sub topic:a", "call queue:a m", "work queue:a -- cat",
                    "retain stream:a", "space get s", "space watch s", "ls", "rm stream:a",
                    "projections"]
        for each in [processes.start(BUSKER, "-s", url, *words.split()) for words in commands]:
            each.assert_fails(1, "no broker", url)


def test_the_broker_is_found_by_option_or_environment(processes, broker):
    nobody = "ipc://nobody"
    for args, url in [
        (["pub", "topic:a", "m"], broker.url),
        (["-s", broker.url, "pub", "topic:a", "m"], nobody),
        (["pub", "topic:a", "--server", broker.url, "m"], nobody),
        (["pub", "topic:a", "m", "-s", f"{nobody},{broker.url}"], nobody),
    ]:
        published = processes.run(BUSKER, *args, env={"BUSKER_URL": url})
        assert (published.status, published.out, published.err) == (0, b"", "")
