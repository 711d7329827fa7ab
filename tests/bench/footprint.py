"""What the programs cost when idle, and when a producer floods a consumer that has frozen."""
import os
import re
import signal
import subprocess
import time
from pathlib import Path

from group import Failure, Process, process_group
from peers import busker_build, start_buskerd

IDLE_S, FLOOD_S = 5, 5
IDLE_LIMIT_MB, FLOOD_LIMIT_MB = 15, 100


def proc_number(process: Process, file: str, field: str) -> int:
    text = Path(f"/proc/{process.child.pid}/{file}").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", text)[0])


def peak_mb(process: Process) -> float:
    return proc_number(process, "status", "VmHWM") * 1024 / 1e6


def cpu_ms(process: Process) -> float:
    fields = Path(f"/proc/{process.child.pid}/stat").read_text().rpartition(")")[2].split()
    user, system = fields[11:13]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")


def idle_broker() -> tuple[float, float]:
    """Its CPU time over IDLE_S, and its peak resident set."""
    busker_build()
    with process_group() as group:
        broker, _ = start_buskerd(group)
        time.sleep(1)  # the end of its start-up
        before = cpu_ms(broker)
        time.sleep(IDLE_S)
        group.check()
        return cpu_ms(broker) - before, peak_mb(broker)


def flood(address: str, stopped: bool) -> list[float]:
    """The peaks of broker, producer and consumer. Nothing reads the consumer's output."""
    busker = busker_build() / "bin/busker"
    with process_group() as group:
        broker, port = start_buskerd(group)
        server = ["-s", f"tcp://127.0.0.1:{port}"]
        consumer = group.start([busker, *server, "sub", address], stdout=subprocess.PIPE)
        group.wait_for_text(consumer, "subscribed")
        if stopped:
            consumer.child.send_signal(signal.SIGSTOP)
        lines = group.start(["yes", "x" * 128], stdout=subprocess.PIPE)
        producer = group.start([busker, *server, "pub", address], stdin=lines.child.stdout)
        time.sleep(FLOOD_S)
        group.check()
        if proc_number(lines, "io", "wchar") < 1e6:
            raise Failure(f"the producer did not flood {address}: {producer.output()}")
        return [peak_mb(process) for process in (broker, producer, consumer)]


def report_footprint() -> None:
    used_ms, size_mb = idle_broker()
    met = used_ms <= 10 and size_mb < IDLE_LIMIT_MB  # the kernel counts in ticks of 10 ms
    print(f"idle broker: {used_ms:.0f} ms of CPU in {IDLE_S} s, {size_mb:.1f} MB;"
          f" the target is no CPU and under {IDLE_LIMIT_MB} MB: {'met' if met else 'MISSED'}\n")
    print(f"{'flood (peak MB)':<34}{'broker':>12}{'producer':>13}{'consumer':>13}")
    largest = 0.0
    for kind in "topic", "queue":
        for stopped in True, False:
            peaks = flood(f"{kind}:b", stopped)
            largest = max(largest, *peaks)
            label = f"{kind}, consumer {'stopped' if stopped else 'blocked'}"
            print(f"  {label:<31}" + "".join(f"{peak:>13.1f}" for peak in peaks), flush=True)
    print(f"  the target is under {FLOOD_LIMIT_MB} MB each:"
          f" {'met' if largest < FLOOD_LIMIT_MB else 'MISSED'}\n")
