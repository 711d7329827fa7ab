"""Whole Python programs: the examples, signals and forks."""

import ctypes
import json
import re
import signal
import struct
import subprocess
import sys
from pathlib import Path

import busker_bus
import pytest
from busker_bus import _structs
from processes import DEADLINE

ROOT = Path(__file__).resolve().parents[2]
BINDING = ROOT / "bindings/python"
MANUAL = (ROOT / "docs/guide/python.md").read_text()


def start(broker, *args, env=None):
    return broker.processes.start(sys.executable, "-u", *args,
                                  env={"BUSKER_URL": broker.url, **(env or {})})


def test_the_manuals_worker_runs(broker, bus):
    source = (BINDING / "examples/worker.py").read_text()
    assert len(source.splitlines()) < 10
    assert re.search(r"```python\n(.*?)```", MANUAL, re.S)[1] == source
    worker = start(broker, "-c", source)
    producer = bus.producer("queue:shout")
    worker.wait_for(lambda: producer.stats().consumers, "it to subscribe")
    assert broker.run("call", "queue:shout", "hello").out == b"HELLO"


def test_the_manuals_other_programs_run(broker):
    broker.subscribe("work", "queue:shout", "--", "tr", "a-z", "A-Z")
    programs = re.findall(r"```python\n([^`]*)```\n\n```text\n([^`]*)```", MANUAL)
    assert len(programs) == 5
    for running, output in [(start(broker, "-c", code), output) for code, output in programs]:
        assert (running.wait(), running.err, running.out.decode()) == (0, "", output)


def test_the_example_prints_protobuf_as_json(processes, broker, bus):
    schemas = ROOT / "examples/statistics"
    processes.run("protoc", f"-I{schemas}", "--descriptor_set_out=stats.desc", "statistics.proto")
    with bus.producer("stream:s") as producer:
        producer.publish(b"\x0a\x08" + struct.pack("<d", 1.5), type="stats.Sample")
        producer.publish(b"\xff", type="stats.Sample")
        producer.publish(b"", type="stats.Absent")
        producer.publish(b"\x08\x07")
    example = start(broker, BINDING / "examples/stream_to_json.py", "stats.desc", "stream:s",
                    "--type", "stats.Summary", "--count", "4")
    assert example.wait() == 0, example
    assert list(map(json.loads, example.out.splitlines())) == [
        {"offset": 0, "type": "stats.Sample", "payload": {"values": [1.5]}},
        {"offset": 3, "type": "stats.Summary", "payload": {"count": "7"}}]
    assert example.err.splitlines() == ["offset 1: 'stats.Sample': malformed",
                                        "offset 2: 'stats.Absent': no such type"]


WAITS = """
import asyncio, busker_bus, contextlib, os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
busker_bus._closing.PATIENCE_ALONE = 0.1
with contextlib.suppress(busker_bus.Unknown), busker_bus.connect(timeout=None) as bus:
    jobs, house = bus.consumer("queue:q"), bus.space("house")
    proxy = house.proxy(silence=3600)
    proxy.wait()
    full = bus.producer("queue:full", window_bytes=1)
    full.publish("")
    print("ready")
    input()  # the broker is paused
    for wait in (jobs.next, full.flush, proxy.wait, lambda: full.publish(""),
                 lambda: bus.call("queue:q", "", timeout=None),
                 lambda: asyncio.run(jobs.next_async()),
                 lambda: bus.consumer("topic:t", timeout=None), lambda: house.read(timeout=None),
                 lambda: house.put("t", {"a": "1"}, timeout=None),
                 lambda: busker_bus.connect(timeout=None)):
        try:
            threading.Timer(0.03, os.kill, [os.getpid(), signal.SIGINT]).start()
            wait()
        except KeyboardInterrupt:
            print("interrupted")
"""


def test_ctrl_c_ends_every_wait(broker):
    program = broker.processes.start(sys.executable, "-u", "-c", WAITS, stdin=subprocess.PIPE,
                                     env={"BUSKER_URL": broker.url})
    program.wait_out("ready")
    broker.process.pause()
    program.popen.communicate(b"\n", DEADLINE)
    assert (program.status, program.out.count(b"interrupted")) == (0, 10), program


ABANDONED = """
import busker_bus, contextlib, sys, threading, time
busker_bus._closing.PATIENCE_ALONE = 0.1
bus = busker_bus.connect(timeout=None)
with bus if sys.argv[1] == "with" else contextlib.nullcontext():
    out = bus.producer("stream:s")
    print("ready")
    input()  # the broker is paused
    out.publish("never acked")
    others = len(bus._bus.users)
    threading.Thread(target=lambda: bus.consumer("topic:t", timeout=None), daemon=True).start()
    while len(bus._bus.users) == others:
        time.sleep(0.001)
"""


@pytest.mark.parametrize("ending, status", [("with", 1), ("script", 0)])
def test_a_call_that_keeps_the_bus_from_closing_hides_no_loss(broker, ending, status):
    program = broker.processes.start(sys.executable, "-u", "-c", ABANDONED, ending,
                                     stdin=subprocess.PIPE, env={"BUSKER_URL": broker.url})
    program.wait_out("ready")
    broker.process.pause()
    program.popen.communicate(b"\n", DEADLINE)
    assert (program.status, program.err.count("have no outcome")) == (status, 1), program


BUSY = """
import busker_bus, os, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
with busker_bus.connect(timeout=None) as bus, bus.consumer("queue:q") as jobs:
    signal.signal(signal.SIGTERM, lambda *_: jobs.close())
    for job in jobs:
        if job.ack() and job.text == "1000":
            threading.Timer(0.002, os.kill, [os.getpid(), int(sys.argv[1])]).start()
"""


