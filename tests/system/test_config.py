"""buskerd's configuration file, the rights in it, reloading, and logs."""

import json
import re
import resource
import shutil
import signal
from pathlib import Path

import pytest
import zmq.auth
import zmq.utils.z85
from processes import BUSKER, BUSKERD
from streams import objects, succeed

EXAMPLE = Path(__file__).resolve().parents[2] / "brokers/buskerd/system/buskerd.ini"

RIGHTS = """\
key = hub.key
allow = operators

[access sensors]
key = sensors.key
publish = topic:plant.>
publish = stream:readings
consume = queue:commands

[access clerks]
key = clerks.key
consume = topic:plant.>
spaces = house
admin = yes
"""


@pytest.fixture
def etc(tmp_path):
    """Apart from where the programs run, with keys in it."""
    folder = tmp_path / "etc"
    (folder / "operators").mkdir(parents=True)
    for name in "hub", "sensors", "clerks", "operators/root":
        zmq.auth.create_certificates(folder, name)
        (folder / f"{name}.key_secret").chmod(0o600)
    return folder


def write(etc, text):
    (etc / "b.ini").write_bytes(text if isinstance(text, bytes) else text.encode())
    return "--config", "etc/b.ini"


def key(name):
    return "--key", f"etc/{name}.key", "--server-key", "etc/hub.key"


def reload(broker):
    """Returns what it logged."""
    before = len(broker.process.err)
    broker.process.send_signal(signal.SIGHUP)
    broker.process.wait_for(lambda: re.search("reloaded.*\n", broker.process.err[before:]), "it")
    return broker.process.err[before:]


@pytest.mark.parametrize("saved", [
    lambda text: text.encode(),
    lambda text: b"\xef\xbb\xbf" + text.replace("\n", " \r\n\t").rstrip().encode(),
], ids=["plainly", "on Windows"])
def test_a_file_sets_everything_with_paths_from_its_own_directory(processes, etc, saved):
    long_line = " ".join(f"queue:q{n}" for n in range(100))
    options = write(etc, saved("listen = ipc://b.sock\n; a comment\ndata = größe\n\n"
                               f"declared = {long_line}\ndeclared = topic:a\nmax-payload=1KiB\n"))
    broker = processes.start(BUSKERD, *options)
    url = broker.wait_out(r"ready on (\S+)\n")[1]
    assert url == "ipc://etc/b.sock" and (etc / "größe/store.db").exists()

    def busker(*args):
        return processes.run(BUSKERD.with_name("busker"), "-s", url, *args)

    assert busker("pub", "topic:a", "x" * 1024).status == 0
    assert busker("pub", "topic:a", "x" * 1025).status == 1
    assert busker("sub", "queue:q99", "--count", 0).status == 0
    busker("pub", "topic:b", "x").assert_fails(1, "topic:b", "the bus declares")


def test_flags_take_precedence(processes, etc):
    options = write(etc, "listen = ipc://unused\nstore = postgresql://127.0.0.1:1/x\nschema = s\n"
                         "max-payload = 1KiB\ndeclared = topic:file\n")
    broker = processes.broker("--max-payload", "2KiB", *options, "--declared", "topic:flag")
    assert broker.url.startswith("tcp://") and (broker.data / "store.db").exists()
    succeed(broker, "pub", "topic:flag", "x" * 2048)
    broker.run("pub", "topic:file", "x").assert_fails(1, "the bus declares")


SECTION = "key = hub.key\n[access a]\nkey = sensors.key\n"


