"""Two brokers on a throw-away PostgreSQL, which syncs each commit as it does by default."""
import os
import secrets
import signal
import subprocess
from pathlib import Path

from group import Group, Process

SERVER = Path(__file__).resolve().parents[2] / "tools/postgres-server"
PROBE_S = 0.3


def start_postgres(group: Group, port: str) -> str:
    """Returns its URL."""
    for name in [name for name in os.environ if name.startswith("PG")]:
        del os.environ[name]  # the user's settings are for another server
    folder, password = group.folder / "postgres", secrets.token_hex(8)
    folder.mkdir()
    group.folder.chmod(0o711)  # it may run as another user
    server = group.start([SERVER, folder, port, "synchronous_commit=on"],
                         variables={"PGPASSWORD": password})
    server.ending = signal.SIGQUIT
    group.wait_for_text(server, "ready to accept connections")
    return f"postgresql://busker:{password}@127.0.0.1:{port}/postgres"


def answers_alone(busker: Path, port: str, other: Process) -> bool:
    """Only the stream's owner can, while the other broker is stopped for less than its lease."""
    question = ["-s", f"tcp://127.0.0.1:{port}", "retain", "stream:b"]
    other.child.send_signal(signal.SIGSTOP)
    try:
        return not subprocess.call([busker, *question], stdout=subprocess.DEVNULL, timeout=PROBE_S)
    except subprocess.TimeoutExpired:
        return False
    finally:
        other.child.send_signal(signal.SIGCONT)


def start_cluster(group: Group, programs: Path, port: str, lease_ms: int) -> tuple[Process, str]:
    """Returns the broker that owns stream:b, and the other one's port."""
    store = start_postgres(group, port)
    brokers, ports = [], []
    for _ in range(2):
        brokers.append(group.start([programs / "buskerd", "--listen", "tcp://127.0.0.1:0",
                                    "--http", "off",
                                    "--store", store, "--lease", f"{lease_ms}ms"]))
        ports.append(group.wait_for_text(brokers[-1], r"buskerd ready on \S+:(\d+)\n"))
    asked = 0
    while not answers_alone(programs / "busker", ports[asked], brokers[1 - asked]):
        group.check()
        asked = 1 - asked
    return brokers[asked], ports[1 - asked]
