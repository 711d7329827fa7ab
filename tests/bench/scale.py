"""How a broker fares as its store, its streams, its clients and what waits grow in number."""
import json
import signal
import statistics
import time
from dataclasses import replace

from footprint import peak_mb
from group import Command, Group, Process, process_group
from peers import busker_build, play, program, start_buskerd
from workloads import K, M, WORKLOADS

PAYLOAD_BYTES = 128


def run_role(group: Group, role: str, n: int, port: str, crowd: int = 1) -> float:
    """Returns the least figure that one of the crowd reports."""
    command: Command = [program("busker"), role, str(n), port, port]
    players = play(group, replace(WORKLOADS["many_publishers"], crowd=crowd), [command])
    group.wait_for(lambda: all(player.child.poll() == 0 for player in players))
    return float(min(json.loads(player.output().splitlines()[-1])["value"] for player in players))


def first_message_ms(group: Group, port: str, start: str) -> float:
    """From starting `busker sub` to its exit."""
    began = time.monotonic()
    words = f"-s tcp://127.0.0.1:{port} sub stream:b --count 1 --from {start}".split()
    group.start([busker_build() / "bin/busker", *words]).child.wait()
    group.check()
    return (time.monotonic() - began) * 1000


def stop(group: Group, broker: Process) -> None:
    broker.child.send_signal(signal.SIGTERM)
    broker.child.wait()
    group.check()


def growing_stream() -> None:
    print(f"{'stored':<10}{'publish/s':>12}{'peak MB':>9}{'disk / payloads':>17}{'start ms':>10}"
          f"{'to offset ms':>14}{'to time ms':>12}")
    with process_group() as group:
        broker, port = start_buskerd(group)
        for millions in range(1, 11):
            began = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            rate = run_role(group, "durable_publish", M, port)
            if millions not in (1, 10):
                continue
            peak = peak_mb(broker)
            stop(group, broker)
            size = sum(file.stat().st_size for file in (group.folder / "busker-data").iterdir())
            restarted = time.monotonic()
            broker, port = start_buskerd(group)
            first_message_ms(group, port, "start")
            start_ms = (time.monotonic() - restarted) * 1000
            print(f"{millions * M:<10,}{rate:>12,.0f}{peak:>9.0f}"
                  f"{size / (millions * M * PAYLOAD_BYTES):>17.2f}{start_ms:>10.0f}"
                  f"{first_message_ms(group, port, str(millions * M // 2)):>14.0f}"
                  f"{first_message_ms(group, port, began):>12.0f}", flush=True)


def report_scale() -> None:
    growing_stream()
    for label, role, n, crowd in (("10,000 streams", "spread_publish", 10 * K, 1),
                                  ("1,000 clients", "crowd_publish", 20, K)):
        with process_group() as group:
            broker, port = start_buskerd(group)
            rate = run_role(group, role, n, port, crowd) * crowd
            print(f"{label}: {rate:,.0f} messages/s; the broker's peak is {peak_mb(broker):.0f} MB")
    print()


def beside_waiting(role: str, waiting: int) -> str:
    with process_group() as group:
        broker, port = start_buskerd(group)
        run_role(group, role, waiting, port)
        rate = statistics.median(run_role(group, "work_beside_waiting", M, port) for _ in range(3))
        peak = peak_mb(broker)
        stop(group, broker)
        restarted = time.monotonic()
        broker, port = start_buskerd(group)
        run_role(group, "work_beside_waiting", 1, port)
        return f"{rate:>12,.0f}{peak:>9.0f}{(time.monotonic() - restarted) * 1000:>10.0f}"


def report_waiting() -> None:
    print(f"{'waiting':<38}{'others/s':>12}{'peak MB':>9}{'start ms':>10}")
    for label, role, many in (("for a retry", "wait_for_retries", M),
                              ("for a retry, ordered", "wait_for_ordered_retries", M),
                              ("behind one key", "wait_behind_key", M),
                              ("until they are due", "wait_until_due", 10 * M)):
        for waiting in 1, many:
            print(f"{f'{waiting:,} {label}':<38}{beside_waiting(role, waiting)}", flush=True)
    print()