@pytest.mark.parametrize("text, line, cause", [
    ("# first\n\nlisen = x", 3, "unknown setting 'lisen'"),
    ("help = yes", 1, "unknown setting"),
    ("config = other", 1, "unknown setting"),
    ("workers = 2\nmax-store = lots", 2, "max-store: 'lots'"),
    ("insecure = perhaps", 1, "neither yes nor no"),
    ("log-level = loud", 1, "debug|info"),
    ("listen = 7460", 1, "7460"),
    ("listen = tcp://*:0", 1, "not loopback"),
    ("listen = ipc://b\nlisten = tcp://*:0\nlisten = ipc://c", 2, "tcp://*:0 is not loopback"),
    ("socket-mode = 680", 1, "octal"),
    ("socket-mode = 1660", 1, "octal"),
    ("advertise = tcp://*:1", 1, "only for listening"),
    ("name = " + "n" * 300, 1, "name"),
    ("heartbeat = 2d", 1, "at most 1d"),
    ("declared = orders", 1, "declared: bad pattern 'orders'"),
    ("workers = 1\nlease = 5s", 2, "needs --store"),
    ("store = postgresql://u:SECRET@h/d\ndata = d", 2, "cannot be used"),
    ("data = a\ndata = b", 2, "at line 1 already"),
    ("data =", 1, "no value"),
    ("data = here ; the store", 1, "a line of its own"),
    ("[access a] key = sensors.key", 1, "a heading needs a line of its own"),
    ('data = "here"', 1, "no quotes"),
    ("workers = 1\ninsecure\nlisen = x", 2, "KEY = VALUE"),
    ("data = " + "d" * 20000 + " = x", 1, "longer than"),
    ("#\xa0a comment\ndata =\xa0/var/lib/busker", 2, "no-break space"),
    ("declared = queue:a\xa0queue:b", 1, "no-break space"),
    ("data = a\rworkers = 1\r", 1, "CR alone"),
    ("data = d\n".encode("utf-16"), 1, "save the file as UTF-8"),
    ("\ndata = größe".encode("cp1252"), 2, "save the file as UTF-8"),
    ("key = absent\nallow = operators", 1, "absent"),
    ("key = hub.key", 1, "whose keys are let in"),
    ("key = hub.key\nallow = operators\nallow = absent", 3, "absent"),
    ("\n[server]\nlisten = ipc://x", 2, "unknown section [server]"),
    ("[access a]\nkey = sensors.key", 1, "the broker's own"),
    ("key = hub.key\n[access]\nkey = sensors.key", 2, "[access NAME]"),
    (f"key = hub.key\n[access {'n' * 60}]\nkey = sensors.key", 2, "at most"),
    ("key = hub.key\n[access a]\npublish = topic:a", 2, "needs a key"),
    (SECTION + "publish = topic:a\npublish = topic:>.b", 5, "topic:>.b"),
    (SECTION + "pubish = topic:a", 4, "unknown key 'pubish'"),
    (SECTION + "workers = 2", 4, "before the first section"),
    (SECTION + "admin = yes\nadmin = no", 5, "already"),
    (SECTION + "key = absent", 4, "absent"),
    (SECTION + "keys = absent", 4, "absent"),
    (SECTION + "own_keys = topic:a", 4, "only for streams"),
    ("key = hub.key\n[access a.b]\nkey = sensors.key\nconsume = topic:$name", 4, "has a dot"),
    (SECTION + "[access a]\nadmin = yes", 4, "at line 2 already"),
    (SECTION + "[access b]\nkey = sensors.key", 5, "other access already"),
], ids=lambda value: str(value)[:30])
def test_a_mistake_is_named_with_its_file_and_line(processes, etc, text, line, cause):
    check = processes.run(BUSKERD, "check", *write(etc, text))
    assert check.status in (1, 2) and "SECRET" not in check.err
    check.assert_fails(check.status, f"etc/b.ini:{line}: ", cause)


def test_a_broker_refuses_what_check_does_even_behind_a_flag(processes, etc):
    options = "--listen", "ipc://b", "--workers", 1
    processes.run(BUSKERD, *options, *write(etc, "workers = x")).assert_fails(2, "b.ini:1: workers")
    processes.run(BUSKERD, *options, "--config", "absent").assert_fails(1, "absent", "No such")
    processes.run(BUSKERD, *options, "--config", "etc").assert_fails(1, "etc", "directory")
    processes.run(BUSKERD, "check").assert_fails(2, "--config")


def test_the_example_passes_as_it_is_and_with_every_line_in_use(processes, etc, tmp_path):
    shutil.copy(etc / "hub.key_secret", etc / "broker_secret")
    shutil.copy(etc / "sensors.key", etc / "sensors.cert")
    shutil.copy(etc / "clerks.key", etc / "dashboard.cert")
    (etc / "devices").mkdir()
    for text in EXAMPLE.read_text(), EXAMPLE.read_text().replace("\n;", "\n"):
        check = processes.run(BUSKERD, "check", *write(etc, text))
        assert check.status == 0, check
    assert list(tmp_path.iterdir()) == [etc]


@pytest.mark.parametrize("urls", [("tcp://127.0.0.1:0", "ipc://b"),
                                  ("ipc://b", "tcp://127.0.0.1:0")])
