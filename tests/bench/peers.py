"""How each peer is built, tuned and started."""
import contextlib
import fcntl
import functools
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import zmq

from cluster import start_cluster
from group import Command, Group, Process, process_group
from workloads import WORKLOADS, Workload

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent

# peer: (source, compiler, libraries)
BUILDS = {
    "erlang": ("erlang_peer.erl", "erlc", ""),
    "caf": ("caf_peer.cpp", "g++ -std=c++17 -O3 -DNDEBUG", "-lcaf_core -lcaf_io -pthread"),
    "zmq": ("zmq_peer.c", "gcc -O2", "-lzmq"),
    "nats": ("nats_peer.c", "gcc -O2", "-lnats -pthread"),
    "redis": ("redis_peer.c", "gcc -O2", "-lhiredis"),
}
# An idle CAF worker waits on its condition variable at once, not in 50 us sleeps.
CAF_NO_POLL = "--work-stealing.aggressive-poll-attempts=1 --work-stealing.moderate-poll-attempts=0"
# Runtime options: "*" always, the others for that workload only.
TUNING = {
    "erlang": {
        "*": "+S 2:2",
        "pingpong": "+swt very_high",  # keep the pair on one scheduler
        "skynet": "+P 2000000 +hms 32",  # small initial heaps
        "idle": "+P 2000000",
        "remote_stream": "+zdbbl 131072 +sbwt none"  # large buffers, coalesced writes
                         " -kernel inet_dist_connect_options [{delay_send,true}]"
                         " inet_dist_listen_options [{buffer,262144}]",
    },
    "caf": {
        "*": "--scheduler.max-threads=2",
        "pingpong": CAF_NO_POLL,
        "fanin": CAF_NO_POLL,
        "remote_rtt": CAF_NO_POLL + " --middleman.workers=0",  # deserialise on the I/O thread
    },
}
ERLANG_COOKIE = "c" + secrets.token_hex(16)
UNIX_SOCKET = "socket"  # in the folder of the run, where every process starts


@functools.cache
def busker_build() -> Path:
    """The folder named by BUSKER_BUILD as it stands, or else the release build, up to date."""
    if folder := os.environ.get("BUSKER_BUILD"):
        return Path(folder).resolve()
    targets = "busker buskerd busker-gateway busker_peer libbusker_shared"
    for step in ("--preset release", f"--build --preset release -t {targets}"):
        subprocess.run(["cmake", *step.split()], cwd=ROOT, stdout=sys.stderr, check=True)
    return ROOT / "build/release"


@functools.cache
def program(peer: str) -> Path:
    """Builds the peer's program unless it is up to date."""
    if peer in ("busker", "pyzmq"):
        return busker_build() / "tests/bench/busker_peer"
    source, compiler, libraries = BUILDS[peer]
    folder = ROOT / "build/peers"
    folder.mkdir(parents=True, exist_ok=True)
    built = folder / ("erlang_peer.beam" if peer == "erlang" else f"{peer}_peer")
    inputs = source, "bench.h", "shapes.h", "peers.py"
    changed = max((HERE / name).stat().st_mtime for name in inputs)
    if not built.exists() or built.stat().st_mtime < changed:
        out = folder if peer == "erlang" else built
        subprocess.run([*compiler.split(), "-o", str(out), str(HERE / source), *libraries.split()],
                       stdout=sys.stderr, check=True)
    return built


@contextlib.contextmanager
def free_ports(keep: bool) -> Iterator[list[str]]:
    """Kept ports go to nobody else meanwhile, but only a server with SO_REUSEADDR can use them."""
    with socket.socket() as first, socket.socket() as second:
        ports = []
        for probe in first, second:
            probe.bind(("127.0.0.1", 0))
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            ports.append(str(probe.getsockname()[1]))
        if not keep:
            first.close()
            second.close()
        yield ports


def run_buskerd(group: Group, url: str, *options: str) -> Process:
    return group.start([busker_build() / "bin/buskerd", "--listen", url, "--http", "127.0.0.1:0",
                        *options])


def start_buskerd(group: Group) -> tuple[Process, str]:
    """Returns the broker and its port."""
    broker = run_buskerd(group, "tcp://127.0.0.1:0")
    return broker, group.wait_for_text(broker, r"buskerd ready on \S+:(\d+)\n")


def start_gateway(group: Group, broker_port: str) -> str:
    """Returns the port at which it takes PUSH messages for the topic."""
    words = f"-s tcp://127.0.0.1:{broker_port} pull @tcp://127.0.0.1:0 topic:b".split()
    gateway = group.start([busker_build() / "bin/busker-gateway", *words])
    return group.wait_for_text(gateway, r"serving pull \S+:(\d+) ")


