"""What is measured, how much of it each peer does, and what Busker aims for."""
from dataclasses import dataclass

ACTOR_RUNTIMES = ("erlang", "caf")
BROKERS = ("nats", "redis", "zmq")


@dataclass(frozen=True)
class Target:
    """Busker's figure over the best of `peers`: a floor for rates, a ceiling for costs."""
    ratio: float
    peers: tuple[str, ...]
    workload: str | None = None  # the one that those peers run, if it is another


@dataclass(frozen=True)
class Workload:
    unit: str
    sizes: dict[str, int]  # N for each peer, to keep a run near 1 to 3 s
    target: Target | None = None
    roles: tuple[str, ...] = ()  # its processes, in order of starting; by default just one
    meter: int = -1  # which of them reports
    brokered: bool = False
    clustered: bool = False
    floor: float | None = None  # in place of a target: the least figure, whatever the peers reach
    ceiling: float | None = None  # likewise, the greatest

    @property
    def higher_is_better(self) -> bool:
        return self.unit.endswith("/s")


K, M = 1_000, 1_000_000

WORKLOADS = {
    "pingpong": Workload("messages/s", {"busker": 30 * M, "erlang": 5 * M, "caf": 3 * M},
                         Target(5, ACTOR_RUNTIMES)),
    "ring": Workload("hops/s", {"busker": 30 * M, "erlang": 5 * M, "caf": 3 * M},
                     Target(5, ACTOR_RUNTIMES)),
    "pairs": Workload("messages/s", {"busker": 40 * M, "erlang": 4 * M, "caf": 4 * M},
                      Target(5, ACTOR_RUNTIMES)),
    "fanin": Workload("messages/s", {"busker": 8 * M, "erlang": 8 * M, "caf": 8 * M},
                      Target(2, ACTOR_RUNTIMES)),
    "skynet": Workload("actors/s", {"busker": M, "erlang": M, "caf": M},
                       Target(5, ACTOR_RUNTIMES)),
    "idle": Workload("bytes/actor", {"busker": M, "erlang": M, "caf": M},
                     Target(1 / 3, ACTOR_RUNTIMES)),
    "remote_stream": Workload("messages/s",
                              {"busker": 10 * M, "erlang": M, "caf": 250 * K, "zmq": 5 * M},
                              Target(1.25, ("zmq",)), roles=("sink", "remote_stream")),
    "remote_rtt": Workload("us", {"busker": 25 * K, "erlang": 25 * K, "caf": 15 * K, "zmq": 25 * K},
                           Target(1.25, ("erlang",)), roles=("remote_echo", "remote_rtt")),
    "pubsub": Workload("messages/s", {"busker": 8 * M, "nats": 2 * M, "redis": 2 * M, "zmq": 2 * M},
                       Target(2, BROKERS), roles=("subscribe", "publish"), meter=0, brokered=True),
    "queue": Workload("messages/s", {"busker": 6 * M},
                      Target(1, BROKERS, "pubsub"), roles=("consume", "produce"), brokered=True),
    "gateway": Workload("messages/s", {"busker": 2 * M}, Target(0.5, ("zmq",), "pubsub"),
                        roles=("subscribe", "push"), meter=0, brokered=True),
    "python_queue": Workload("messages/s", {"busker": 400 * K, "pyzmq": M}, floor=100 * K,
                             roles=("python_worker", "produce"), meter=0, brokered=True),
    "broker_rtt": Workload("us", {"busker": 10 * K, "nats": 10 * K}, Target(1.25, ("nats",)),
                           roles=("broker_echo", "broker_rtt"), brokered=True),
    "durable_publish": Workload("messages/s", {"busker": 2 * M, "nats": 300 * K, "redis": 600 * K},
                                Target(2, ("redis",)), brokered=True),
    "durable_publish_sync": Workload("messages/s",
                                     {"busker": 6 * K, "nats": 15 * K, "redis": 6 * K},
                                     Target(0.8, ("redis",)), brokered=True),
    "durable_consume": Workload("messages/s", {"busker": 2 * M, "nats": 300 * K, "redis": 300 * K},
                                Target(5, ("nats", "redis")), brokered=True),
    "cluster_publish": Workload("messages/s", {"busker": M},
                                Target(0.5, ("redis",), "durable_publish"), clustered=True),
    # N is the lease, in ms.
    "failover_kill": Workload("ms", {"busker": 5 * K}, clustered=True, ceiling=7 * K),
    "failover_stop": Workload("ms", {"busker": 5 * K}, clustered=True, ceiling=K),
    "commands": Workload("commands/s", {"busker": 200 * K},
                         Target(20, ("redis",), "durable_publish_sync")),
    "projection": Workload("events/s", {"busker": M}, Target(4, ("redis",), "durable_consume")),
    "many_entities": Workload("MiB", {"busker": M}),
}
