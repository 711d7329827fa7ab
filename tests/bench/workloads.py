"""What is measured, how much of it each peer does, and what Busker aims for."""
from dataclasses import dataclass, replace

ACTOR_RUNTIMES = ("erlang", "caf")
BROKERS = ("nats", "redis", "zmq")


@dataclass(frozen=True)
class Target:
    """Busker's figure over the best of `peers`: a floor for rates, a ceiling for costs."""
    ratio: float | None  # None where the figure is only set beside theirs
    peers: tuple[str, ...]
    workload: str | None = None  # the one that those peers run, if it is another
    p99: float | None = None  # a ceiling for the ratio at the 99th percentile
    cpu: float | None = None  # and for that of CPU time


@dataclass(frozen=True)
class Shape:
    """How a variant of pubsub differs from it; 0 is as there."""
    size: int = 0
    topics: int = 0
    rate: int = 0


@dataclass(frozen=True)
class Workload:
    unit: str
    sizes: dict[str, int]  # N for each peer, to keep a run near 1 to 3 s
    target: Target | None = None
    roles: tuple[str, ...] = ()  # its processes, in order of starting; by default just one
    meter: int = -1  # which of them reports
    crowd: int = 1  # processes that play the first role, each with the whole N
    shape: Shape = Shape()
    brokered: bool = False
    durable: bool = False
    clustered: bool = False
    encrypted: bool = False
    local: bool = False  # clients reach Busker and Redis over a Unix socket
    floor: float | None = None  # in place of a target: the least figure, whatever the peers reach
    ceiling: float | None = None  # likewise, the greatest

    @property
    def higher_is_better(self) -> bool:
        return self.unit.endswith("/s") or self.floor is not None


K, M = 1_000, 1_000_000
RATE = "messages/s"

REMOTE_STREAM = Workload(RATE, {"busker": 10 * M, "erlang": M, "caf": 250 * K, "zmq": 5 * M},
                         Target(2, ("zmq",)), roles=("sink", "remote_stream"))
REMOTE_RTT = Workload("us", {"busker": 25 * K, "erlang": 25 * K, "caf": 15 * K, "zmq": 25 * K},
                      Target(1, ("erlang",), p99=1), roles=("remote_echo", "remote_rtt"))
PUBSUB = Workload(RATE, {"busker": 8 * M, "nats": 2 * M, "redis": 2 * M, "zmq": 2 * M},
                  Target(3, BROKERS), roles=("subscribe", "publish"), meter=0, brokered=True)
BROKER_RTT = Workload("us", {"busker": 10 * K, "nats": 10 * K}, Target(0.85, ("nats",), p99=1),
                      roles=("broker_echo", "broker_rtt"), brokered=True)


def actors(unit: str, ratio: float, busker: int, erlang: int, caf: int) -> Workload:
    return Workload(unit, {"busker": busker, "erlang": erlang, "caf": caf},
                    Target(ratio, ACTOR_RUNTIMES))


def encrypted(plain: Workload, busker: int, zmq: int) -> Workload:
    return replace(plain, sizes={"busker": busker, "zmq": zmq}, target=Target(None, ("zmq",)),
                   encrypted=True)


def shaped(shape: Shape, busker: int, nats: int, crowd: int = 1,
           ratio: float | None = None, cpu: float | None = None) -> Workload:
    return replace(PUBSUB, unit="us" if shape.rate else RATE, shape=shape, crowd=crowd,
                   sizes={"busker": busker, "nats": nats}, target=Target(ratio, ("nats",), cpu=cpu))


def stored(target: Target, **sizes: int) -> Workload:
    return Workload(RATE, sizes, target, brokered=True, durable=True)


def local(over_tcp: Workload, target: Target) -> Workload:
    return replace(over_tcp, target=target, local=True)


STEADY_1K = shaped(Shape(rate=K), 3 * K, 3 * K, ratio=1, cpu=1.5)
PUBLISH_SYNC = replace(stored(Target(1, ("redis",)), busker=6 * K, nats=15 * K, redis=6 * K),
                       roles=("durable_publish_sync",))
MANY_PUBLISHERS = replace(stored(Target(0.6, ("redis",)), busker=300, nats=300, redis=300),
                          roles=("crowd_publish",), crowd=100)

DEDUP_PUBLISH = stored(Target(0.5, ("redis",), "durable_publish"), busker=M)
DELAYED = Workload("ms", {"busker": M}, brokered=True, durable=True, ceiling=100)