def start_broker(group: Group, peer: str, workload: Workload, ports: list[str]) -> list[str]:
    """Returns the ports that its clients use."""
    durable = workload.durable
    if peer == "busker" and workload.local:
        group.wait_for_text(run_buskerd(group, f"ipc://{UNIX_SOCKET}"), "buskerd ready on ")
        return ports
    if "http_publish" in workload.roles:
        broker = run_buskerd(group, "tcp://127.0.0.1:0", "--api", "127.0.0.1:0")
        return [ports[0], group.wait_for_text(broker, r"api on \S+:(\d+)\n")]
    if peer == "busker":
        return [start_buskerd(group)[1], ports[1]]
    if peer == "pyzmq":  # PUSH and PULL need none
        return ports
    command: Command
    if peer == "zmq":
        command, ready = [program(peer), "proxy", "1", *ports], "ready\n"
    elif peer == "nats":
        # Never cut off a slow subscriber.
        (group.folder / "nats.conf").write_text("max_pending: 1GB\n")
        command = [shutil.which("nats-server") or "/usr/sbin/nats-server", "-c", "nats.conf",
                   "-a", "127.0.0.1", "-p", ports[0], *(["-js", "-sd", "."] if durable else [])]
        ready = "Server is ready"
    else:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", ports[0], "--save", "",
                   "--client-output-buffer-limit", "pubsub 0 0 0",
                   "--appendonly", "yes" if durable else "no", "--appendfsync", "always",
                   "--auto-aof-rewrite-percentage", "0",
                   *(["--unixsocket", UNIX_SOCKET] if workload.local else [])]
        ready = "[Rr]eady to accept"
    group.wait_for_text(group.start(command), ready)
    return ports


def python_worker(peer: str, n: int, ports: list[str]) -> Command:
    return ["env", f"PYTHONPATH={ROOT}/bindings/python",
            f"BUSKER_LIBRARY={busker_build()}/lib/libbusker.so",
            sys.executable, HERE / "python_peer.py", peer, str(n), *ports]


def role_command(peer: str, workload: str, role: str, n: int, ports: list[str]) -> Command:
    if role == "python_worker":
        return python_worker(peer, n, ports)
    if peer == "pyzmq":
        role = "push"  # plain libzmq
    arguments = [role, str(n), *ports]
    tuning = TUNING.get(peer, {})
    options = f"{tuning.get('*', '')} {tuning.get(workload, '')}".split()
    if peer != "erlang":
        return [program(peer), *arguments, *options]
    if WORKLOADS[workload].roles:  # distribution on loopback, on a fixed port, without epmd
        options += ["-start_epmd", "false", "-erl_epmd_port", ports[0], "-setcookie", ERLANG_COOKIE,
                    "-kernel", "inet_dist_use_interface", "{127,0,0,1}"]
        options += (["-name", "client@127.0.0.1", "-dist_listen", "false"] if role == workload
                    else ["-name", "server@127.0.0.1"])
    return ["erl", "-noinput", *options, "-pa", program(peer).parent,
            "-run", "erlang_peer", "main", *arguments]


def environment(workload: Workload) -> dict[str, str]:
    variables = {f"BENCH_{name.upper()}": str(value)
                 for name, value in vars(workload.shape).items() if value}
    if workload.encrypted:
        variables["BENCH_SECRET"] = zmq.curve_keypair()[1].decode()
    if workload.local:
        variables["BENCH_SOCKET"] = UNIX_SOCKET
    return variables


def play(group: Group, workload: Workload, commands: Sequence[Command]) -> list[Process]:
    """Starts each role once the one before is ready. Returns the processes that report."""
    variables = environment(workload)
    players: list[list[Process]] = []
    with (group.folder / "gate").open("w") as gate:  # see start_together in shapes.h
        fcntl.flock(gate, fcntl.LOCK_EX)
        for command in commands:
            copies = 1 if players else workload.crowd
            players.append([group.start(command, variables=variables) for _ in range(copies)])
            if copies > 1 or len(players) < len(commands):
                for player in players[-1]:
                    group.wait_for_text(player, "ready\n")
        gate.write(str(time.monotonic_ns()))
    return players[workload.meter]


def children_cpu_s() -> float:
    """Of those that have ended."""
    return os.times().children_user + os.times().children_system


def measure(peer: str, name: str, n: int | None = None,
            workload: Workload | None = None) -> dict[str, float]:
    """Runs a workload once. The result has `value`, and whatever else the peer reports."""
    workload = workload or WORKLOADS[name]
    program(peer)
    cpu_s = children_cpu_s()
    with free_ports(keep=peer == "busker") as ports, process_group() as group:
        if workload.brokered:
            ports = start_broker(group, peer, workload, ports)
        if workload.clustered:
            fails_over = name.startswith("failover")
            lease_ms = (n or workload.sizes[peer]) if fails_over else 5000
            owner, other = start_cluster(group, busker_build() / "bin", ports[0], lease_ms)
            owner.may_die = fails_over or name == "hand_over"
            ports = [other, str(owner.child.pid)]
        if name == "gateway":
            ports[1] = start_gateway(group, ports[0])
        size = n or workload.sizes[peer]
        meters = play(group, workload, [role_command(peer, name, role, size, ports)
                                        for role in workload.roles or (name,)])
        group.wait_for(lambda: all(meter.child.poll() == 0 for meter in meters))  # checks passed
        results = [json.loads(group.wait_for_text(meter, r'\{"value".*\}')) for meter in meters]
        last = min(results, key=lambda result: float(result["value"]))  # a crowd shares its start
        result = {**last, "value": last["value"] * len(meters)}
    if workload.shape.rate:
        result["cpu"] = 100 * (children_cpu_s() - cpu_s) * workload.shape.rate / size
    return result
