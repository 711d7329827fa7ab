"""Each of Busker's workloads, at a small size, passes its own checks. Speed is not judged."""
import json
import os
import subprocess
from pathlib import Path

import pytest

from workloads import WORKLOADS


@pytest.mark.parametrize("name", [name for name in WORKLOADS if "busker" in WORKLOADS[name].sizes])
def test_a_workload_gives_one_json_line(name: str) -> None:
    if name == "python_queue" and os.environ.get("BUSKER_SANITIZE"):
        pytest.skip("Python cannot load a sanitized library")
    n = 10 if name.endswith("_rtt") else 100_000 if WORKLOADS[name].roles else 10_000
    if name.startswith("failover"):
        n = 1000
    output = subprocess.check_output([str(Path(__file__).with_name("run")), "busker", name, str(n)])
    result = json.loads(output)
    assert (result["peer"], result["workload"]) == ("busker", name)
    assert result["value"] > 0
