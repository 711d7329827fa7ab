"""Each version's clients work with the other's broker, or say that it is too old."""

import sys

import pytest
import zmq
from gateways import ANY_PORT, Gateway
from kept_stores import bank_shown, make_bank, start_broker
from release import NEW, OLD, mixed_build, pass_released_tests, python_settings
from streams import content, figures, info, lines, next_of, objects, succeed

S = "stream:s"


@pytest.fixture(params=[(OLD, NEW), (NEW, OLD)], ids=["old client", "old broker"])
def builds(request):
    """Of the client, and of the broker."""
    return request.param


@pytest.fixture
def mixed(new_store, builds):
    broker = new_store().broker(builds[1])
    broker.client = builds[0] / "bin/busker"
    return broker


@pytest.fixture
def old_broker(new_store):
    """With today's command line. Its group `g` has the dead letters 0 to 2."""
    broker = new_store().broker(OLD)
    broker.client = NEW / "bin/busker"
    succeed(broker, "pub", S, stdin=lines(0, 3))
    fail_all(broker, 3)
    succeed(broker, "space", "put", "house", "door", "colour=red")
    return broker


def fail_all(broker, count):
    worker = broker.subscribe("work", S, "--group", "g", "--attempts", 1, "--", "false")
    succeed(broker, "sub", f"{S}.dead.g", "--count", count)
    assert worker.stop() == 0


def python(broker, package, library, program):
    settings = {**python_settings(package, library), "BUSKER_URL": broker.url}
    done = broker.processes.run(sys.executable, "-B", "-c", program, env=settings)
    assert done.status == 0, done
    return done.out.decode()


def test_the_command_line_has_topics_and_queues(mixed):
    reader = mixed.subscribe("sub", "topic:a.>", "--count", 1000)
    succeed(mixed, "pub", "topic:a.b", stdin=lines(0, 1000))
    assert (reader.wait(), reader.out) == (0, lines(0, 1000))
    worker = mixed.subscribe("work", "queue:shout", "--jobs", 4, "--", "tr", "a-z", "A-Z")
    assert succeed(mixed, "call", "queue:shout", "hello") == b"HELLO"
    assert worker.stop() == 0
    reader = mixed.subscribe("sub", "queue:q", "--count", 1000)
    succeed(mixed, "pub", "queue:q", stdin=lines(0, 1000))
    assert (reader.wait(), reader.out) == (0, lines(0, 1000))


def test_the_command_line_has_streams_groups_and_repairs(mixed):
    succeed(mixed, "pub", S, "--key", "k", "--header", "a=b", stdin=lines(0, 5))
    first = objects(content(mixed, S, "--json"))[0]
    assert (first["key"], first["headers"], first["offset"]) == ("k", {"a": "b"}, 0)
    fail_all(mixed, 5)
    succeed(mixed, "redrive", S, "--group", "g")
    assert succeed(mixed, "sub", S, "--group", "g", "--count", 5) == lines(0, 5)
    succeed(mixed, "seek", S, "--group", "g", "--to", 3, "--yes")
    assert succeed(mixed, "sub", S, "--group", "g", "--count", 2) == lines(3, 5)
    succeed(mixed, "trim", S, "--to", 2, "--yes")
    succeed(mixed, "retain", S, "--age", "1d")
    mixed.restart()
    assert info(mixed, S).items() >= {"start": 2, "end": 5, "age": "1d"}.items()
    assert next_of(mixed, S, "g") == b"new\n"
    for command in "ls", "nodes", "actors", "projections":
        succeed(mixed, command)


def test_the_command_line_has_spaces(mixed):
    watcher = mixed.start("space", "watch", "house")
    succeed(mixed, "space", "put", "house", "door", "colour=red")
    watcher.wait_out("red")
    succeed(mixed, "space", "rm", "house", "door")
    assert succeed(mixed, "space", "get", "house", "door", "colour", "--at", 1) == b"red\n"
    assert len(objects(succeed(mixed, "space", "log", "house"))) == 2


@pytest.mark.parametrize("listen", ["tcp://127.0.0.1:0", "ipc://socket"])
@pytest.mark.parametrize("keys", [False, True], ids=["plain", "keys"])
def test_every_kind_of_link_is_made(processes, builds, listen, keys):
    for name in "hub", "ada":
        assert processes.run(OLD / "bin/busker", "keygen", name).status == 0
    broker = start_broker(processes, builds[1], *["--key", "hub", "--allow", "ada"] * keys,
                          listen=listen)
    broker.client, identity = builds[0] / "bin/busker", ["--key", "ada", "--server-key", "hub"]
    succeed(broker, *identity * keys, "pub", S, stdin=lines(0, 20, width=1 << 20))
    assert succeed(broker, *identity * keys, "sub", S, "--count", 20) == lines(0, 20, width=1 << 20)