def test_keys_and_rights_hold_on_every_address(processes, etc, urls):
    zmq.auth.create_certificates(etc, "stranger")
    (etc / "stranger.key_secret").chmod(0o600)
    listen = "".join(f"listen = {url}\n" for url in urls)
    broker = processes.start(BUSKERD, *write(etc, listen + RIGHTS))
    for url in broker.wait_out(r"ready on (\S+)\nalso on (\S+)\n").groups():
        publish = "-s", url, "pub", "stream:readings", "m"
        assert processes.run(BUSKER, *key("sensors"), *publish).status == 0
        for who, cause in [(key("clerks"), "publish"), (key("stranger"), "key"), ((), "encrypted")]:
            refused = processes.run(BUSKER, *who, *publish)
            assert refused.status and cause in refused.err, refused


def test_each_key_may_do_what_its_section_says(processes, etc):
    broker = processes.broker(*write(etc, RIGHTS))
    for who, args, missing in [
        ("sensors", ["pub", "topic:plant.a", "m"], None),
        ("sensors", ["pub", "stream:readings", "m"], None),
        ("sensors", ["sub", "queue:commands", "--count", 0], None),
        ("sensors", ["pub", "queue:commands", "m"], "publish"),
        ("sensors", ["sub", "stream:readings", "--count", 1], "consume"),
        ("sensors", ["space", "put", "house", "door", "a=b"], "spaces"),
        ("sensors", ["retain", "stream:readings", "--acked"], "admin"),
        ("clerks", ["sub", "topic:>", "--count", 0], "consume"),
        ("clerks", ["pub", "topic:plant.a", "m"], "publish"),
        ("clerks", ["space", "put", "house", "door", "a=b"], None),
        ("clerks", ["retain", "stream:readings", "--acked"], None),
        ("operators/root", ["pub", "stream:anything", "m"], None),
    ]:
        process = broker.run(*key(who), *args)
        if missing:
            process.assert_fails(1, f"{who} lacks the right '{missing}'")
        else:
            assert process.status == 0, process


def test_a_message_carries_the_name_of_its_senders_section(processes, etc):
    broker = processes.broker(*write(etc, RIGHTS))
    root = key("operators/root")
    claim = '{"payload": "m", "sender": "clerks"}'
    for who in key("sensors"), root:
        succeed(broker, *who, "pub", "stream:readings", "--json", claim)
    read = objects(succeed(broker, *root, "sub", "stream:readings", "--count", 2, "--json"))
    assert [message.get("sender") for message in read] == ["sensors", None]


def test_a_reload_cuts_off_a_removed_key_and_leaves_the_others_alone(processes, etc):
    broker = processes.broker(*write(etc, RIGHTS))
    clerk = broker.subscribe(*key("clerks"), "sub", "topic:plant.>")
    root = broker.subscribe(*key("operators/root"), "sub", "topic:plant.>", "--count", 1)
    write(etc, "workers = 1\n" + RIGHTS.partition("[access clerks]")[0] + "publish = topic:new")
    assert "workers has changed, which needs a restart" in reload(broker)
    succeed(broker, *key("sensors"), "pub", "topic:plant.a", "after")
    succeed(broker, *key("sensors"), "pub", "topic:new", "m")
    assert root.wait() == 0 and root.out == b"after\n"
    broker.run(*key("clerks"), "sub", "topic:plant.>").assert_fails(1, "refused")
    clerk.stop()
    assert clerk.out == b""


def test_a_broken_file_leaves_the_old_rules_in_force(processes, etc):
    broker = processes.broker(*write(etc, RIGHTS))
    narrower = RIGHTS.replace("publish = stream:readings\n", "")
    for broken, cause in [(narrower + "consume = >", "b.ini:14: "),
                          ("workers = x\n" + narrower, "b.ini:1: "), (None, "No such file")]:
        write(etc, broken) if broken else (etc / "b.ini").unlink()
        logged = reload(broker)
        assert "error: not reloaded, so the old rules stay in force" in logged and cause in logged
        succeed(broker, *key("sensors"), "pub", "stream:readings", "m")
    write(etc, narrower)
    reload(broker)
    broker.run(*key("sensors"), "pub", "stream:readings", "m").assert_fails(1, "publish")


