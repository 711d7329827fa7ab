"""The example worker gives each input one result, by an id made from the input's place."""

import contextlib
import os
import random
import re
import time

from processes import BUILD
from streams import content, figures, lines, succeed

ORDERS, INVOICES = "stream:orders", "stream:invoices"


def start_worker(broker, **popen):
    return broker.processes.start(BUILD / "examples" / "exactly_once",
                                  env={"BUSKER_URL": broker.url}, **popen)


def finish(broker):
    """Runs a worker until every order is acked, and returns it."""
    worker = start_worker(broker)
    worker.wait_for(lambda: [each["backlog"] for each in figures(broker, ORDERS)["groups"]] == [0],
                    "the last ack")
    return worker


def duplicates(*workers):
    """Pairs of an order's offset and its invoice's."""
    output = b"".join(worker.out for worker in workers)
    return [(int(order), int(invoice))
            for order, invoice in re.findall(rb"order (\d+) already had invoice (\d+)\n", output)]


@contextlib.contextmanager
def full_pipe():
    """Whoever writes to it blocks."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    with open(reader), open(writer, "wb"):
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(writer, bytes(4096))
        os.set_blocking(writer, True)
        yield writer


def test_each_input_has_one_result_however_worker_and_broker_are_killed(broker):
    seed = int(os.environ.get("BUSKER_SEED") or random.getrandbits(32))
    print("seed", seed)
    dice = random.Random(seed)

    # Whatever the seed, one worker dies between its publish and its ack, where it prints.
    succeed(broker, "pub", ORDERS, "0")
    with full_pipe() as output:
        stuck = start_worker(broker, stdout=output)
        assert succeed(broker, "sub", INVOICES, "--count", 1) == b"0\n"
        stuck.kill()

    count, workers = 1, []
    broker_dies = dice.randrange(7), 7  # no more, since each restart costs a grace of 2 s
    for turn in range(8):
        succeed(broker, "pub", ORDERS, stdin=lines(count, count := count + 15))
        workers.append(worker := start_worker(broker))
        worker.wait_out("invoice")
        time.sleep(dice.random() * 0.005)
        if turn in broker_dies:
            broker.restart()
            time.sleep(dice.random() * 0.1)  # the worker may be back by then, or not
        worker.kill()
    workers.append(finish(broker))

    billed = list(map(int, content(broker, INVOICES).split()))
    assert sorted(billed) == list(range(count))
    suppressed = duplicates(*workers)
    print("suppressed", suppressed)
    assert (0, 0) in suppressed
    assert all(billed[invoice] == order for order, invoice in suppressed)


def test_a_stream_that_is_made_again_has_results_of_its_own(broker):
    for payload in "old", "new":
        succeed(broker, "pub", ORDERS, payload)
        finish(broker).kill()
        succeed(broker, "rm", ORDERS, "--yes")
    assert content(broker, INVOICES) == b"old\nnew\n"