@pytest.mark.parametrize("hub_build", [OLD, NEW], ids=["old hub", "new hub"])
def test_a_device_is_upgraded_and_its_forwarder_repeats_nothing(processes, new_store, hub_build):
    hub, store = new_store().broker(hub_build), new_store()
    for step, (broker, forwarder) in enumerate([(OLD, OLD), (OLD, NEW), (NEW, OLD), (NEW, NEW)]):
        device = store.broker(broker)
        device.client = forwarder / "bin/busker"
        succeed(device, "pub", S, stdin=lines(10 * step, 10 * step + 10))
        running = device.start("forward", S, hub.url, S)
        assert succeed(hub, "sub", S, "--count", 10 * step + 10) == lines(0, 10 * step + 10)
        assert running.stop() == 0, running
        store.end(device)
    assert info(hub, S)["end"] == 40


def test_a_c_client_has_entities_and_views(new_store, builds):
    def history(client, host):
        bank = new_store().bank(host)
        bank.teller = client / "tests/programs/teller"
        make_bank(bank)
        return bank_shown(bank)

    assert history(*builds) == history(OLD, OLD)


def test_the_gateway_carries_messages_and_calls(mixed, builds, outside):
    gateway = Gateway(mixed, "pull", ANY_PORT, S, "rep", ANY_PORT, "queue:q",
                      "req", ANY_PORT, "queue:jobs", program=builds[0] / "bin/busker-gateway")
    outside.socket(zmq.PUSH, gateway.urls[0]).send(b"pushed")
    assert succeed(mixed, "sub", S, "--count", 1) == b"pushed\n"
    mixed.subscribe("work", "queue:q", "--", "tr", "a-z", "A-Z")
    caller = outside.socket(zmq.REQ, gateway.urls[1])
    caller.send(b"hello")
    assert caller.recv() == b"HELLO"
    worker, job = outside.socket(zmq.REP, gateway.urls[2]), mixed.start("pub", "queue:jobs", "job")
    assert worker.recv() == b"job"
    worker.send(b"done")
    assert job.wait() == 0
    assert [route["lost"] for route in gateway.totals()] == [0, 0, 0]


@pytest.mark.parametrize("package, library, broker_build", [
    (OLD, OLD, NEW), (OLD, NEW, NEW), (OLD, NEW, OLD), (NEW, NEW, OLD),
], ids=["old client", "old package", "old package and broker", "old broker"])
def test_python_has_streams_calls_and_spaces(new_store, package, library, broker_build):
    broker = new_store().broker(broker_build)
    broker.subscribe("work", "queue:shout", "--", "tr", "a-z", "A-Z")
    assert python(broker, package, library, """if True:
        import busker_bus
        with busker_bus.connect() as bus:
            with bus.producer("stream:s") as producer:
                for text in "a", "b":
                    producer.publish(text, key="k")
            with bus.consumer("stream:s", group="g") as jobs:
                jobs.next().give_up("no")
                jobs.next().ack()
                jobs.flush()
            with bus.consumer("stream:s.dead.g") as letters:
                print(letters.next().text)
            print(bus.call("queue:shout", "hello").decode())
            bus.space("house").put("door", {"colour": "red"})
        """) == "a\nHELLO\n"
    assert next_of(broker, S, "g") == b"new\n"
    assert succeed(broker, "space", "get", "house", "door", "colour") == b"red\n"


def test_todays_python_package_names_a_library_that_is_too_old(processes):
    failed = processes.run(sys.executable, "-B", "-c", "import busker_bus",
                           env=python_settings(NEW, OLD))
    assert failed.status == 1 and "ImportError" in failed.err and "libbusker" in failed.err, failed


@pytest.mark.parametrize("path, library, but", [
    ("system/test_cli_pubsub.py", OLD, ()),
    ("system/test_cli_work.py", OLD, ()),
    ("system/test_gateway.py", OLD, ("topics_errors",)),  # its peer allows no new field
    ("system/test_majordomo.py", OLD, ("that_the_bus_refuse",)),  # these need --max-handles
    ("python/test_bus.py", OLD, ()),
    ("python/test_space.py", OLD, ()),
    # As the changelog says, a flush reports failures, and a job in hand outlives a restart.
    ("python/test_bus.py", NEW, ("raises_its_failures", "a_restart_costs_a_late_ack")),
    # A first edit that cannot even find a frozen broker is Unreachable, as it was never sent.
    ("python/test_space.py", NEW, ("cut_off",)),
], ids=lambda value: {OLD: "old library", NEW: "new library"}.get(value))
def test_its_clients_pass_its_tests_with_todays_broker(processes, tmp_path, path, library, but):
    build = mixed_build(tmp_path / "build", {
        "bin/buskerd": NEW, "bin/busker": OLD, "bin/busker-gateway": OLD, "tests": OLD})
    pass_released_tests(processes, build, path, library, but)