def test_a_reload_reads_the_directory_of_allow_again_even_if_it_is_empty(processes, etc):
    broker = processes.broker("--key", "etc/hub.key", "--allow", "etc/operators")
    (etc / "operators/root.key").unlink()
    assert "info: reloaded" in reload(broker)
    broker.run(*key("operators/root"), "pub", "topic:a", "m").assert_fails(1, "refused")
    shutil.copy(etc / "clerks.key", etc / "operators")
    reload(broker)
    succeed(broker, *key("clerks"), "pub", "topic:a", "m")


def admitted(broker, who):
    address = "queue:commands" if who == "sensors" else "topic:plant.a"
    process = broker.run(*key(who), "sub", address, "--count", 0)
    assert process.status == 0 or "refused" in process.err, process
    return process.status == 0


@pytest.mark.parametrize("spoil", [
    Path.unlink, lambda path: path.write_text("damaged"),
    lambda path: (path.unlink(), path.symlink_to(path.name)),
], ids=["gone", "damaged", "unreadable"])
def test_a_reload_revokes_a_key_whose_file_has_gone(processes, etc, spoil):
    broker = processes.broker(*write(etc, RIGHTS))
    saved = (etc / "clerks.key").read_bytes()
    spoil(etc / "clerks.key")
    assert re.search("clerks.key.*admits nobody", reload(broker))
    assert (admitted(broker, "clerks"), admitted(broker, "sensors")) == (False, True)
    (etc / "clerks.key").unlink(missing_ok=True)
    (etc / "clerks.key").write_bytes(saved)
    reload(broker)
    assert admitted(broker, "clerks")


@pytest.mark.parametrize("in_file", [False, True])
def test_the_last_key_of_allow_is_revoked_too(processes, etc, in_file):
    broker = processes.broker(*(
        write(etc, "key = hub.key\nallow = clerks.key\nallow = operators") if in_file else
        ["--key", "etc/hub.key", "--allow", "etc/clerks.key", "--allow", "etc/operators"]))
    (etc / "operators").rename(etc / "former")
    reload(broker)
    assert (admitted(broker, "former/root"), admitted(broker, "clerks")) == (False, True)
    (etc / "clerks.key").unlink()
    reload(broker)
    assert not admitted(broker, "clerks")


def test_a_key_is_revoked_although_the_file_has_a_mistake(processes, etc):
    broker = processes.broker(*write(etc, RIGHTS))
    write(etc, RIGHTS.replace("allow = operators", ""))
    reload(broker)
    write(etc, "workers = x\n" + RIGHTS)
    (etc / "clerks.key").unlink()
    assert "not reloaded" in reload(broker)
    assert [admitted(broker, who) for who in ("clerks", "operators/root", "sensors")] == [
        False, False, True]


@pytest.mark.parametrize("mistake", ["", "workers = x\n"], ids=["sound", "with a mistake"])
def test_a_key_in_two_places_is_shut_out_and_stops_no_revocation(processes, etc, mistake):
    broker = processes.broker(*write(etc, RIGHTS))
    write(etc, mistake + RIGHTS)
    shutil.copy(etc / "sensors.key", etc / "operators")
    (etc / "clerks.key").unlink()
    assert re.search("other access already.*shut out", reload(broker))
    assert [admitted(broker, who) for who in ("clerks", "sensors", "operators/root")] == [
        False, False, True]
    (etc / "operators/sensors.key").unlink()
    reload(broker)
    assert admitted(broker, "sensors")


FLEET = RIGHTS + """
[access eu.devices]
keys = devices/
publish = stream:readings
own_keys = stream:readings
consume = topic:commands.$name
"""


def add_device(etc, file):
    """Returns the options that use its key, which is kept apart from the broker's copy."""
    made, _ = zmq.auth.create_certificates(etc, name := f"made{len(list(etc.iterdir()))}")
    (etc / f"{name}.key_secret").chmod(0o600)
    (etc / "devices").mkdir(exist_ok=True)
    shutil.copy(made, etc / "devices" / file)
    return key(name)


def is_let_in(broker, device):
    process = broker.run(*device, "pub", "stream:readings", "m")
    assert process.status == 0 or "refused" in process.err, process
    return process.status == 0


