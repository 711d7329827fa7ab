"""Each of Busker's workloads, at a small size, passes its own checks. Speed is not judged."""
import json
import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from comparison import Comparison, Runs
from page import LOSS, WIN, update_page
from peers import ROOT, measure
from workloads import WORKLOADS


def test_a_run_gives_one_json_line() -> None:
    output = subprocess.check_output([Path(__file__).with_name("run"), "busker", "ring", "1000"])
    result = json.loads(output)
    assert (result["peer"], result["workload"], result["unit"]) == ("busker", "ring", "hops/s")
    assert result["value"] > 0


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_passes_its_checks(name: str) -> None:
    if name == "python_queue" and os.environ.get("BUSKER_SANITIZE"):
        pytest.skip("Python cannot load a sanitized library")
    workload = WORKLOADS[name]
    small = replace(workload, crowd=min(workload.crowd, 3),
                    shape=replace(workload.shape, topics=min(workload.shape.topics, 20)))
    in_one_process = not (workload.roles or workload.brokered or workload.clustered)
    n = 10_000 if in_one_process else 1000 if workload.unit == "ms" else 10
    assert measure("busker", name, max(n, workload.sizes["busker"] // 100), small)["value"] > 0


def test_the_page_has_a_row_for_each_workload_and_a_cause_for_each_loss() -> None:
    figures, _, causes = (ROOT / "docs/reference/performance.md").read_text().partition(
        "## Why it loses")
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", figures, re.M))
    assert set(rows) == set(WORKLOADS)
    losses = [name for name, row in rows.items() if "worse" in row]
    assert [name for name in losses if f"`{name}`" not in causes] == []


def test_the_page_shows_a_loss_at_p99_beside_a_win_at_the_median(tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    cause = "\n| `broker_rtt` | A cause |\n"
    page.write_text("| `broker_rtt` | A call | old | 1 | 2 | 3 |\n" + cause)
    runs: Runs = {"busker": [{"value": 50, "p99": 400}], "nats": [{"value": 100, "p99": 200}]}
    update_page(page, [Comparison("broker_rtt", runs)])
    assert page.read_text() == ("| `broker_rtt` | A call | µs | 50 (p99 400) | NATS 100 (p99 200)"
                                " | 2.0× better, p99 **2.0× worse** |\n" + cause)
    bars = ElementTree.parse(page.with_suffix(".svg")).findall("{*}rect")[1:]
    assert [bar.get("fill") for bar in bars] == [WIN, LOSS]


@pytest.mark.parametrize(("cpu", "verdict"), [(15, "met"), (16, "MISSED")])
def test_cpu_time_is_held_to_its_own_aim(cpu: float, verdict: str) -> None:
    runs: Runs = {"busker": [{"value": 90, "p99": 900, "cpu": cpu}],
                  "nats": [{"value": 100, "p99": 200, "cpu": 10}]}
    assert Comparison("steady_1k", runs).verdict == f"≤ 1×, CPU ≤ 1.5×: {verdict}"