WORKLOADS = {
    "pingpong": actors(RATE, 8, 30 * M, 5 * M, 3 * M),
    "ring": actors("hops/s", 8, 30 * M, 5 * M, 3 * M),
    "pairs": actors(RATE, 8, 40 * M, 4 * M, 4 * M),
    "fanin": actors(RATE, 3, 8 * M, 8 * M, 8 * M),
    "skynet": actors("actors/s", 8, M, M, M),
    "idle": actors("bytes/actor", 0.25, M, M, M),

    "remote_stream": REMOTE_STREAM,
    "remote_rtt": REMOTE_RTT,
    "curve_stream": encrypted(REMOTE_STREAM, 4 * M, 500 * K),
    "curve_rtt": encrypted(REMOTE_RTT, 15 * K, 15 * K),

    "pubsub": PUBSUB,
    "queue": Workload(RATE, {"busker": 6 * M}, Target(1, BROKERS, "pubsub"),
                      roles=("consume", "produce"), brokered=True),
    "broker_rtt": BROKER_RTT,
    "pubsub_16b": shaped(Shape(size=16), 10 * M, 3 * M),
    "pubsub_4kib": shaped(Shape(size=4 << 10), 300 * K, 200 * K, ratio=2),
    "pubsub_1mib": shaped(Shape(size=1 << 20), 900, 900, ratio=2),
    "many_topics": shaped(Shape(topics=10 * K), 2 * M, 2 * M, ratio=2),
    "many_subscribers": shaped(Shape(), 100 * K, 40 * K, crowd=100),
    "steady_1k": STEADY_1K,
    "steady_100k": shaped(Shape(rate=100 * K), 200 * K, 200 * K),
    "gateway": Workload(RATE, {"busker": 2 * M}, Target(0.5, ("zmq",), "pubsub"),
                        roles=("subscribe", "push"), meter=0, brokered=True),
    "python_queue": Workload(RATE, {"busker": 400 * K, "pyzmq": M}, floor=100 * K,
                             roles=("python_worker", "produce"), meter=0, brokered=True),

    "durable_publish": stored(Target(3, ("redis",)), busker=2 * M, nats=300 * K, redis=600 * K),
    "durable_publish_sync": PUBLISH_SYNC,
    "durable_consume": stored(Target(10, ("nats", "redis")),
                              busker=2 * M, nats=300 * K, redis=300 * K),
    "many_publishers": MANY_PUBLISHERS,
    "http_publish": replace(MANY_PUBLISHERS, sizes={"busker": 300}, roles=("http_publish",),
                            target=Target(0.5, ("redis",), "many_publishers")),
    "dedup_publish": DEDUP_PUBLISH,
    "dedup_uuid_publish": DEDUP_PUBLISH,
    "latest_publish": stored(Target(1, ("redis",), "durable_publish"), busker=2 * M),
    "delayed": DELAYED,
    "delayed_in_order": DELAYED,
    "filtered_read": Workload("times", {"busker": 2 * M}, brokered=True, durable=True, floor=3),

    "local_rtt": local(BROKER_RTT, Target(0.2, ("nats",))),
    "local_steady_1k": local(STEADY_1K, Target(0.6, ("nats",), cpu=1)),
    "local_publish_sync": local(PUBLISH_SYNC, Target(1.25, ("redis",))),
    "local_many_publishers": local(MANY_PUBLISHERS, Target(1.25, ("redis",))),
    "local_pubsub": local(replace(PUBSUB, sizes={"busker": 8 * M}), Target(4, BROKERS, "pubsub")),

    "commands": Workload("commands/s", {"busker": 200 * K},
                         Target(30, ("redis",), "durable_publish_sync")),
    "projection": Workload("events/s", {"busker": M}, Target(10, ("redis",), "durable_consume")),
    "many_entities": Workload("MiB", {"busker": M}),
    "many_timers": Workload("MiB", {"busker": M}),
    "past_reads": Workload("times as long", {"busker": 100 * K}),

    "cluster_publish": Workload(RATE, {"busker": M}, Target(0.5, ("redis",), "durable_publish"),
                                clustered=True),
    # In these two, N is the lease, in ms.
    "failover_kill": Workload("ms", {"busker": 5 * K}, clustered=True, ceiling=7 * K),
    "failover_stop": Workload("ms", {"busker": 5 * K}, clustered=True, ceiling=K),
    "hand_over": Workload("ms", {"busker": 10 * K}, clustered=True, ceiling=K),
}
