"""For the tests of bindings/python, which load the library into this process."""

import busker_bus
import pytest
from processes import DEADLINE


@pytest.fixture
def bus(broker):
    with busker_bus.connect(broker.url, timeout=DEADLINE) as connected:
        yield connected
