"""A job runs once, however slow the work or shaky the link."""

import signal
import sys
import time

import busker_bus
import pytest
from busker_bus import Backoff, Closed, Timeout
from processes import DEADLINE, wait_until
from relay import UP, Relay
from streams import figures


def publish(bus, address, count):
    producer = bus.producer(address)
    for n in range(count):
        producer.publish(str(n))
    if address.startswith("stream:"):
        producer.flush(DEADLINE)
    return producer


def worker(bus, address, **options):
    return bus.consumer(address, group="g" if address.startswith("stream:") else None, **options)


def finish(jobs):
    job = jobs.next(DEADLINE)
    assert job.ack()
    return int(job.text), job.attempt


def assert_idle(jobs):
    jobs.flush()
    with pytest.raises(Timeout):
        jobs.next(0.1)


def await_overdue(jobs, errors):
    """Takes no copy of the job, as `hold` is 1."""
    def has_heard():
        with pytest.raises(Timeout):
            jobs.next(0)
        return errors

    wait_until(has_heard, "the deadline")
    assert [(error.kind, error.count) for error in errors] == [("overdue", 1)]


on_both = pytest.mark.parametrize("address", ["queue:q", "stream:s"])


@on_both
def test_a_worker_that_turns_slow_keeps_only_the_job_in_hand(bus, address):
    publish(bus, address, 200)
    first = worker(bus, address)
    assert [finish(first) for _ in range(50)] == [(n, 1) for n in range(50)]
    slow = first.next(DEADLINE)
    second = worker(bus, address)
    assert sorted(finish(second) for _ in range(149)) == [(n, 1) for n in range(51, 200)]
    assert slow.ack()
    assert_idle(first)


@on_both
def test_a_late_ack_counts_and_its_worker_is_told(bus, address):
    errors = []
    producer = publish(bus, address, 1)
    jobs = worker(bus, address, hold=1, deadline=0.05, on_error=errors.append)
    late = jobs.next(DEADLINE)
    await_overdue(jobs, errors)
    assert late.ack()
    producer.flush(DEADLINE)
    assert_idle(jobs)


@on_both
def test_the_jobs_behind_a_slow_one_have_no_deadline_yet(bus, address):
    errors = []
    publish(bus, address, 60)
    jobs = worker(bus, address, deadline=0.5, on_error=errors.append)
    done = [finish(jobs) for _ in range(30)]
    slow = jobs.next(DEADLINE)
    assert slow.extend(DEADLINE)
    time.sleep(0.8)  # the work
    assert slow.ack()
    done += [finish(jobs) for _ in range(29)]
    assert (done, errors) == ([(n, 1) for n in range(60) if n != 30], [])
    assert_idle(jobs)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_keeps_delays_and_attempts(broker, bus, stop):
    publish(bus, "stream:s", 2)
    jobs = worker(bus, "stream:s")
    later, soon = jobs.next(DEADLINE), jobs.next(DEADLINE)
    assert later.nack("not yet", delay=3600) and soon.nack("not yet", delay=0.2)
    jobs.flush()
    broker.restart(stop)
    assert finish(jobs) == (1, 2)
    assert_idle(jobs)


@on_both
def test_postponing_spends_no_attempt(bus, address):
    publish(bus, address, 2)
    jobs = worker(bus, address)
    assert jobs.next(DEADLINE).postpone(3600) and jobs.next(DEADLINE).postpone(0.01)
    assert finish(jobs) == (1, 1)
    assert_idle(jobs)


def test_a_consumer_sets_only_the_parts_of_a_policy_that_it_gives(broker, bus):
    publish(bus, "stream:s", 1)
    for policy in Backoff(2, first=3600), Backoff(first=0):
        worker(bus, "stream:s", retry=policy).close()
    with worker(bus, "stream:s") as jobs:
        assert jobs.next(DEADLINE).nack("no") and jobs.next(DEADLINE).nack("no")
    assert bus.consumer("stream:s.dead.g").next(DEADLINE).header("busker-attempts") == "2"


@on_both
def test_a_drained_worker_ends_its_loop_and_still_settles(bus, address):
    publish(bus, address, 40)
    stopping = worker(bus, address)
    for job in stopping:
        if job.text == "19":
            stopping.drain()
        else:
            job.ack()
    with pytest.raises(Closed, match="drained"):
        stopping.next()
    other = worker(bus, address)
    assert sorted(finish(other) for _ in range(20)) == [(n, 1) for n in range(20, 40)]
    assert (job.text, job.ack()) == ("19", True)
    stopping.close()
    assert_idle(other)


@on_both
def test_a_cut_link_repeats_no_job(broker, bus, address):
    publish(bus, address, 2)
    with Relay(broker.url) as relay, busker_bus.connect(relay.url, timeout=DEADLINE) as far:
        jobs = worker(far, address)
        held = jobs.next(DEADLINE)
        relay.drop()
        relay.connection()
        assert finish(jobs) == (1, 1) and held.ack()
        assert_idle(jobs)


@pytest.mark.parametrize("script", [
    "with connect() as bus, bus.consumer('stream:s', group='g') as jobs: work(jobs)",
    "with connect() as bus: jobs = bus.consumer('stream:s', group='g'); work(jobs)",
    "jobs = connect().consumer('stream:s', group='g'); work(jobs)"])
def test_the_last_ack_outlives_a_link_that_breaks_unnoticed(broker, bus, script):
    publish(bus, "stream:s", 1)
    program = ("import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\n"
               "from busker_bus import connect\n"
               "def work(jobs):\n"
               "    job = jobs.next(); print('taken'); signal.sigwait([signal.SIGUSR1])\n"
               "    print(job.ack())\n" + script)
    with Relay(broker.url) as relay:
        running = broker.processes.start(sys.executable, "-u", "-c", program,
                                         env={"BUSKER_URL": relay.url})
        running.wait_out("taken")
        relay.connection().mute(UP)
        running.send_signal(signal.SIGUSR1)
        running.wait_out("True")
        time.sleep(0.1)  # for it to begin closing
        relay.drop()
        assert (running.wait(), running.err) == (0, "")
    assert figures(broker, "stream:s")["backlog"] == 0
