"""For the tests of bindings/python, which load the library into this process."""

import contextlib

import busker_bus
import pytest
from processes import DEADLINE


@pytest.fixture
def bus(broker):
    """It is only closed, as some tests leave jobs that nobody will do."""
    with contextlib.closing(busker_bus.connect(broker.url, timeout=DEADLINE)) as connected:
        yield connected