def stored_in(broker):
    """Every stream with its groups, and the Space."""
    fields = "address", "start", "end", "retain_age_ms", "groups"
    return succeed(broker, "space", "log", "house"), [
        [channel.get(field) for field in fields]
        for channel in objects(succeed(broker, "ls", "--json")) if channel["kind"] == "stream"]


def test_no_new_option_of_the_command_line_is_ignored(old_broker):
    before, heard = stored_in(old_broker), {}
    for command in [
        f"pub {S} m --print-offsets", f"pub {S} m --id i", f"pub {S} m --delay 1h",
        f"pub {S} m --at 2100-01-01T00:00:00Z", f"pub {S} m --delay 1h --schedule n",
        f"pub {S} m --expires 1h", f"pub {S} m --key k --expect none", f"pub {S} --key k --delete",
        f"sub {S} --match-key k --count 1", f"sub {S} -g new --match-type t --count 1",
        f"sub {S} --from latest --count 1", f"get {S} k", f"scheduled {S}", f"cancel {S} n",
        f"retain {S} --latest", f"retain {S} --id-window 1h",
        f"retain {S} --age 1d --latest", f"pending {S} -g g", f"retry {S} -g g",
        f"redrive {S} -g g --from 1", f"redrive {S} -g g --to 1",
        f"redrive {S} -g g --from 2100-01-01T00:00:00Z", "actors --dead",
        "space put house door a=b --create",
        "space trim house --before 1 --yes", "space erase house --yes",
        "space revert house --to 0",
    ]:
        done = old_broker.run(*command.split())
        if done.status != 1 or "too old" not in done.err:
            heard[command] = done.status, done.err
    assert not heard, "\n".join(map(str, heard.items()))
    listed = old_broker.run("nodes")
    assert listed.status == 0 and listed.out and "too old" in listed.err
    assert stored_in(old_broker) == before


def test_no_new_option_of_the_library_is_ignored(old_broker):
    before = stored_in(old_broker)
    calls = [
        "publish(S, 'm', id='i')", "publish(S, 'm', delay=60)", "publish(S, 'm', expires=60)",
        "publish(S, 'm', key='k', expect='none')", "publish(S, key='k', delete=True)",
        "consumer(S, group='new', match_keys='k')", "consumer(S, group='g', match_types='t')",
        "consumer(S, match_keys='k')", "consumer(S, start='latest')", "get(S, 'k')", "scheduled(S)",
        "cancel(S, 'n')", "retain_latest(S)", "retain_ids(S, 60)"]
    heard = python(old_broker, NEW, NEW, f"""if True:
        import busker_bus
        for call in {calls}:
            try:
                with busker_bus.connect() as bus:
                    print(call, eval("bus." + call, {{"bus": bus, "S": "{S}"}}))
            except busker_bus.Error as error:
                print(call, error)
        """).splitlines()
    assert [line for line in heard if "too old" not in line] == [] and len(heard) == len(calls)
    assert stored_in(old_broker) == before


@pytest.mark.parametrize("address, group", [(S, "new"), ("queue:q", None)])
def test_a_postponement_says_that_it_spends_an_attempt(old_broker, address, group):
    old_broker.start("pub", "queue:q", "job")
    assert "too old" in python(old_broker, NEW, NEW, f"""if True:
        import busker_bus
        with busker_bus.connect() as bus, bus.consumer({address!r}, group={group!r}) as jobs:
            try:
                jobs.next().postpone(60)
            except busker_bus.Error as error:
                print(error)
        """)


def test_a_filtered_group_is_not_made_by_an_old_broker_that_takes_the_address(processes):
    broker = start_broker(processes, NEW)
    worker = broker.subscribe("sub", S, "--group", "g", "--match-key", "k")
    broker.process.kill()
    old = start_broker(processes, OLD, listen="tcp://127.0.0.1:0")
    succeed(old, "pub", S, "m")
    old.url = broker.url
    old.restart()
    assert worker.wait() == 1 and "too old" in worker.err
    assert figures(old, S)["groups"] == []


def test_new_requests_to_an_old_application_fail_by_name(new_store):
    bank = new_store().bank(OLD)
    bank.client = NEW / "bin/busker"
    bank.ask("transfer gift - ada 5")
    assert succeed(bank, "view", "bank", "balances", "ada") == b"5\n"
    assert objects(succeed(bank, "entity", "get", "bank", "account", "ada"))[0]["version"] == 1
    for command in "entity erase bank account ada --yes", "projection dead bank fussy":
        bank.run(*command.split()).assert_fails(1, "too old")


def test_an_old_client_is_refused_by_a_group_with_a_filter(processes):
    broker = start_broker(processes, NEW)
    succeed(broker, "sub", S, "--group", "g", "--match-key", "k", "--count", 0)
    broker.client = OLD / "bin/busker"
    broker.run("sub", S, "--group", "g").assert_fails(2, "filter")