@pytest.mark.parametrize("number, status", [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 0)])
def test_a_signal_to_a_busy_worker_closes_it_cleanly(broker, bus, number, status):
    producer = bus.producer("queue:q")
    for n in range(10_000):
        producer.publish(str(n))
    assert start(broker, "-c", BUSY, int(number)).wait() == status
    producer.publish("end")
    rest = bus.consumer("queue:q")
    retried = 0
    while (job := rest.next(DEADLINE)).text != "end":
        retried += job.attempt > 1
        job.ack()
    assert retried <= 1  # a death would cost all that it held an attempt


FORKS = """
import busker_bus, os, sys, warnings
warnings.simplefilter("ignore")
bus = busker_bus.connect(timeout=None)
if os.fork() == 0:
    try:
        bus.producer("topic:t")
    except busker_bus.Closed as error:
        print("fork" in str(error), busker_bus.connect(timeout=None).space("s").put("t", {"a": ""}))
    sys.exit()
print(os.wait()[1], bus.space("s").read().version)
jobs = bus.consumer("queue:q")
jobs.next().ack()  # which leaves at exit, with no close
"""


def test_a_forked_child_needs_its_own_bus_and_exit_closes_the_parents(broker, bus):
    producer = bus.producer("queue:q")
    producer.publish("job")
    program = start(broker, "-c", FORKS)
    assert (program.wait(), program.err, program.out) == (0, "", b"True 1\n0 1\n")
    producer.flush(DEADLINE)


def test_the_structs_and_codes_are_those_of_the_headers(processes, tmp_path):
    only_read = {"bsk_event", "bsk_history", "bsk_outcome", "bsk_channel_error",
                 "bsk_scheduled_info", "bsk_encoded_state", "bsk_view_rows"}
    claims = [f"sizeof(bsk_bytes) == {ctypes.sizeof(_structs.Lent)}"]
    for name, kind in vars(_structs).items():
        if not name.startswith("bsk_"):
            continue
        may_be_longer = kind._fields_[0][0] == "size" or name in only_read
        claims.append(f"sizeof({name}) {'>=' if may_be_longer else '=='} {ctypes.sizeof(kind)}")
        for field, _ in kind._fields_:
            place, c_field = getattr(kind, field), field.removesuffix("_")
            claims += [f"offsetof({name}, {c_field}) == {place.offset}",
                       f"sizeof((({name} *)0)->{c_field}) == {place.size}"]
    claims += [f"BSK_E{kind.__name__.upper().replace('INVALID', 'INVAL')} == {kind.code}"
               for kind in busker_bus.Error.__subclasses__()]
    (tmp_path / "claims.c").write_text("#include <busker/busker.h>\n" + "".join(
        f'_Static_assert({claim}, "{claim}");\n' for claim in claims))
    compiler = processes.run("cc", "-fsyntax-only", f"-I{ROOT}/include", "claims.c")
    assert compiler.status == 0 and len(claims) > 200, compiler


def run_script(broker, text):
    script = start(broker, "-c", f"import busker_bus\n{text}")
    script.wait()
    return script


@pytest.mark.parametrize("script", [
    "with busker_bus.connect() as bus:\n    out = bus.producer('stream:s')\n"
    "    for n in range(20000): out.publish(str(n))",
    "out = busker_bus.connect().producer('stream:s')\nfor n in range(20000): out.publish(str(n))",
    "out = busker_bus.connect().producer('stream:s')\nfor n in range(20000): out.publish(str(n))\n"
    "out.close()"])
def test_a_script_that_just_ends_loses_nothing(broker, script):
    ended = run_script(broker, script)
    assert (ended.status, ended.err) == (0, "")
    assert json.loads(broker.run("info", "stream:s", "--json").out)["end"] == 20000


def test_the_end_of_a_script_waits_for_its_jobs(broker):
    worker = broker.subscribe("work", "queue:q", "--", "sh", "-c", "sleep 0.05; cat >> done")
    ended = run_script(broker, "bus = busker_bus.connect()\n"
                               "for n in range(5): bus.producer('queue:q').publish(str(n))")
    assert (ended.status, ended.err) == (0, "")
    assert sorted((broker.processes.folder / "done").read_text()) == list("01234")
    assert worker.stop() == 0


def test_a_loss_raises_at_the_end_of_with_and_warns_at_the_end_of_a_script(processes):
    broker = processes.broker("--max-store", "1MB")
    publish = "bus.producer('stream:s').publish(bytes(2_000_000))"
    raised = run_script(broker, f"with busker_bus.connect() as bus: {publish}")
    assert raised.status == 1 and "Failed: 1 message failed: stream:s" in raised.err
    warned = run_script(broker, f"bus = busker_bus.connect(); {publish}")
    assert warned.status == 0 and "warning: stream:s: 1 message failed" in warned.err


def test_a_loss_is_told_while_another_thread_waits_on_the_bus(processes):
    broker = processes.broker("--max-store", "1MB")
    body = ("import threading; idle = bus.consumer('topic:t'); "
            "threading.Thread(target=lambda: list(idle), daemon=True).start(); "
            "bus.producer('stream:s').publish(bytes(2_000_000))")
    raised = run_script(broker, f"with busker_bus.connect() as bus: {body}")
    assert raised.status == 1 and "Failed: 1 message failed: stream:s" in raised.err
    warned = run_script(broker, f"bus = busker_bus.connect(); {body}")
    assert warned.status == 0 and "warning: stream:s: 1 message failed" in warned.err
