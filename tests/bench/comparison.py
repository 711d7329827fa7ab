"""The results of one workload's interleaved runs, and what they say of Busker."""
import statistics
from dataclasses import dataclass

from workloads import WORKLOADS

Runs = dict[str, list[dict[str, float]]]  # for each peer, what each run reported


def figure(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:.3g} M"
    return f"{float(f'{value:.3g}'):,g}"


@dataclass
class Comparison:
    name: str
    runs: Runs

    def median(self, peer: str, field: str = "value") -> float:
        return statistics.median(run[field] for run in self.runs[peer])

    def extras(self, peer: str) -> dict[str, float]:
        return {field: self.median(peer, field) for field in self.runs[peer][0] if field != "value"}

    @property
    def rival(self) -> str | None:
        """The best of the peers that the target names."""
        workload = WORKLOADS[self.name]
        if not workload.target:
            return None
        return (max if workload.higher_is_better else min)(workload.target.peers, key=self.median)

    def ratio(self, field: str = "value") -> float:
        assert self.rival
        return self.median("busker", field) / self.median(self.rival, field)

    @property
    def ratios(self) -> dict[str, float]:
        """Busker's figures over its rival's: a latency has one for the median and one for p99."""
        fields = [field for field in ("value", "p99") if field in self.runs["busker"][0]]
        return {field: self.ratio(field) for field in fields} if self.rival else {}

    @property
    def verdict(self) -> str:
        """The aim and whether it was met, or nothing if there is none."""
        workload = WORKLOADS[self.name]
        if workload.target and workload.target.ratio:
            aim, reached, unit = workload.target.ratio, list(self.ratios.values()), "×"
        elif limit := workload.floor or workload.ceiling:
            aim, reached, unit = limit, [self.median("busker")], ""
        else:
            return ""
        higher = workload.higher_is_better
        met = min(reached) >= aim if higher else max(reached) <= aim
        return f"{'≥' if higher else '≤'} {figure(aim)}{unit}: {'met' if met else 'MISSED'}"
