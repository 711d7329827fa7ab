"""A Python worker: python_peer.py PEER N PORT PORT2. The two loops make the same checks."""
import json
import struct
import sys
import time

PAYLOAD = struct.Struct("=qq112x")  # a sequence number, and the time of the first send
HWM = 100_000  # as in zmq_peer.c


def report_rate(n: int, start_ns: int) -> None:
    print(json.dumps({"value": round(n * 1e9 / (time.monotonic_ns() - start_ns))}), flush=True)


def busker_worker(n: int, port: str) -> None:
    import busker_bus

    with busker_bus.connect(f"tcp://127.0.0.1:{port}") as bus, bus.consumer("queue:b") as jobs:
        print("ready", flush=True)
        for expected, job in zip(range(n), jobs):
            sequence, start_ns = PAYLOAD.unpack(job.payload)
            if sequence != expected or not job.ack():
                sys.exit(f"message {expected} is out of order, or was not acked")
        jobs.flush()
        report_rate(n, start_ns)


def pull_loop(n: int, port: str) -> None:
    import zmq

    with zmq.Context() as context, context.socket(zmq.PULL) as jobs:
        jobs.setsockopt(zmq.RCVHWM, HWM)
        jobs.bind(f"tcp://127.0.0.1:{port}")
        print("ready", flush=True)
        for expected in range(n):
            sequence, start_ns = PAYLOAD.unpack(jobs.recv())
            if sequence != expected:
                sys.exit(f"message {expected} is out of order")
        report_rate(n, start_ns)


if __name__ == "__main__":
    peer, count, broker_port, own_port = sys.argv[1:]
    if peer == "busker":
        busker_worker(int(count), broker_port)
    else:
        pull_loop(int(count), own_port)