def test_each_key_of_a_directory_has_its_files_name(processes, etc):
    named = [add_device(etc, file) for file in ("pump", "fan.key", "lamp.cert")]
    leftovers = [add_device(etc, file) for file in ("a~", "#a#", ".a.swp", "a.bak", "a_secret")]
    broker = processes.broker(*write(etc, FLEET))
    assert [is_let_in(broker, each) for each in named + leftovers] == [True] * 3 + [False] * 5
    stored = succeed(broker, *key("operators/root"), "sub", "stream:readings", "--json",
                     "--count", 3)
    assert [each["sender"] for each in objects(stored)] == ["pump", "fan", "lamp"]
    succeed(broker, *named[0], "sub", "topic:commands.pump", "--count", 0)
    broker.run(*named[0], "sub", "topic:commands.fan").assert_fails(1, "pump lacks", "'consume'")
    succeed(broker, *named[0], "pub", "stream:readings", "--key", "pump.speed", "m")
    refused = broker.run(*named[0], "pub", "stream:readings", "--key", "fan", "m")
    assert refused.status == 1 and "pump may use only its own name" in refused.err
    assert "skipped" not in broker.process.err


@pytest.mark.parametrize("file, cause", [
    ("pump.1", "has a dot"), ("a b", "a space"), ("*", "* or >"), ("@shop", "reserved"),
    ("n" * 64, "at most 63"), ("clerks", "[access clerks] have the name"),
], ids=lambda value: value[:10])
def test_a_bad_files_name_stops_a_start_and_no_reload(processes, etc, file, cause):
    good = add_device(etc, "pump")
    broker = processes.broker(*write(etc, FLEET))
    bad, later = add_device(etc, file), add_device(etc, "fan")
    processes.run(BUSKERD, "check", *write(etc, FLEET)).assert_fails(
        2, "b.ini:17: ", f"devices/{file}: ", cause)
    assert cause in reload(broker)
    assert [is_let_in(broker, each) for each in (good, bad, later)] == [True, False, True]


@pytest.mark.parametrize("twice", ["key", "name"])
def test_a_key_or_a_name_that_is_in_a_directory_twice_is_shut_out(processes, etc, twice):
    devices = [add_device(etc, "fan"), add_device(etc, "pump")]
    broker = processes.broker(*write(etc, FLEET))
    if twice == "key":
        shutil.copy(etc / "devices/pump", etc / "devices/other")
    else:
        devices.append(add_device(etc, "pump.key"))
    cause = "other access already" if twice == "key" else "has the name 'pump' too"
    check = processes.run(BUSKERD, "check", *write(etc, FLEET))
    assert check.status and "devices/" in check.err and cause in check.err
    assert re.search(f"{cause}.*shut out", reload(broker))
    assert [is_let_in(broker, each) for each in devices] == [True] + [False] * len(devices[1:])


def test_a_fleet_grows_from_none_to_a_thousand_and_shrinks_by_reloads(processes, etc):
    (etc / "devices").mkdir()
    broker = processes.broker(*write(etc, FLEET))
    first, last = add_device(etc, "first"), add_device(etc, "last")
    for n in range(1000):
        public = zmq.utils.z85.encode((n + 1).to_bytes(32, "big")).decode()
        (etc / f"devices/d{n}").write_text(f'curve\n    public-key = "{public}"\n')
    assert len(reload(broker).splitlines()) == 1
    assert is_let_in(broker, first)
    listener = broker.subscribe(*last, "sub", "topic:commands.last", "--count", 1)
    (etc / "devices/first").unlink()
    reload(broker)
    assert not is_let_in(broker, first)
    succeed(broker, *key("operators/root"), "pub", "topic:commands.last", "m")
    assert listener.wait() == 0 and listener.out == b"m\n"


def test_a_reload_with_no_descriptors_left_revokes_nothing(processes, etc):
    broker = processes.broker("--key", "etc/hub.key", "--allow", "etc/operators")
    limits = resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    logged = reload(broker)
    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, limits)
    assert "not reloaded" in logged and admitted(broker, "operators/root")


def test_logs_are_json_lines_from_a_level_up(processes, etc):
    options = write(etc, "log-format = json\nlog-level = warning\n" + RIGHTS)
    (etc / 'operators/"odd"\n\udcff').write_text("no key")
    broker = processes.broker(*options)
    (etc / "b.ini").unlink()
    reload(broker)
    assert broker.process.stop() == 0
    skipped, *_, unread = map(json.loads, broker.process.err.splitlines())
    assert '"odd"' in skipped["message"]
    assert unread["level"] == "error" and unread["message"].startswith("not reloaded")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", unread["time"])


def test_a_hangup_does_not_end_a_broker_with_nothing_to_reload(broker):
    assert "uses no keys" in reload(broker)
    succeed(broker, "pub", "topic:a", "m")
