"""A bus in the Python process, on a directory."""

import asyncio
import os
import signal
import sys
import threading

import busker_bus
import pytest
from busker_bus import Backoff, Exists, Invalid
from processes import DEADLINE


def start(processes, text):
    return processes.start(sys.executable, "-u", "-W", "ignore", "-c",
                           f"import busker_bus, os, signal, sys\n{text}")


def unfinished(directory):
    """Does the jobs that the group has left, and lists them."""
    with busker_bus.embed(directory) as bus, bus.consumer("stream:jobs", group="g") as jobs:
        bus.publish("stream:jobs", "end")
        left = []
        while (job := jobs.next(DEADLINE)).ack() and job.text != "end":
            left.append(job.text)
        return left


def test_each_group_carries_on_after_a_restart(tmp_path):
    directory = tmp_path / "new" / "данные"
    with busker_bus.embed(directory) as bus:
        assert [bus.publish("stream:jobs", text, id=text).offset for text in "abc"] == [0, 1, 2]
        bus.consumer("stream:jobs", group="g", limit=1).next(DEADLINE).ack()
    assert unfinished(directory) == ["b", "c"]
    assert unfinished(str(directory)) == []
    with busker_bus.embed(directory) as bus:
        assert bus.publish("stream:jobs", "a", id="a").duplicate
        assert bus.consumer("stream:jobs", group="other").next(DEADLINE).text == "a"


def test_a_failed_job_is_retried_and_then_a_dead_letter(tmp_path):
    with busker_bus.embed(tmp_path) as bus:
        jobs = bus.consumer("stream:jobs", group="g", retry=Backoff(2, first=0.001))
        bus.publish("stream:jobs", "bad")
        for attempt in 1, 2:
            job = jobs.next(DEADLINE)
            assert job.attempt == attempt and job.nack("no")
        assert bus.consumer("stream:jobs.dead.g").next(DEADLINE).text == "bad"


def test_calls_work_under_asyncio(tmp_path):
    async def main():
        async with await busker_bus.embed_async(tmp_path) as bus:
            jobs = await bus.consumer_async("queue:q")
            call = asyncio.create_task(bus.call_async("queue:q", "hi"))
            (await jobs.next_async(DEADLINE)).ack("HI")
            return await call

    assert asyncio.run(main()) == b"HI"


def test_a_second_opener_is_refused_until_the_first_closes(processes, tmp_path):
    with busker_bus.embed(tmp_path / "data") as bus:
        with pytest.raises(Exists, match="data.*already in use"):
            busker_bus.embed(tmp_path / "data")
        other = start(processes, "busker_bus.embed('data')")
        assert other.wait() == 1 and "already in use" in other.err
        bus.publish("stream:jobs", "a")
    assert unfinished(tmp_path / "data") == ["a"]


def test_it_opens_again_at_once_after_a_close_under_a_waiting_thread(tmp_path):
    bus, taken = busker_bus.embed(tmp_path), threading.Event()
    jobs = bus.consumer("queue:q")
    worker = threading.Thread(target=lambda: [(job.ack(), taken.set()) for job in jobs])
    worker.start()
    bus.publish("queue:q", "job")
    assert taken.wait(DEADLINE)
    bus.close()
    busker_bus.embed(tmp_path).close()
    worker.join(DEADLINE)


def test_what_cannot_work_is_refused_by_name(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(busker_bus.Error, match="file"):
        busker_bus.embed(tmp_path / "file")
    for path in "", "a\0b":
        with pytest.raises(Invalid, match="is not a path"):
            busker_bus.embed(path)
    with busker_bus.embed(tmp_path / "data") as bus:
        for hosted in bus.space, bus.app:
            with pytest.raises(Invalid, match="needs a broker"):
                hosted("name")


@pytest.mark.parametrize("ending, status", [
    ("", 0), ("raise KeyError", 1),
    ("out.flush(); jobs.flush(); os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL)])
def test_a_script_that_never_closes_loses_nothing(processes, tmp_path, ending, status):
    script = start(processes, f"""
bus = busker_bus.embed("data")
os.chdir("/")
out, jobs = bus.producer("stream:jobs"), bus.consumer("stream:jobs", group="g", limit=1)
out.publish("done")
jobs.next().ack()
for n in range(2000): out.publish(str(n))
{ending}""")
    assert script.wait() == status and "warning" not in script.err, script
    assert unfinished(tmp_path / "data") == [str(n) for n in range(2000)]


def test_a_forked_child_can_use_no_embedded_bus_and_leaves_its_parents_alone(processes, tmp_path):
    script = start(processes, """
bus = busker_bus.embed("data")
own = os.open("data", os.O_RDONLY)
if os.fork() == 0:
    os.fstat(own)
    for use in lambda: bus.publish("stream:jobs", "child"), lambda: busker_bus.embed("other"):
        try:
            use()
        except busker_bus.Error as error:
            print(type(error).__name__, "fork" in str(error))
    sys.exit()
print(os.wait()[1])
try:
    busker_bus.embed("data")
except busker_bus.Exists:
    bus.publish("stream:jobs", "parent")
""")
    assert (script.wait(), script.err, script.out) == (0, "", b"Closed True\nInvalid True\n0\n")
    assert unfinished(tmp_path / "data") == ["parent"]


def test_a_child_that_outlives_its_parent_does_not_keep_the_directory(processes, tmp_path):
    script = start(processes, """
bus = busker_bus.embed("data")
bus.publish("stream:jobs", "a")
if os.fork() == 0:
    signal.alarm(60)
    print(os.getpid())
signal.pause()
""")
    child = int(script.wait_out(r"(\d+)\n")[1])
    try:
        script.popen.kill()
        script.popen.wait(DEADLINE)
        assert unfinished(tmp_path / "data") == ["a"]
    finally:
        os.kill(child, signal.SIGKILL)


def test_closing_frees_the_directory_before_a_child_has_run(processes):
    script = processes.start(sys.executable, "-W", "ignore", "-c", """
import os
held, release = os.pipe()
os.register_at_fork(after_in_child=lambda: (os.close(release), os.read(held, 1), os._exit(0)))
import busker_bus
with busker_bus.embed("data"):
    os.fork()
busker_bus.embed("data")
""")
    assert (script.wait(), script.err) == (0, "")
