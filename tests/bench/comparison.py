"""The results of one workload's interleaved runs, and what they say of Busker."""
import operator
import statistics
from dataclasses import dataclass

from workloads import WORKLOADS

Runs = dict[str, list[dict[str, float]]]  # for each peer, what each run reported
LABELS = {"value": "", "p99": "p99 ", "cpu": "CPU "}  # the fields that are compared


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
        """Busker's figures over its rival's: a latency has the median, p99 and perhaps CPU time."""
        fields = [field for field in LABELS if field in self.runs["busker"][0]]
        return {field: self.ratio(field) for field in fields} if self.rival else {}

    @property
    def advantages(self) -> dict[str, float]:
        """How many times better Busker is in each of those; below 1, it is worse."""
        rising = WORKLOADS[self.name].higher_is_better
        return {field: ratio if rising else 1 / ratio for field, ratio in self.ratios.items()}

    @property
    def ratios_text(self) -> str:
        return ", ".join(f"{LABELS[field]}{ratio:.2f}×" for field, ratio in self.ratios.items())

    @property
    def verdict(self) -> str:
        """The aims and whether all were met, or nothing if there is none."""
        workload = WORKLOADS[self.name]
        if (target := workload.target) and target.ratio:
            given = {"value": target.ratio, "p99": target.p99, "cpu": target.cpu}
            aims = {field: aim for field, aim in given.items() if aim}
            reached, unit = self.ratios, "×"
        elif limit := workload.floor or workload.ceiling:
            aims, reached, unit = {"value": limit}, {"value": self.median("busker")}, ""
        else:
            return ""
        sign, meets = ("≥", operator.ge) if workload.higher_is_better else ("≤", operator.le)
        met = all(meets(reached[field], aim) for field, aim in aims.items())
        stated = (f"{LABELS[field]}{sign} {figure(aim)}{unit}" for field, aim in aims.items())
        return f"{', '.join(stated)}: {'met' if met else 'MISSED'}"
