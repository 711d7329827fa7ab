"""Fixtures for the tests that drive whole programs. See support/processes.py."""

import pytest
from gateways import Outside
from postgres import Postgres
from processes import Processes


@pytest.fixture
def processes(tmp_path, tmp_path_factory):
    """Starts programs in tmp_path, and leaves none running."""
    started = Processes(tmp_path, tmp_path_factory.mktemp("logs"))
    yield started
    started.close()


@pytest.fixture
def broker(processes):
    """A buskerd with the default settings, on a free loopback port."""
    return processes.broker()


@pytest.fixture(scope="module")
def postgres():
    """A throw-away PostgreSQL server. See support/postgres.py."""
    with Postgres() as server:
        yield server


@pytest.fixture
def database(postgres):
    """A new, empty database."""
    return postgres.new_database()


@pytest.fixture
def outside():
    """Makes plain ZeroMQ sockets. See support/gateways.py."""
    sockets = Outside()
    yield sockets
    sockets.close()
